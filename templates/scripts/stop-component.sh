# Ends a program that k0s supervises, and waits until it has gone. k0s starts it again after 5 s.
. ./common.sh

main_pid
first_line "/run/k0s/$name.pid"
child=$line

# Whether $child is a running child of k0s, and so no other process that has got its number.
is_running() {
  first_line "/proc/$child/stat"
  # shellcheck disable=SC2086 # split into fields
  set -- ${line##*) }
  [ "${2:-}" = "$pid" ] && [ "$1" != Z ]
}

! is_running || kill "$child" 2>/dev/null || :
tries=0
while is_running; do
  tries=$((tries + 1))
  [ $tries -le 300 ] || fail "$name does not end"
  sleep 0.1
done
