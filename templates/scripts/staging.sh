# What stage.sh and stage-small.sh share. Each reads the variables of the file in hand.

make_directory() {
  [ ! -d "$path" ] || fail "$path is a directory"
  [ ! -d "${path%/*}/" ] || return 0
  (umask 022 && mkdir -p "${path%/*}/")
  chmod "$directory_mode" "${path%/*}/"
  [ -z "$owner" ] || chown "$owner" "${path%/*}/"
}

# The directory may be another user's, so the file is made anew, and no link is followed.
make_room() {
  leftover "$staged"
  ! exists "$staged" || rm -f "$staged"
}

discard() {
  rm -f "$staged"
  printf '%s\n' "$path $1" >&2
}

check_sum() {
  [ -n "$expected" ] && [ "$sum" != "$expected" ] || return 0
  discard "would have the SHA-256 $sum, and should have $expected"
  exit 1
}

# Spares observe.sh from hashing the file while it has this inode, size and time.
record_digest() {
  [ -d "$state/digests" ] || mkdir "$state/digests"
  printf '%s|%s|%s\n' "$identity" "$sum" "$tag" >"$state/digests/${identity%% *}"
}
