# Prints a new join token, and notes its ID so that any later run can invalidate it.
. ./common.sh

find_binary
exclusive
joining=$("$binary" token create --role "$role" --expiry "$expiry" --data-dir "$data_dir")
printf %s "$joining" | base64 -d | gzip -dc | sed -n 's/^ *token: *"*\([a-z0-9]*\)\..*/\1/p' >>$state/tokens
printf %s "$joining"
