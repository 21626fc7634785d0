# Between two mounts mv copies over its target, which is then half written for a time. So a file
# on another mount goes beside its target first, under its hidden name. No other does, as k0s may
# be watching that directory.

# can_move FROM TO: whether FROM is there, or has got as far as TO's directory.
can_move() { exists "$1" || exists "${2%/*}/${1##*/}"; }

mount_of() { grep ^mnt_id /proc/self/fdinfo/3 3<"${1%/*}/" || :; }

# Writes files or directories to the disk. Without -d, uutils' sync would wait for every file system,
# a dead NFS mount included; an old sync has no -d.
flush() { sync -d "$@" 2>/dev/null || sync "$@"; }

# Makes the renames of the files in $moved, one a line, outlast a power cut. A file has the SELinux
# label of the hidden name that it was made under, and gets that of its own.
settle_moves() (
  set -f
  IFS=$nl
  directories=
  for path in $moved; do
    case $nl$directories in *"$nl${path%/*}/$nl"*) ;; *) directories=$directories${path%/*}/$nl ;; esac
  done
  # shellcheck disable=SC2086 # one path a line
  if [ -n "$moved" ]; then
    ! command -v restorecon >/dev/null || restorecon -i $moved || :
    flush $directories 2>/dev/null || :
  fi
)

# move FROM TO: replaces TO in one step. It may be repeated after an interruption.
move() {
  beside=${2%/*}/${1##*/}
  if [ "$beside" != "$1" ] && exists "$1" && [ "$(mount_of "$1")" != "$(mount_of "$2")" ]; then
    leftover "$beside" 2>/dev/null || :
    mv -f "$1" "$beside" || return
    flush "$beside" 2>/dev/null || :
  fi
  exists "$1" || set -- "$beside" "$2"
  # mv refuses two names of one file, which a target and its saved copy are until it is replaced.
  said=$(mv -f "$1" "$2" 2>&1) || cmp -s "$1" "$2" || fail "$said"
  ! exists "$1" || rm "$1"
}
