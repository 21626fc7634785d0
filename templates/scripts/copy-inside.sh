# What a script does inside the namespaces of a copy of the control plane. $binary is the copy's k0s.
. ./common.sh

work=$state/scratch
export KUBECONFIG="$data_dir/pki/admin.conf" HOME=$work TMPDIR=$work

kubectl() { "$binary" kubectl --request-timeout 60s "$@"; }

# Makes the host's disks read-only, puts the copy's data in the place of the live data, and gives the
# copy its $addresses. A file system on the network is left alone, as a dead one would hang.
isolate() {
  mkdir -p /run/k0s
  awk '$3 !~ /^(nfs|cifs|smb|ceph|fuse|autofs)/ { print $2 }' /proc/self/mounts >$work/mounts
  mount --bind $work $work
  mount --bind $work/data "$data_dir"
  while IFS= read -r point; do
    point=$(printf %b "$point")
    case $point/ in /proc/* | /sys/* | /dev/* | /run/k0s/* | "$data_dir"/*) continue ;; esac
    mount -n -o remount,bind,ro "$point" 2>/dev/null || [ "$point" != / ] || fail "the host's disk cannot be made read-only"
  done <$work/mounts
  mount -n -t tmpfs -o mode=755 none /run/k0s
  ip link set lo up
  for address in $addresses; do ip address replace "$address" dev lo; done
}

restore_archive() {
  "$binary" restore --data-dir "$data_dir" --config-out $work/k0s.yaml $work/archive.tar.gz >$work/log 2>&1 ||
    fail "k0s does not restore it: $(tail -n 1 $work/log)"
}

# complain PROBLEM PATTERN: fails with the last line of the log that matches.
complain() { fail "$1: $(grep -E "$2" $work/log | tail -n 1 | sed 's/^time=.* msg=//' | cut -c -400)"; }

exits() { grep -c 'respawning in' $work/log || :; }

# Fails with the last words of the component that has exited last, or else with those of k0s.
complain_of_exit() {
  component=$(sed -n 's/.*respawning in.* component=\([a-z0-9-]*\).*/\1/p' $work/log | tail -n 1)
  [ -n "$component" ] || complain "k0s does not start" 'Error|panic|fatal|level=error'
  complain "$component exits" "(Error|[^a-z]err=|panic|fatal|msg=.F[0-9]|not defined).* component=$component stream="
}

# start_k0s FLAG...: returns once its API server is ready.
start_k0s() {
  (
    eval "$exports"
    exec "$binary" controller --config $work/k0s.yaml "$@"
  ) >$work/log 2>&1 &
  k0s=$!
  deadline=$(($(date +%s) + 300))
  until kubectl get --raw /readyz --request-timeout 5s >/dev/null 2>&1; do
    ! grep -q 'unable to transform key' $work/log || complain "its encryption key does not fit its data" 'unable to transform key'
    if [ "$(exits)" -ge 3 ] || ! kill -0 $k0s 2>/dev/null; then complain_of_exit; fi
    [ "$(date +%s)" -lt $deadline ] || complain "its API server does not become ready" 'Error|[^a-z]err='
    sleep 1
  done
}

# Prints the number of objects of each kind, and then what could not be read. An API that pods serve
# is not listed, as there are none.
read_kinds() {
  kinds=$(kubectl api-resources --verbs list -o name 2>/dev/null | grep -vx componentstatuses | tr '\n' ,)
  status=0
  kubectl get "${kinds%,}" --all-namespaces -o name >$work/objects 2>$work/errors || status=$?
  grep -q '^namespace/' $work/objects || fail "it has no objects: $(tail -n 1 $work/errors)"
  cut -d / -f 1 $work/objects | sort | uniq -c
  [ $status = 0 ] || grep -vE '^Warning: |memcache.go' $work/errors || echo "kubectl has ended with status $status"
}
