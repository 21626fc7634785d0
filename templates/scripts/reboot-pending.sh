# Prints `yes` if the host asks for a reboot.
. ./common.sh

if [ -e /run/reboot-required ]; then
  echo yes
elif command -v needs-restarting >/dev/null; then
  status=0
  said=$(needs-restarting -r 2>&1 </dev/null) || status=$?
  # Status 1 is its word for yes, and also Python's for a crash.
  case $status$said in
    0*) ;;
    1*Traceback* | 1*Error:* | 12[67]* | [!1]*) fail "needs-restarting: $said" ;;
    *) echo yes ;;
  esac
fi
