# Prints the newest files of the history, and the run that holds the lock. Writes nothing.
. ./common.sh

printf '%s\n' "$boundary"
section lock
read_lock
[ -z "$holder" ] || printf '%s\n' "$holder"
if cd $state/history 2>/dev/null; then
  for file in $(printf '%s\n' *.jsonl | tail -n "$count"); do
    section "run $file"
    cat "$file" 2>/dev/null || :
  done
fi
section end
