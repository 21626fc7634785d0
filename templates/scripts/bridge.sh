# Joins standard input and output to a TCP port, where sshd forwards no connections.
. ./common.sh

if command -v bash >/dev/null; then
  # shellcheck disable=SC2016 # bash expands these
  exec bash -c 'exec 3<>"/dev/tcp/$0/$1" 4<&0 || exit; cat <&4 >&3 & a=$!; cat <&3 & b=$!; wait -n; kill $a $b' "$address" "$port"
elif command -v nc >/dev/null; then
  exec nc "$address" "$port"
elif command -v busybox >/dev/null; then
  exec busybox nc "$address" "$port"
fi
fail "sshd forwards no connections, and this host has neither bash nor nc"
