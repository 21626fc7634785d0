# Restarts the service or the host, at most once in a transaction.
. ./common.sh
. ./stop.sh

# Restarts the timer's count every 2 s until its input ends, and passes that input on. The timer is
# for the new process, so it must not run out while the old one stops.
rearm_until_the_end() {
  until timeout 2 cat; do
    [ $? != 127 ] || exec cat
    rearm
  done
}

exclusive
first_line $transaction/id
[ "${line#* }" = "$id" ] || fail "the host has already rolled back this change"
[ ! -e $transaction/restarted ] || exit 0
# Names the process that is replaced, so that journal.sh can leave its lines out.
invocation=$(systemctl show -p InvocationID "$service")
printf '%s' "${invocation#*=}" >$transaction/restarted
if [ "$what" = host ]; then
  sync
  systemctl --no-block reboot
else
  systemctl reset-failed "$service" 2>/dev/null || :
  rearm
  kill_if_stuck
  outcome=$({ systemctl restart "$service" || echo failed; } | rearm_until_the_end)
  rearm
  [ -z "$outcome" ] || fail "$service has not been restarted"
fi
