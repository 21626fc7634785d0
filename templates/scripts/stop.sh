# Stops what runs on a controller.

stop_schedule() {
  systemctl stop muster-backup.timer muster-backup.service 2>/dev/null || :
  systemctl reset-failed muster-backup.timer muster-backup.service 2>/dev/null || :
  rm -f "$units/timers.target.wants/muster-backup.timer" /run/muster/backup-failure
  # A service whose unit file has gone does not clean up after itself.
  rm -rf "$state/scheduled.new"
}

# await_exit PID TENTHS: waits up to so many tenths of a second for a process to end.
await_exit() {
  tenths=$2
  while [ -d "/proc/$1" ]; do
    [ $((tenths -= 1)) -ge 0 ] || return 1
    sleep 0.1
  done
}

# signal_component NAME SIGNAL: fails unless that program of k0s's runs. It leaves its PID in $component.
signal_component() {
  first_line "/run/k0s/$1.pid"
  component=$line
  first_line "/proc/$component/comm"
  [ "$line" = "$(printf %.15s "$1")" ] && kill "-$2" "$component" 2>/dev/null
}

# Watches the stop that follows, and kills a k0s that outlives its API server by 10 s. From v1.34 its
# load balancer can deadlock, and the workers turn NotReady in the 90 s that systemd would wait.
kill_if_stuck() {
  main_pid
  signal_component kube-apiserver 0 || return 0
  (
    await_exit "$component" 900 && ! await_exit "$pid" 100 || exit 0
    [ "$(systemctl is-active "$service")" != deactivating ] || kill -KILL "$pid"
  ) >/dev/null 2>&1 8<&- &
}

# stop_orphan NAME: stops that program, if a killed k0s has left it running.
stop_orphan() {
  signal_component "$1" TERM || return 0
  await_exit "$component" 20 || ! signal_component "$1" KILL || await_exit "$component" 100 || :
}

# For a cluster that is going. Without a quorum k0s waits 15 s to give up each of its leases, unless
# the API server is gone. k0s itself still stops in order, which is what removes a virtual IP.
stop_without_quorum() {
  main_pid
  systemctl stop --no-block "$service" 2>/dev/null || :
  await_exit "$pid" 10 || signal_component kube-apiserver KILL || :
  # One that waits for etcd, as after a reboot, does not listen.
  await_exit "$pid" 50 || kill -KILL "$pid" 2>/dev/null || :
  systemctl stop "$service" 2>/dev/null || :
  for name in keepalived kube-apiserver kube-controller-manager kube-scheduler etcd kine; do stop_orphan $name; done
}
