# Prints the end of the service's journal. A component that rejects a flag follows the error with pages of usage.
. ./common.sh

journalctl --unit "$service" --lines 3000 --since -6min --output cat --no-pager --quiet
