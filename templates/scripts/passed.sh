# Takes away the record that a hook, or a controller's proof, is owed.
. ./common.sh

rm -f "$state/owed.$point"
# After a reset, that was the last of muster on the host.
[ "$point" != reset.after ] || rmdir $state 2>/dev/null || :
