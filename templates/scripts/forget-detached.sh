# Drops the notes of one node's pods, which have been evicted or handed back.
. ./detached.sh

[ -d $notes ] || exit 0
exclusive
rm -f "$notes/${node}_"*.pod
retire_timer
