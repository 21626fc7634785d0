# Writes one part of a large file that a stage.sh has open, and verifies when all have arrived.
# The input is a line with the offset in MiB, then the bytes. With no line, there is no part.
. ./common.sh

read -r offset || exit 0
# The directory may be another user's, so the file is not opened by its name.
exec 6<"$open_as"
# shellcheck disable=SC3013 # every sh has -ef
[ /proc/self/fd/6 -ef "$staged" ] || fail "the staged file is no longer being written"
dd of=/proc/self/fd/6 bs=1048576 seek="$offset" conv=notrunc || fail "$path could not be written in full"
