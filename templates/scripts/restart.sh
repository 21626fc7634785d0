# Restarts the service or the host, at most once in a transaction.
. ./common.sh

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
  systemctl restart "$service"
  rearm
fi
