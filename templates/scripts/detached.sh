# The notes of detached pods, and the timer that hands those back.
. ./common.sh

notes=$state/detached

# Removes the timer, unless a note is left.
retire_timer() {
  for note in "$notes"/*.pod; do [ ! -e "$note" ] || return 0; done
  remove_timer muster-hand-back
  rm -rf $notes
}
