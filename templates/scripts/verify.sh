# Runs the script $copy on a staged archive, in namespaces with no way to the network or to the k0s
# that runs. All its processes end with it, and it has a limit to its time and its memory.
. ./common.sh

find_binary
exclusive
work=$state/scratch
rm -rf $work
mkdir $work
trap 'rm -rf $work' EXIT
mv "$archive" $work/archive.tar.gz
printf %s "$copy" >$work/copy.sh
# Should the host run out of memory, the copy goes first.
echo 1000 >/proc/self/oom_score_adj
systemd-run --scope --quiet -p MemoryMax=50% \
  unshare --net --mount --pid --fork --mount-proc timeout 900 sh $work/copy.sh "$binary" 8<&-
