# Runs the script $copy on a staged archive.
. ./copy-outside.sh

open_scratch
mv "$archive" $work/archive.tar.gz
isolated "$copy"
