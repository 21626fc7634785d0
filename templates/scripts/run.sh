# Runs the command of a maintenance run, once. Argument: the command.
#
# It runs on if the link drops, as a package upgrade must not be cut short. Asking again waits for
# it, and gives its result. The record holds its format version.
. ./common.sh
. ./move.sh

record=$state/command
log=$state/command.log
override=/etc/needrestart/conf.d/muster.conf
[ -d $state ] || mkdir -p $state
exec 9>>$log
flock 9
last_run='' last_attempt='' status='' ended=0
{ read -r _ last_run last_attempt status ended <$record; } 2>/dev/null || :

if [ "$last_run" = "$run" ] && [ "$status" = 0 ] && [ "$ended" -ge "$since" ]; then
  :
elif [ "$last_attempt" != "$attempt" ]; then
  echo "1 $run $attempt" >$record
  flush $record
  status=0
  # After a package upgrade needrestart would restart k0s, with no gate and no health check.
  # shellcheck disable=SC2016 # it is Perl
  [ ! -d "${override%/*}" ] || echo '$nrconf{override_rc}{qr(^k0s(controller|worker))} = 0;' >$override
  (
    trap - HUP PIPE
    umask 022
    unset LC_ALL TZ
    eval "$exports"
    exec /bin/sh -c "$1"
  ) </dev/null >$log 2>&1 9>&- || status=$?
  rm -f $override
  echo "1 $run $attempt $status $(date +%s)" >$record
  flush $record
elif [ -z "$status" ]; then
  rm -f $override
  fail "it was cut short, as by a reboot; leave that to --reboot or --reboot-if-needed"
fi
if [ "$status" != 0 ]; then
  tail -n 15 $log >&2
  exit "$status"
fi
tail -c 65536 $log
