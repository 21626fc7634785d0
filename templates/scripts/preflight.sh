# Prints what decides whether k0s can start here. Writes nothing.
# Two arguments for each connection to try: an address and a port.
. ./common.sh

printf '%s\n' "$boundary"
section host
[ -e /sys/fs/cgroup/cgroup.controllers ] || [ ! -d /sys/fs/cgroup/memory ] || echo cgroup-v1=yes
if [ -e $units/k0scontroller.service ] || [ -e $units/k0sworker.service ]; then echo service=yes; fi
cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '$4 == "01" && ($2 $3) ~ /:00B3/ { n++ } END { print "bgp-sessions=" n + 0 }'
section listeners
ss -ltnp 2>/dev/null || :
for path in /etc/k0s/containerd.d/*.toml; do
  [ -f "$path" ] || continue
  section "drop-in $path"
  cat "$path"
done

if command -v bash >/dev/null; then
  # shellcheck disable=SC2016 # bash expands these
  connect() { timeout 5 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$1" "$2"; }
elif command -v busybox >/dev/null; then
  connect() { timeout 5 busybox nc "$1" "$2" -e true; }
else
  set --
fi
section connections
while [ $# -gt 0 ]; do
  (
    said=$(connect "$1" "$2" 2>&1 </dev/null) && status=0 || status=$?
    said=${said%%"$nl"*}
    printf '%s|%s|%s|%s\n' "$1" "$2" "$status" "${said##*: }"
  ) &
  shift 2
done
wait
section end
