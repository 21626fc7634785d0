# Takes the rollback timer away, and leaves the transaction open. Prints `undone` if it is too late.
# Checks and a soak come after the uncordon, and the timer must not restart a host that is back in service.
. ./common.sh
. ./move.sh

exclusive
first_line $transaction/id
if [ "${line#* }" != "$id" ]; then
  echo undone
  exit 0
fi
: >$transaction/disarmed
flush $transaction/disarmed
remove_timer muster-undo
