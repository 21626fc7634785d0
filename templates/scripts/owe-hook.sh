# Records that a hook is owed. The record holds its format version.
. ./common.sh
. ./move.sh

[ -d $state ] || mkdir -p $state
echo 1 >"$state/owed.$point"
flush "$state/owed.$point"
