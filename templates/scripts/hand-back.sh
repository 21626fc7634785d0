# Run by the timer. Hands back the noted pods, unless a run holds the lock and answers for them.
. ./detached.sh

find_binary
exclusive
read_lock
[ -z "$holder" ] || exit 0
export KUBECONFIG="$data_dir/pki/admin.conf"
for note in "$notes"/*.pod; do
  [ -e "$note" ] || continue
  read -r _ namespace name patch <"$note"
  if said=$("$binary" kubectl --cache-dir=$notes/cache --request-timeout=10s --namespace "$namespace" patch pod "$name" --patch "$patch" 2>&1); then
    echo "pod $namespace/$name is handed back"
  else
    case $said in *"(NotFound)"*) ;; *) echo "$said" >&2 && continue ;; esac
  fi
  rm "$note"
done
retire_timer
