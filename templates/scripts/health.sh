# Prints the state of the service and of the components that k0s supervises. Writes nothing.
. ./common.sh

printf '%s\n' "$boundary"
properties=$(systemctl show -p MainPID,ActiveState,SubState,NRestarts "$service")
section service
printf '%s\n' "$properties"
pid=${properties#*MainPID=}
pid=${pid%%"$nl"*}
identify "$pid"
section host
printf 'instance=%s\n' "$instance"
first_line /proc/sys/kernel/random/boot_id
printf 'boot=%s\n' "$line"
first_line /proc/uptime
printf 'uptime=%s\n' "$line"
[ -n "$instance" ] || exit 0
[ ! -e /run/k0s/status.sock ] || echo status=yes
section environment
cat "/proc/$pid/environ" 2>/dev/null || :
section components
list_components
# A component that exits at once is never seen alive, so its exits are counted in k0s's log. A stop by
# k0s itself, as of konnectivity whenever a controller joins, is followed by no such line.
[ "$exits" = true ] || exit 0
section exits
journalctl --boot --since -20s --output cat --no-pager --quiet "_PID=$pid" | grep -F 'msg="respawning in ' || :
