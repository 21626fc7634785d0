# Takes k0s off this host. Arguments: the files to delete beside the directories.
#
# `k0s reset` cannot spare a path, so this does its work. The unit, k0s.yaml and state.json go last,
# and only if all else has gone: they tell a later run what to delete. Nothing is deleted through a
# mount point.
. ./common.sh
. ./stop.sh

exclusive
IFS=$nl
# Mounts are listed by their real paths, and it is a link's target that gets emptied.
real() { readlink -f "$1" 2>/dev/null || printf '%s\n' "$1"; }
data=$(real "$data_dir")
kubelet=$(real "$kubelet_dir")
for path in $vital; do
  if [ "$path" = "$data" ] || [ "$path" = "$kubelet" ]; then fail "k0s's directory leads to $path, which holds more than k0s"; fi
done
[ ! -e $state/keep ] || keep=$keep$nl$(cat $state/keep)
printf '%s\n' "$keep" | sort -u >$state/keep.new
mv $state/keep.new $state/keep
: >$state/resetting
[ "$owes_hook" = false ] || echo 1 >$state/owed.reset.after
systemctl stop muster-undo.timer 2>/dev/null || :
systemctl stop muster-hand-back.timer 2>/dev/null || :
[ ! -e $units/muster-backup.timer ] || stop_schedule
systemctl disable --quiet "$service" 2>/dev/null || :
if [ "$kills_api_server" = false ]; then
  kill_if_stuck
  systemctl stop "$service" 2>/dev/null || :
  # It gives up a virtual IP only if it is asked to end.
  stop_orphan keepalived
else
  stop_without_quorum
fi
# The containers' shims stay in the service's control group when it stops.
systemctl kill --signal KILL "$service" 2>/dev/null || :

sandboxes=$(ls /run/k0s/containerd/io.containerd.runtime.v2.task/k8s.io 2>/dev/null || :)
# A pod's processes are known by its UID, after which the kubelet names their control group in one
# of two ways.
pods='' groups=''
for pod in "$kubelet_dir"/pods/*; do
  [ -d "$pod" ] || continue
  pods=$pods${pod##*/}$nl
  groups=${groups:+$groups$nl}/pod${pod##*/}/$nl-pod$(printf %s "${pod##*/}" | tr - _).slice
done
if [ -n "$pods" ]; then
  for attempt in 1 2 3 4 5 6 7 8 9 10; do
    victims=$(grep -lF -e "$groups" /proc/[0-9]*/cgroup 2>/dev/null | cut -d/ -f3)
    [ -n "$victims" ] || break
    # shellcheck disable=SC2086 # one a line
    kill -KILL $victims 2>/dev/null || :
    sleep 0.2
  done
fi

# A hostPort's rules outlive its pod, and would catch the traffic of the next pod with that port.
# Each names its sandbox. k0s's own iptables may have another back end than the host's.
for program in "$data_dir/bin/iptables" "$data_dir/bin/ip6tables" iptables ip6tables; do
  [ -n "$sandboxes" ] || break
  rules=$("$program" -w -t nat -S CNI-HOSTPORT-DNAT 2>/dev/null | grep '^-A' | grep -nF -e "$sandboxes" | sort -rn)
  for rule in $rules; do "$program" -w -t nat -D CNI-HOSTPORT-DNAT "${rule%%:*}" || :; done
  for rule in $rules; do
    { "$program" -w -t nat -F "${rule##* }" && "$program" -w -t nat -X "${rule##* }"; } 2>/dev/null || :
  done
done

spared=
set -f
for path in $keep $staged; do spared=$spared$path$nl$(real "${path%/*}/")/${path##*/}$nl$(real "$path")$nl; done
# The kernel writes a space as \040, which printf reads as \0040.
mounts() { cut -d' ' -f5 /proc/self/mountinfo | sed 's/\\/\\0/g' | sort -r | while read -r point; do printf '%b\n' "$point"; done; }

# What the kubelet and containerd mounted is unmounted. Anyone else's mount stays, and is spared,
# except that a disk given to one of k0s's own directories is emptied.
for point in $(mounts); do
  case $point in
    "$kubelet"/pods/* | "$kubelet"/plugins/* | "$data"/containerd/* | /run/k0s/* | /run/netns/cni-*)
      umount "$point" 2>/dev/null || umount -l "$point" || :
      ;;
  esac
done
disks=
[ ! -L "$data_dir" ] || disks=$disks$data$nl
[ ! -L "$kubelet_dir" ] || disks=$disks$kubelet$nl
for point in $(mounts); do
  case $point in
    "$data" | "$kubelet" | "$data"/etcd | "$data"/containerd) disks=$disks$point$nl ;;
    "$data"/* | "$kubelet"/* | /run/k0s/*) spared=$spared$point$nl ;;
  esac
done

is_spared() {
  for one in $spared; do
    case $1/ in "$one"/*) return 0 ;; esac
  done
  return 1
}

holds_spared() {
  for one in $spared $disks; do
    case $one/ in "$1"/*) return 0 ;; esac
  done
  return 1
}

left=
leave() {
  printf 'left %s\n' "$1"
  left=yes
}

wipe() {
  if [ ! -e "$1" ] && [ ! -L "$1" ]; then
    return
  elif is_spared "$1"; then
    printf 'kept %s\n' "$1"
  elif ! holds_spared "$1"; then
    rm -rf "$1" || leave "$1"
  elif [ -d "$1" ] && [ ! -L "$1" ]; then
    set +f
    set -- "$1"/* "$1"/.[!.]* "$1"/..?*
    set -f
    for entry; do wipe "$entry"; done
  fi
}

# What pods left in directories that other programs may share. The directories go if that was all.
set +f
for pod in $pods; do set -- "$@" /var/log/pods/*_"$pod"; done
# The kubelet keeps a deleted pod's log for a minute.
set -- "$@" /var/log/pods/kube-system_muster-probe-*
for id in $sandboxes; do set -- "$@" /var/lib/cni/results/*"$id"*; done
set -f
# shellcheck disable=SC2046 # one path a line
[ -z "$sandboxes" ] || set -- "$@" $(grep -rlF -e "$sandboxes" /var/lib/cni/networks 2>/dev/null || :)
[ -z "$pods" ] || set -- "$@" /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint
[ ! -d "$kubelet" ] || set -- "$@" /var/lib/kubelet/device-plugins/kubelet.sock

[ ! -e $state/staged ] || for path in $(grep '/\.muster-[^/]*$' $state/staged || :); do wipe "$path"; done
# These before the directories, whose contents say which they are.
for path; do [ "$path" = "$config" ] || wipe "$path"; done
for path in "$kubelet" "$data" /run/k0s; do wipe "$path"; done
for path in /etc/cni/net.d/10-calico.conflist /etc/cni/net.d/calico-kubeconfig /etc/cni/net.d/10-kuberouter.conflist; do
  wipe $path
done
find /var/log/containers -type l ! -exec test -e {} ';' -delete 2>/dev/null || :
for network in ${pods:+$(find /var/lib/cni/networks -mindepth 1 -maxdepth 1 2>/dev/null || :)}; do
  [ -n "$(find "$network" -type f ! -name lock ! -name 'last_reserved_ip*')" ] || rm -f "$network/lock" "$network/last_reserved_ip.0" "$network/last_reserved_ip.1"
done
for path in /var/lib/cni /var/log/pods /var/log/containers /var/lib/kubelet /usr/libexec/k0s /opt/containerd; do
  is_spared $path || holds_spared $path || find $path -xdev -depth -type d -exec rmdir {} ';' 2>/dev/null || :
done
ip link delete kube-bridge 2>/dev/null || :
# Deletes kube-router's routes to other nodes' pods, which have protocol 17. The next cluster may give
# this host such a range, and the route would hide its own pods. busybox's `flush` takes every route.
for family in -4 -6; do
  for range in $(ip $family route show proto 17 2>/dev/null | cut -d' ' -f1); do
    ip $family route del "$range" proto 17 2>/dev/null || :
  done
done
for user in $users; do
  # Only an account that k0s or muster made has the data directory for its home.
  if grep -q "^$user:.*:$data_dir:" /etc/passwd; then userdel "$user" 2>/dev/null || deluser "$user" || leave "user $user"; fi
done
! systemctl is-active --quiet "$service" || leave "the running service $service"
[ -z "$left" ] || exit 0

for path; do [ "$path" != "$config" ] || wipe "$path"; done
for path in "/etc/k0s/$service.env" "$units/$service.service.d/env.conf"; do wipe "$path"; done
remove_timer muster-undo
[ -z "$left" ] || exit 0
wipe "$units/$service.service"
[ -z "$left" ] || exit 0
rm -f $fence $units/muster-backup.timer $units/muster-backup.service $state/take-backup $state/uncopied
rmdir "$units/$service.service.d" /etc/k0s/containerd.d /etc/k0s 2>/dev/null || :
systemctl daemon-reload
systemctl reset-failed "$service" 2>/dev/null || :
remove_timer muster-hand-back
rm -rf $state/detached $transaction /run/muster/revision $state/tokens $state/undone $state/backup.new $state/scratch
rm -f $state/maintained $state/command $state/command.log /etc/needrestart/conf.d/muster.conf
wipe $state/history
rm -f $state/owed.install.after $state/owed.upgrade.after $state/owed.restart.after $state/owed.lead $state/owed.restore
[ -n "$staged" ] || rm -f $state/staged
# The digests spare a rebuild from reading a kept binary again.
[ -e "$binary" ] || [ -n "$staged" ] || rm -rf $state/digests
rm -f $state/state.json $state/keep $state/resetting
set +f
for backup in "$state"/*.tar.gz; do [ ! -e "$backup" ] || echo "kept $backup"; done
rmdir $state 2>/dev/null || :
