# Makes staged files live. With $id it opens a transaction first, so that all of it can be rolled back.
# Four arguments a change: put PATH STAGED PREVIOUS, remove PATH '' PREVIOUS, or access PATH MODE OWNER.
#
# The transaction is open while its directory has `id`. The other files there:
#   settle       the script that ends it, made from transaction.sh
#   before, was  the instance of the old process, and the service's state at the time
#   absent       the paths that did not exist before
#   access.N     the old mode and owner of a file of which only those change
#   swapped      empty, once the files are in place; disarm.sh leaves `disarmed` in the same way
#   restarted    from restart.sh: systemd's invocation ID of the old process, or nothing
. ./common.sh
. ./move.sh
. ./stop.sh

exclusive
first_line $transaction/id
if [ -n "$line" ]; then
  # The same request again: the link dropped, or a hook is taking its time.
  if [ "${line#* }" = "$id" ] && [ -e $transaction/swapped ]; then rearm && exit 0; fi
  fail "an earlier change on this host is neither confirmed nor rolled back"
fi
first_line $state/undone
[ -z "$id" ] || [ "${line#* }" != "$id" ] || fail "the host has already rolled back this change"

each_change() {
  step=$1
  shift
  while [ $# -gt 0 ]; do
    remaining=$#
    "$step" "$1" "$2" "$3" "$4"
    shift 4
  done
}

check() { [ "$1" != put ] || [ -e "$3" ] || [ -z "$id" ] || fail "the staged copy of $2 is gone"; }

save() {
  if [ "$1" = access ]; then
    stat -L -c '%a %u:%g' "$2" >"$transaction/access.$remaining"
    flushing=$flushing$transaction/access.$remaining$nl
  elif exists "$2"; then
    leftover "$4"
    ln -f "$2" "$4" 2>/dev/null || { cp -a "$2" "$4" && { flush "$4" 2>/dev/null || :; }; }
    case $nl$flushing in *"$nl${4%/*}/$nl"*) ;; *) flushing=$flushing${4%/*}/$nl ;; esac
  else
    printf '%s\n' "$2" >>$transaction/absent
  fi
}

list_staged() { [ "$1" != put ] || [ ! -e "$3" ] || flushing=$flushing$3$nl; }

change() {
  case $1 in
    put) ! can_move "$3" "$2" || move "$3" "$2" ;;
    remove) rm -f "$2" ;;
    access) { [ -z "$4" ] || chown "$4" "$2"; } && chmod "$3" "$2" ;;
  esac
  moved=$moved$2$nl
  case $2 in "$units"/*) reload=yes ;; esac
}

# Unit files, and not systemd-run, so that the timer also survives a reboot.
arm() {
  printf %s "$timer_service" >$units/muster-undo.service
  printf %s "$timer" >$units/muster-undo.timer
  chmod 644 $units/muster-undo.service $units/muster-undo.timer
  [ -d $units/timers.target.wants ] || mkdir -m 755 $units/timers.target.wants
  ln -sf ../muster-undo.timer $units/timers.target.wants/
  flushing=$flushing$units/muster-undo.service$nl$units/muster-undo.timer$nl$units/timers.target.wants$nl$units$nl
  # systemd may still hold an earlier transaction's timer, with its delay.
  case $(systemctl show -p LoadState,NeedDaemonReload muster-undo.timer muster-undo.service) in
    *=yes* | *=not-found*) systemctl daemon-reload ;;
  esac
  systemctl restart muster-undo.timer
}

set -f
IFS=$nl
flushing='' moved='' reload=''
each_change check "$@"
. ./add-users.sh
if [ -n "$id" ]; then
  rm -rf $transaction
  mkdir $transaction
  trap 'rm -rf $transaction' EXIT
  printf %s "$ending" >$transaction/settle
  main_pid
  identify "$pid"
  printf '%s\n' "$instance" >$transaction/before
  systemctl is-active "$service" >$transaction/was || :
  : >$transaction/absent
  each_change save "$@"
  # The format version, then the transaction's ID.
  printf '1 %s\n' "$id" >$transaction/id
  trap 'exec 8<&- && sh $transaction/settle undo >/dev/null' EXIT
  flushing=$flushing$transaction/settle$nl$transaction/absent$nl$transaction/id$nl
  flushing=$flushing$transaction/before$nl$transaction/was$nl$transaction$nl$state$nl
  [ -z "$timer" ] || arm
fi
# Noted first: once the files are newer than the process, nothing else could tell that it has them.
if [ -z "$id" ] && [ -n "$noted" ]; then
  mkdir -p /run/muster
  printf '%s\n' "$noted" >/run/muster/revision
fi
each_change list_staged "$@"
# shellcheck disable=SC2086 # one path a line
[ -z "$flushing" ] || flush $flushing
each_change change "$@"
settle_moves

if [ ! -e "$units/multi-user.target.wants/$service.service" ]; then
  systemctl enable --quiet "$service"
elif [ -n "$reload" ] || [ "$(systemctl show -p NeedDaemonReload "$service")" = NeedDaemonReload=yes ]; then
  systemctl daemon-reload
fi
case $nl$moved in *"$nl$units/muster-backup.timer$nl"*) stop_schedule ;; esac
if [ -e $units/muster-backup.timer ] && ! systemctl is-active --quiet muster-backup.timer; then
  systemctl enable --quiet --now muster-backup.timer
fi
for record in $digests; do
  [ -d $state/digests ] || mkdir $state/digests
  printf '%s\n' "$record" >"$state/digests/${record%% *}"
done
[ -z "$id" ] || : >$transaction/swapped
trap - EXIT
