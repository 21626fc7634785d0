# Gives a fenced controller the data of an archive, and takes the fence away. $database is SQLite's
# file, and empty for etcd. The archive's k0s.yaml has k0s restore that into the scratch directory.
. ./common.sh
. ./move.sh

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
# Each file is renamed into place, as half a CA would make this a host of another cluster.
(cd $work/data && find . -mindepth 1 '(' -path ./etcd -o -path ./db ')' -prune -o -print) | while IFS= read -r path; do
  if [ -d "$work/data/$path" ]; then
    [ -d "$data_dir/$path" ] || mkdir -m "$(stat -c %a "$work/data/$path")" "$data_dir/$path"
  else
    cp -p "$work/data/$path" "$data_dir/.restored"
    flush "$data_dir/.restored"
    mv -f "$data_dir/.restored" "$data_dir/$path"
  fi
done
mkdir -p "${live%/*}"
if [ -n "$database" ]; then
  # k0s only logs that it could not copy the file.
  [ "$(stat -c %s $work/data/db/state.db)" = "$(tar -xzOf "$archive" kine-state-backup.db | wc -c)" ] || fail "k0s has not restored the whole database"
  # SQLite would replay the log of a database that is gone over the new one.
  for part in "$live-wal" "$live-shm"; do [ ! -e "$part" ] || mv "$part" "$part.$(date +%s)"; done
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
  find "${live%/*}" | while IFS= read -r path; do flush "$path"; done
  mv "${live%/*}/.restored" "$live"
fi
! command -v restorecon >/dev/null || restorecon -R "${live%/*}" "$data_dir/pki" || :
printf '1 %s\n' "$id" >$state/owed.restore
flush "${live%/*}" "$data_dir/pki" $state/owed.restore $state
rm $fence "$archive"
flush "${fence%/*}"
systemctl daemon-reload
