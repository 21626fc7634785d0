# Makes and checks archives in the format of `k0s backup`. They leave out the image bundles, and add a
# directory `muster`, which k0s passes over: k0s's version, and the files that k0s.yaml names.
. ./move.sh

# Prints the small files whose paths these files hold. Logs and k0s's own keys are left out.
named_files() {
  for naming; do
    grep -vE -e '^ *#' -e 'log-(path|file|outputs)' "$naming" 2>/dev/null | tr -s "\"'=,[]{}" '\n' | sed -n 's|^\(.*[:-] \)\{0,1\} *\(/.*\)|\2|p'
  done | sed 's/ #.*//; s/ *$//' | sort -u | while IFS= read -r named; do
    case $named in /proc/* | /sys/* | /dev/* | /run/* | */../* | "$data_dir"/pki/*) continue ;; esac
    [ ! -f "$named" ] || [ "$(stat -L -c %s "$named")" -gt 1048576 ] || printf '%s\n' "$named"
  done
}

# pack DIRECTORY ARCHIVE: completes what DIRECTORY has of a backup, and makes the archive of it.
pack() (
  cd "$1" || exit
  [ ! -f "$config" ] || cp "$config" k0s.yaml
  mkdir muster
  "$binary" version >muster/version || rm muster/version
  IFS=$nl
  set -f
  # Such a file may name others, as the configuration of a webhook names its certificates.
  # shellcheck disable=SC2046 # one path a line
  for named in $(named_files "$config" $(named_files "$config")); do
    mkdir -p "muster/files${named%/*}"
    cp -pL "$named" "muster/files$named"
  done
  set +f
  tar -czf "$2" -- *
  flush "$2"
)

# take_backup DIRECTORY ARCHIVE: has the k0s that runs make a backup, and leaves it unpacked in DIRECTORY.
take_backup() {
  mkdir "$1"
  # k0s cannot be told to leave the bundles out, so it does not get to see them.
  # shellcheck disable=SC2016 # the inner shell expands these
  TMPDIR=$1 unshare -m sh -ec '[ ! -d "$1/images" ] || mount -t tmpfs none "$1/images"
    exec "$2" backup --data-dir "$1" --save-path "$3"' sh "$data_dir" "$binary" "$1" >&2 8<&-
  tar -xmzf "$1"/k0s_backup_*.tar.gz -C "$1" || fail "k0s's archive is cut short or damaged, or the disk is full"
  rm -rf "$1"/k0s_backup_*.tar.gz "$1/images"
  pack "$1" "$2"
}

# Unpacks $work/new.tar.gz again, and checks its database: a snapshot ends with its SHA-256, and SQLite's
# header has the size of a page and their number.
check_archive() {
  rm -r "$work/content"
  mkdir "$work/content"
  tar -xzf "$work/new.tar.gz" -C "$work/content" || fail "the new archive is cut short or damaged"
  cd "$work/content" || exit
  [ -s pki/ca.key ] || fail "the archive has no pki/ca.key"
  if [ -z "$database" ]; then
    sum=$(head -c $(($(stat -c %s etcd-snapshot.db) - 32)) etcd-snapshot.db | sha256sum)
    [ "${sum%% *}" = "$(tail -c 32 etcd-snapshot.db | od -A n -v -t x1 | tr -d ' \n')" ] || fail "the etcd snapshot is cut short or damaged"
  else
    # shellcheck disable=SC2046 # sixteen numbers
    set -- $(od -A n -v -t u1 -j 16 -N 16 kine-state-backup.db)
    page=$(($1 * 256 + $2 * 65536))
    [ "$(stat -c %s kine-state-backup.db)" -ge $((page * (((${13} * 256 + ${14}) * 256 + ${15}) * 256 + ${16}))) ] || fail "the SQLite database is cut short"
  fi
}

# Deletes the backups from before an upgrade's hop, a restore or a split that are a month old.
expire_backups() {
  find "$state" -maxdepth 1 -name 'before-*.tar.gz' ! -name before-upgrade.tar.gz -mtime +30 -exec rm {} +
}
