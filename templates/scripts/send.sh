# Streams a file. Writes nothing.
. ./common.sh

cat "$path"
