# Stops a controller, keeps it from starting, and turns its database into a backup. $database is
# SQLite's file, and empty for etcd.
#
# The data is first renamed, and then deleted only once its archive is on the disk. The fence names
# both, so that this may be repeated after an interruption.
. ./common.sh
. ./archive.sh
. ./stop.sh

# Has etcd bring a copy of its database up to date from its log. A snapshot is that, and its SHA-256.
replay() {
  cp -R "$aside" "$work/etcd"
  case $(uname -m) in arm*) export ETCD_UNSUPPORTED_ARCH=arm ;; riscv64) export ETCD_UNSUPPORTED_ARCH=riscv64 ;; esac
  cd "$work"
  PATH=$data_dir/bin:$PATH etcd --data-dir etcd --force-new-cluster --listen-peer-urls unix://peers:0 \
    --listen-client-urls unix://clients:0 --advertise-client-urls unix://clients:0 --heartbeat-interval 10 \
    --election-timeout 100 >log 2>&1 8<&- &
  etcd=$! tenths=3000
  until grep -q 'ready to serve client requests' log; do
    if ! kill -0 $etcd 2>/dev/null || [ $((tenths -= 1)) -lt 0 ]; then
      kill -KILL $etcd 2>/dev/null || :
      fail "etcd does not start on it: $(grep -iE '"(fatal|panic)"|^panic|not found' log | head -n 1 | cut -c -300)"
    fi
    sleep 0.1
  done
  kill -TERM $etcd
  wait $etcd || :
  mv etcd/member/snap/db content/etcd-snapshot.db
  rm -r etcd
  for byte in $(sha256sum <content/etcd-snapshot.db | cut -c -64 | sed 's/../& /g'); do
    printf %b "\\0$(printf %o "0x$byte")"
  done >sum
  cat sum >>content/etcd-snapshot.db
}

pack_what_is_aside() {
  [ -s "$data_dir/pki/ca.key" ] || fail "it lacks the CA's key"
  [ -s "$data_dir/pki/ca.crt" ] || fail "it lacks the CA's certificate"
  mkdir "$work/content"
  if [ -z "$database" ]; then
    replay
  else
    for part in '' -wal; do
      [ ! -s "$aside/${database##*/}$part" ] || cp "$aside/${database##*/}$part" "$work/content/kine-state-backup.db$part"
    done
  fi
  for directory in pki manifests helmhome; do
    [ ! -d "$data_dir/$directory" ] || cp -RLp "$data_dir/$directory" "$work/content"
  done
  pack "$work/content" "$work/new.tar.gz"
}

# Runs a command that leaves an archive in $work, and keeps that if it is whole. If it fails, $said has its last words.
save() {
  rm -rf "$work"
  mkdir "$work"
  set +e
  said=$(
    exec 2>&1
    set -e
    "$@"
    check_archive
  )
  status=$?
  set -e
  [ $status != 0 ] || { mv "$work/new.tar.gz" "$state/$saved.tar.gz" && flush $state; }
  rm -rf "$work"
}

read_fence() {
  first_line $fence
  saved=${line#\# }
  aside=${live%/*}/$saved
}

find_binary
# The rollback timer has nothing left to bring back.
[ ! -e $transaction/settle ] || sh $transaction/settle keep
exclusive
work=$state/scratch
live=${database:-$data_dir/etcd/member}
read_fence
# A move that was interrupted goes on under its name.
if [ -n "$saved" ] && [ -d "$aside" ] && [ ! -e "$aside/${live##*/}" ]; then
  :
elif [ -e "$live" ] || [ ! -e $fence ]; then
  (umask 022 && mkdir -p "${fence%/*}")
  saved=
  [ ! -e "$live" ] || saved=before-restore-$(date +%Y%m%dT%H%M%SZ)-$(uname -n | tr -c 'A-Za-z0-9.\n-' _)
  printf '# %s\n[Unit]\nAssertPathExists=!%s\n' "$saved" $fence >$fence.new
  chmod 644 $fence.new
  flush $fence.new
  mv $fence.new $fence
  flush "${fence%/*}"
  systemctl daemon-reload
fi
read_fence
rm -f $state/owed.restore

# k0s gets all of SQLite's data into one file, which a copy of the files does not.
[ -z "$database" ] || [ ! -e "$live" ] || save take_backup "$work/content" "$work/new.tar.gz"
stop_without_quorum
# What a stale controller has backed up must not be taken for the cluster's latest.
for archive in "$state"/scheduled-*.tar.gz; do
  [ "$is_stale" = false ] || [ ! -e "$archive" ] || mv "$archive" "$state/before-split-${archive##*/scheduled-}"
done
[ -n "$saved" ] || exit 0
if [ -e "$live" ]; then
  mkdir -p "$aside"
  for part in "$live-wal" "$live-shm" "$live"; do [ ! -e "$part" ] || mv "$part" "$aside"; done
fi
[ -e "$state/$saved.tar.gz" ] || save pack_what_is_aside
if [ -e "$state/$saved.tar.gz" ]; then
  rm -rf "$aside"
else
  echo "its data stays in $aside, as no backup could be made of it: ${said##*"$nl"}"
fi
