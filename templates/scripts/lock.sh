# Holds the lock for as long as lines keep arriving. The kernel frees it when this process ends,
# so it outlives no dead holder, and no clock is compared with another.
#
# Answers `held RUN DESCRIPTION` and exits, or `taken PREVIOUS` and then `renewed` for each line. PREVIOUS, the last
# holder since boot, tells a run that takes the lock again whether another has had it meanwhile. All runs lock the
# controllers in the same order, so of two runs, one gets them all.
. ./common.sh

lock=/run/muster/lock
theirs=/run/lock/k0sctl
mkdir -p /run/muster
exec 9>>$lock
# The last holder removes the file, so the one that is locked may no longer be the one at the path.
if ! flock -n 9 || [ "$(stat -L -c %i /proc/$$/fd/9)" != "$(stat -c %i $lock 2>/dev/null)" ]; then
  first_line $lock
  # The holder may be about to write its name.
  [ -n "$line" ] || { sleep 1 && first_line $lock; }
  echo "held ${line#* }"
  exit
fi
release() {
  rm -f "$@" $lock
  [ -e $units/k0scontroller.service ] || { rm -f /run/muster/last-run && rmdir /run/muster; } 2>/dev/null || :
}
trap release EXIT

# k0sctl touches its lock file every 10 s, and takes one that is 30 s old for dead.
first_line $theirs
if [ -e $theirs ] && [ "${line%% *}" != muster ] && [ $(($(date +%s) - $(stat -c %Y $theirs))) -lt 30 ]; then
  echo "held k0sctl k0sctl ($line)"
  exit
fi
if [ -d /run/lock ]; then
  trap 'release $theirs' EXIT
  rm -f $theirs
  (set -C && echo "muster $holder" >$theirs)
fi

echo "$$ $run $holder" >$lock
first_line /run/muster/last-run
echo "$run" >/run/muster/last-run
echo "taken $line"
while timeout 30 sh -c 'read -r _' 9>&-; do
  touch -c $theirs
  echo renewed
done
