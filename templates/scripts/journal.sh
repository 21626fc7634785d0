# Prints the service's journal since the restart of the open transaction, as JSON. A component that
# rejects a flag follows the error with pages of usage.
. ./common.sh

since=$(stat -c %y $transaction/restarted 2>/dev/null | cut -c1-26)
# The old process complains as it stops. Its lines are known by its invocation ID, and not by their
# place: journald files the lines of two processes in no fixed order.
first_line $transaction/restarted
journalctl --unit "$service" --since "${since:--6min}" --output json --all --no-pager --quiet |
  grep -v "INVOCATION_ID\" *: *\"${line:-none}\"" | tail -n 3000
