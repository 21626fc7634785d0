# Restarts the service or the host, at most once in a turn.
. ./common.sh

exclusive
first_line $turn/id
[ "${line#* }" = "$id" ] || fail "the host has already undone this change"
[ ! -e $turn/restarted ] || exit 0
: >$turn/restarted
if [ "$reboot" = true ]; then
  sync
  systemctl --no-block reboot
else
  systemctl reset-failed "$service" 2>/dev/null || :
  rearm
  systemctl restart "$service"
  rearm
fi
