# Fills the data directory of a controller that has not yet started.
. ./common.sh

find_binary
exclusive
# Marks the host, so that a half-restored directory is never taken for a cluster.
: >$state/resetting
if ! "$binary" restore --data-dir "$data_dir" --config-out "$state/restored.yaml" "$archive" 8<&-; then
  # k0s restores the database first. Until it gets to the CA, the host can be made bare again.
  [ -e "$data_dir/pki/ca.key" ] || rm -rf "$data_dir/etcd/member" "$data_dir/db/state.db" $state/resetting
  exit 1
fi
rm -f "$state/restored.yaml" "$archive" $state/resetting
