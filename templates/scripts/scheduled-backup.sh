# Stored on a controller, for its timer. Takes a backup if the last is $every seconds old, checks it,
# and only then deletes all but the newest $keep. $database is SQLite's file, and empty for etcd.
. ./common.sh
. ./archive.sh

work=$state/scheduled.new
# In memory, as the disk may be full.
failure=/run/muster/backup-failure

# One from before the CA was written is of an earlier cluster, or from before a restore.
is_due() {
  now=$(date +%s)
  # shellcheck disable=SC2044 # muster names these
  for archive in $(find $state -maxdepth 1 -name 'scheduled-*Z.tar.gz' -newer "$data_dir/pki/ca.crt"); do
    age=$((now - $(stat -c %Y "$archive")))
    if [ $age -ge 0 ] && [ $age -lt "$every" ]; then return 1; fi
  done
}

# A controller without a quorum may have old data, and one that cannot read its Secrets the wrong key.
is_serving() {
  read_lock
  [ -z "$holder" ] || return 1
  [ ! -e $state/owed.restore ] || return 1
  KUBECONFIG=$data_dir/pki/admin.conf "$binary" kubectl get --raw /readyz --request-timeout 20s >/dev/null 2>&1
}

# The data is on the disk twice before it is packed, and etcd must not be left without room.
check_room() {
  needed=$((2 * $(du -k "${database:-$data_dir/etcd/member/snap/db}" | cut -f 1) / 1024 + 256))
  free=$(($(stat -f -c '%a * %S' $state) / 1048576))
  [ $free -ge $needed ] || fail "the disk under $state has $free MiB free, and a backup needs $needed MiB"
}

# The API server reads its keys when it starts, so a file that has changed since may have others.
# Such an archive may still be the best there is, and is kept apart.
check_key() {
  first_line /run/k0s/kube-apiserver.pid
  arguments=$(tr '\0' '\n' <"/proc/$line/cmdline")
  keys=$(printf '%s\n' "$arguments" | sed -n 's/^--encryption-provider-config=//p')
  case $arguments in *--encryption-provider-config-automatic-reload=true*) return 0 ;; esac
  [ -n "$keys" ] || return 0
  if [ -e "$keys" ] && [ -z "$(find -L "$keys" -newer /run/k0s/kube-apiserver.pid)" ]; then return 0; fi
  mv -f $work/new.tar.gz $state/doubtful.tar.gz
  fail "$keys has changed since the API server started, so a backup may have the wrong encryption key"
}

back_up() {
  rm -rf $work
  check_room
  mkdir $work
  take_backup $work/content $work/new.tar.gz
  check_archive
  check_key
  archive=$state/scheduled-$(date +%Y%m%dT%H%M%SZ).tar.gz
  [ -z "$copy" ] || printf '%s\n' "$archive" >$state/uncopied
  mv $work/new.tar.gz "$archive"
  flush $state
  find $state -maxdepth 1 -name 'scheduled-*.tar.gz' ! -path "$archive" | sort -r | tail -n "+$keep" | xargs rm -f
  rm -f $state/doubtful.tar.gz
  expire_backups
}

# Sets $leaving to a copy of the archive $1 that only the $recipients can read.
encrypt() {
  command -v age >/dev/null || fail "the backup is not copied, as the program age is missing to encrypt it"
  mkdir -p $work
  leaving=$work/${1##*/}.age
  printf '%s\n' "$recipients" >$work/recipients
  age -R $work/recipients -o "$leaving" "$1" || fail "the backup is not copied, as age could not encrypt it"
}

# A copy that fails is tried again at each tick.
copy_newest() {
  first_line $state/uncopied
  leaving=$line
  if [ -n "$copy" ] && [ -e "$leaving" ]; then
    [ -z "$recipients" ] || encrypt "$leaving"
    said=$(trap - HUP PIPE && MUSTER_BACKUP=$leaving HOME=~root sh -c "$copy" 2>&1 </dev/null) ||
      fail "the copy command failed with status $?: ${said##*"$nl"}"
  fi
  rm -f $state/uncopied
}

tick() {
  if is_due; then
    # The last good one has to get away even if no other can be taken.
    (copy_newest) || :
    is_serving || return 0
    back_up
  fi
  copy_newest
  rm -f $failure
}

set +e
said=$(exec 2>&1 && set -e && tick)
status=$?
rm -rf $work
[ -z "$said" ] || printf '%s\n' "$said"
if [ $status != 0 ]; then
  mkdir -p ${failure%/*}
  printf '%s\n' "${said##*"$nl"}" >$failure
fi
exit $status
