# Prints the service's journal since the restart of the open transaction. A component that rejects a
# flag follows the error with pages of usage.
. ./common.sh

since=$(stat -c %y $transaction/restarted 2>/dev/null | cut -c1-26)
# The old process complains as it stops, so the lines begin where systemd starts the new one.
journalctl --unit "$service" --since "${since:--6min}" --output cat --no-pager --quiet | sed -n '/^Start[ei]/,$p' | tail -n 3000
