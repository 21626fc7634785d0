# Runs a copy of the control plane, in namespaces with no way to the network or to the k0s that runs.
. ./common.sh

work=$state/scratch

# Makes the scratch directory. A unit of its own removes that once the lock is free, so it goes even
# if this script is killed. After a power cut it stays until the next copy is made.
open_scratch() {
  exclusive
  rm -rf $work
  mkdir $work
  trap 'rm -rf $work' EXIT
  systemd-run --quiet flock $state rm -rf $work 8<&-
  mkdir -m 755 $work/data
  # Should the host run out of memory, the copy goes first.
  echo 1000 >/proc/self/oom_score_adj
}

# isolated SCRIPT: all its processes and mounts end with it, and it has a limit to its time and its memory.
isolated() {
  printf %s "$1" >$work/copy.sh
  memory=$(awk '$1 == "MemAvailable:" { print int($2 * 0.8) }' /proc/meminfo)
  systemd-run --scope --quiet -p "MemoryMax=${memory}K" \
    unshare --net --mount --pid --fork --mount-proc timeout 900 sh $work/copy.sh
}
