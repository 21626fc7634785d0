# The notes of detached pods, and the timer that hands those back.
. ./common.sh

notes=$state/detached

# Removes the timer, unless a note is left.
retire_timer() {
  for note in "$notes"/*.pod; do [ ! -e "$note" ] || return 0; done
  systemctl stop muster-hand-back.timer 2>/dev/null || :
  rm -f $units/timers.target.wants/muster-hand-back.timer $units/muster-hand-back.timer $units/muster-hand-back.service
  rm -rf $notes
}
