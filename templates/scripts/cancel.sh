# Ends the processes of steps that muster has given up. Arguments: the steps' markers.
#
# A step's processes have its marker in their environment. sudo clears that, so descendants count too.
. ./common.sh

marked() {
  for marker; do
    grep -lF "MUSTER_STEP=$marker" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3
  done
}

with_descendants() {
  for pid; do
    echo "$pid"
    # shellcheck disable=SC2046 # one a line
    (with_descendants $(grep -l "^PPid:[[:space:]]*$pid\$" /proc/[0-9]*/status 2>/dev/null | cut -d/ -f3))
  done
}

# The step may have been sent a moment ago, and not have started.
sleep 0.2
victims=
# Ten seconds to end by themselves.
for signal in TERM TERM TERM TERM TERM TERM TERM TERM TERM TERM KILL KILL; do
  # A process whose parent has ended is no longer a descendant, so those that were found are kept.
  alive=
  for pid in $victims; do
    first_line "/proc/$pid/stat"
    case ${line##*) } in '' | Z*) ;; *) alive="$alive $pid" ;; esac
  done
  # shellcheck disable=SC2046,SC2086 # one a word
  victims=$(with_descendants $alive $(marked "$@") | sort -u)
  [ -n "$victims" ] || exit 0
  # shellcheck disable=SC2086
  kill -s $signal $victims 2>/dev/null || :
  sleep 1
done
