# Takes away the record that a hook, a controller's proof or the end of a restore is owed.
. ./common.sh

rm -f "$state/owed.$point"
# After a reset, that was the last of muster on the host.
[ "$point" != reset.after ] || rmdir $state 2>/dev/null || :
