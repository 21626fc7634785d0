# Fills the data directory of a controller that has not yet started.
. ./common.sh

exclusive
# Marks the host, so that a half-restored directory is never taken for a cluster.
: >$state/resetting
"$binary" restore --data-dir "$data_dir" --config-out "$state/restored.yaml" "$archive" 8<&-
rm -f "$state/restored.yaml" "$archive" $state/resetting
