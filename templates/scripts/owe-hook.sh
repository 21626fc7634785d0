# Records that a hook is owed. The record holds its format version.
. ./common.sh

[ -d $state ] || mkdir -p $state
echo 1 >"$state/owed.$point"
sync "$state/owed.$point"
