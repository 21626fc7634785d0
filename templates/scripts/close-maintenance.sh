# Notes that every host has been through a maintenance run, or takes that run's records away.
. ./common.sh
. ./move.sh

if [ -z "$completion" ]; then
  rm -f $state/command $state/maintained
else
  printf %s "$completion" >>$state/maintained
fi
flush $state/maintained $state 2>/dev/null || :
