# Starts one k0s on the copy's data, has its components lead, and prints what it runs and serves.
# Arguments: its flags.
. ./copy-inside.sh
. ./archive.sh

# The copy's data hides the files that the settings name in the live data directory.
keep_named_files() (
  IFS=$nl
  set -f
  umask 022
  # shellcheck disable=SC2046 # one path a line
  for named in $(named_files $work/k0s.yaml $(named_files $work/k0s.yaml)); do
    case $named in "$data_dir"/*) copy=$work/data${named#"$data_dir"} ;; *) continue ;; esac
    mkdir -p "${copy%/*}"
    cp -pL "$named" "$copy"
  done
)

version=$("$binary" version)
trap '[ $? = 0 ] || echo "That was k0s $version, on a copy of the data." >&2' EXIT
printf %s "$settings" >$work/k0s.yaml
keep_named_files
isolate
mkdir -p "$data_dir/muster"
chmod 755 "$data_dir/muster"
for file in $files; do cp -p "$file" "$data_dir/muster/"; done
start_k0s "$@"
exits_at_start=$(exits)

# No pod runs here, so a webhook would refuse every write that it is asked about.
kubectl delete validatingwebhookconfigurations,mutatingwebhookconfigurations --all >/dev/null
if [ -n "$stored" ]; then
  printf %s "$stored" >$work/patch.json
  kubectl -n kube-system patch clusterconfig k0s --type json --patch-file $work/patch.json >/dev/null
fi

# The Leases' holders are not here, and would be waited for.
awaited=
for lease in $leases kube-node-lease/k0s-endpoint-reconciler; do
  [ -z "$(kubectl -n "${lease%/*}" delete lease "${lease#*/}" --ignore-not-found --wait=false)" ] || awaited="$awaited $lease"
done
section "served $version"
read_kinds

watch() {
  if [ "$(exits)" != "$exits_at_start" ] || ! kill -0 "$k0s" 2>/dev/null; then complain_of_exit; fi
  sleep 1
}
for lease in $awaited; do
  until kubectl -n "${lease%/*}" get lease "${lease#*/}" >/dev/null 2>&1; do
    [ "$(date +%s)" -lt "$deadline" ] || fail "nothing takes the Lease $lease"
    watch
  done
done
# A leader starts its work, and k0s applies its manifests, in this time.
for _ in 1 2 3 4 5 6 7 8 9 10 11; do watch; done

section "components $version"
for file in /run/k0s/*.pid; do basename "$file" .pid; done
section "workloads $version"
kubectl -n kube-system get daemonsets,deployments -l k0s.k0sproject.io/stack -o json
