# Removes what a run leaves behind, unless a transaction is open and may still need it.
. ./common.sh

find_binary
[ -d $state ] || exit 0
exclusive
[ ! -e $transaction/id ] || exit 0
if [ -e $state/staged ]; then
  while IFS= read -r path; do
    case ${path##*/} in .muster-*) ! exists "$path" || rm -f "$path" ;; esac
  done <$state/staged
fi
if [ -e $units/muster-undo.timer ] || [ -e $units/muster-undo.service ]; then
  remove_timer muster-undo
fi
rm -rf $state/staged $state/backup.new $state/scratch $transaction
if [ -e $state/tokens ]; then
  while read -r id; do
    said=$("$binary" token invalidate "$id" --data-dir "$data_dir" 2>&1 </dev/null) && continue
    case $said in *"not found"*) ;; *) fail "$said" ;; esac
  done <$state/tokens
  rm $state/tokens
fi
