# Starts a control plane from the archive in the scratch directory, and reads all that it serves.
# Prints the number of objects of each kind, and then what could not be read. Argument: the k0s binary.
. ./common.sh

binary=$1 work=$state/scratch
export KUBECONFIG="$data_dir/pki/admin.conf" HOME=$work TMPDIR=$work
mkdir -m 755 $work/data
mount --bind $work/data "$data_dir"
mkdir -p /run/k0s
mount -t tmpfs -o mode=755 none /run/k0s
ip link set lo up
ip address add "$address" dev lo

"$binary" restore --data-dir "$data_dir" --config-out $work/k0s.yaml $work/archive.tar.gz >$work/log 2>&1 ||
  fail "k0s does not restore it: $(tail -n 1 $work/log)"
if tar -xzf $work/archive.tar.gz -C "$data_dir" muster/files 2>/dev/null; then
  find "$data_dir/muster" -type d -exec chmod 755 {} +
fi
"$binary" controller --data-dir "$data_dir" --config $work/k0s.yaml \
  --disable-components=autopilot,helm,konnectivity-server >$work/log 2>&1 &
k0s=$!

complain() { fail "$1: $(grep -E "$2" $work/log | tail -n 1 | sed 's/^time=.* msg=//' | cut -c -400)"; }
deadline=$(($(date +%s) + 300))
until "$binary" kubectl get --raw /readyz --request-timeout 5s >/dev/null 2>&1; do
  ! grep -q 'unable to transform key' $work/log || complain "its encryption key does not fit its data" 'unable to transform key'
  if [ "$(grep -c 'respawning in' $work/log)" -ge 3 ] || ! kill -0 $k0s 2>/dev/null || [ "$(date +%s)" -gt $deadline ]; then
    complain "its API server does not become ready" 'Error|[^a-z]err=|panic|fatal'
  fi
  sleep 1
done

# An API that pods serve is not listed, as there are none.
kinds=$("$binary" kubectl api-resources --verbs list -o name 2>/dev/null | grep -vx componentstatuses | tr '\n' ,)
status=0
"$binary" kubectl get "${kinds%,}" --all-namespaces -o name >$work/objects 2>$work/errors || status=$?
grep -q '^namespace/' $work/objects || fail "it has no objects: $(tail -n 1 $work/errors)"
cut -d / -f 1 $work/objects | sort | uniq -c
[ $status = 0 ] || grep -vE '^Warning: |memcache.go' $work/errors || echo "kubectl has ended with status $status"
