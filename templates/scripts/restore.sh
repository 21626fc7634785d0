# Gives a fenced controller the data of an archive, and takes the fence away. $database is SQLite's
# file, and empty for etcd. The archive's k0s.yaml has k0s restore that into the scratch directory.
. ./common.sh
. ./move.sh

flush_all() { find "$1" | while IFS= read -r path; do flush "$path"; done; }

find_binary
exclusive
live=${database:-$data_dir/etcd/member}
if [ ! -e $fence ] || [ -e "$live" ]; then fail "this controller is not fenced"; fi
work=$state/scratch
rm -rf $work
mkdir $work
trap 'rm -rf $work' EXIT
TMPDIR=$work "$binary" restore --data-dir $work/data --config-out $work/k0s.yaml "$archive" 8<&-

(umask 022 && mkdir -p "$data_dir")
for part in "$work"/data/*; do
  case ${part##*/} in etcd | db) continue ;; esac
  cp -a "$part" "$data_dir"
  flush_all "$data_dir/${part##*/}"
done
mkdir -p "${live%/*}"
if [ -n "$database" ]; then
  # k0s only logs that it could not copy the file.
  [ "$(stat -c %s $work/data/db/state.db)" = "$(tar -xzOf "$archive" kine-state-backup.db | wc -c)" ] || fail "k0s has not restored the whole database"
  tar -xzOf "$archive" kine-state-backup.db-wal >$work/data/db/state.db-wal 2>/dev/null || rm $work/data/db/state.db-wal
  for part in "$work"/data/db/state.db?*; do [ ! -e "$part" ] || mv "$part" "$live${part##*/state.db}"; done
  restored=$work/data/db/state.db
elif [ -d $work/data/etcd/member ]; then
  restored=$work/data/etcd/member
fi
if [ -n "${restored:-}" ]; then
  # In two steps, as the first copies where the data has a disk of its own.
  rm -rf "${live%/*}/.restored"
  mv "$restored" "${live%/*}/.restored"
  flush_all "${live%/*}"
  mv "${live%/*}/.restored" "$live"
fi
! command -v restorecon >/dev/null || restorecon -R "${live%/*}" "$data_dir/pki" || :
echo 1 >$state/owed.restore
flush "${live%/*}" $state/owed.restore $state
rm $fence "$archive"
flush "${fence%/*}"
systemctl daemon-reload
