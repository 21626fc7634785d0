# Fills the copy's data directory with the k0s that took the snapshot.
. ./copy-inside.sh

find_binary
isolate
restore_archive
rm $work/archive.tar.gz
