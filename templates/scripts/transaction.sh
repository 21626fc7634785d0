# Stored on the host to end one transaction. With the verdict `keep` it drops the previous files; with
# `undo` it rolls back. muster runs it, or else the timer does. Arguments: the changes, as in commit.sh.
. ./common.sh
. ./move.sh
. ./stop.sh

exclusive
first_line $transaction/id
[ "${line#* }" = "$id" ] || exit 0

if [ "$verdict" = keep ]; then
  rm $transaction/id
  # Were it back after a power cut, the timer would roll back to files that are gone.
  flush $transaction || :
fi
moved=
while [ $# -gt 0 ]; do
  if [ "$verdict" = keep ]; then
    [ "$1" = access ] || ! exists "$4" || rm -f "$4"
  elif [ "$1" = access ]; then
    first_line "$transaction/access.$#"
    # The owner first, as a change of owner clears the set-ID bits.
    [ ! -e "$2" ] || { chown "${line#* }" "$2" && chmod "${line% *}" "$2"; } || fail "the mode and owner of $2 could not be restored"
  elif can_move "$4" "$2"; then
    move "$4" "$2" || fail "$2 could not be restored from $4"
  elif grep -qxF -- "$2" $transaction/absent; then
    rm -f "$2"
  fi
  moved=$moved$2$nl
  shift 4
done

if [ "$verdict" = undo ]; then
  settle_moves
  systemctl daemon-reload
  main_pid
  identify "$pid"
  first_line $transaction/before
  before=$line
  first_line $transaction/was
  if [ "$instance" = "$before" ] && [ ! -e $transaction/restarted ]; then
    :
  elif [ "$line" = inactive ] || [ "$line" = failed ]; then
    systemctl stop "$service" 2>/dev/null || :
  else
    systemctl reset-failed "$service" 2>/dev/null || :
    kill_if_stuck
    systemctl restart "$service" || :
  fi
  # A rename, since the disk may be full.
  mv -f $transaction/id $state/undone
fi
if [ -e $units/muster-undo.timer ]; then
  remove_timer muster-undo
fi
rm -rf $transaction
