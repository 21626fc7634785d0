# Notes a pod that is about to be detached, and starts the timer.
# The patch is kept here and not on the pod, since the timer applies it as the administrator.
. ./detached.sh
. ./move.sh

exclusive
mkdir -p $notes
# The format version, the pod, and the patch that hands it back.
printf '1 %s %s %s\n' "$namespace" "$name" "$patch" >$notes/new
mv $notes/new "$notes/${node}_$uid.pod"
if ! systemctl -q is-active muster-hand-back.timer; then
  printf %s "$hand_back" >$notes/hand-back
  printf %s "$timer_service" >$units/muster-hand-back.service
  printf %s "$timer" >$units/muster-hand-back.timer
  chmod 644 $units/muster-hand-back.service $units/muster-hand-back.timer
  [ -d $units/timers.target.wants ] || mkdir -m 755 $units/timers.target.wants
  ln -sf ../muster-hand-back.timer $units/timers.target.wants/
  systemctl restart muster-hand-back.timer || { systemctl daemon-reload && systemctl restart muster-hand-back.timer; }
fi
flush $notes/* $notes $units/muster-hand-back.* $units/timers.target.wants $units
