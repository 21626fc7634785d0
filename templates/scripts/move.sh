# Between two mounts mv copies over its target, which is then half written for a time. So a file
# that is not beside its target goes there first, under its hidden name.

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# can_move FROM TO: whether FROM is there, or has got as far as TO's directory.
can_move() { exists "$1" || exists "${2%/*}/${1##*/}"; }

# move FROM TO: replaces TO in one step. It may be repeated after an interruption.
move() {
  beside=${2%/*}/${1##*/}
  if [ "$beside" != "$1" ] && exists "$1"; then
    leftover "$beside" 2>/dev/null || :
    mv -f "$1" "$beside" || return
    sync "$beside" 2>/dev/null || :
  fi
  # mv refuses two names of one file, which a target and its saved copy are until it is replaced.
  said=$(mv -f "$beside" "$2" 2>&1) || cmp -s "$beside" "$2" || fail "$said"
  ! exists "$beside" || rm "$beside"
}
