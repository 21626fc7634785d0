# Stored on the host for one turn. With the verdict `keep` it drops the previous files; with `undo`
# it puts them back. muster runs it, or else the timer does. Arguments: the changes, as in swap.sh.
. ./common.sh

exclusive
first_line $turn/id
[ "${line#* }" = "$id" ] || exit 0

if [ "$verdict" = keep ]; then rm $turn/id; fi
while [ $# -gt 0 ]; do
  if [ "$1" = access ]; then
    :
  elif [ "$verdict" = keep ]; then
    rm -f "$4"
  elif [ -e "$4" ] || [ -L "$4" ]; then
    # mv refuses two names of one file, as they are if the swap did not get this far.
    mv -f "$4" "$2" 2>/dev/null || { cmp -s "$4" "$2" && rm "$4"; } || fail "$2 could not be put back from $4"
  elif grep -qxF -- "$2" $turn/absent; then
    rm -f "$2"
  fi
  shift 4
done

if [ "$verdict" = undo ]; then
  systemctl daemon-reload
  main_pid
  identify "$pid"
  first_line $turn/before
  before=$line
  first_line $turn/was
  if [ "$instance" = "$before" ] && [ ! -e $turn/restarted ]; then
    :
  elif [ "$line" = inactive ] || [ "$line" = failed ]; then
    systemctl stop "$service" 2>/dev/null || :
  else
    systemctl reset-failed "$service" 2>/dev/null || :
    systemctl restart "$service" || :
  fi
  # A rename, since the disk may be full.
  mv -f $turn/id $state/undone
fi
if [ -e $units/muster-undo.timer ]; then
  systemctl stop muster-undo.timer 2>/dev/null || :
  rm -f $units/timers.target.wants/muster-undo.timer $units/muster-undo.timer $units/muster-undo.service
fi
rm -rf $turn
