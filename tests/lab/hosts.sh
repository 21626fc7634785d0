# Booting and discarding hosts. Each is a systemd-nspawn container on an overlay of the image.
# shellcheck shell=bash disable=SC2154 # `lab` sets the variables

address() { echo "10.77.$((($1 + 10) / 256)).$((($1 + 10) % 256))"; }

children() { cat "/proc/$1/task/$1/children" 2>/dev/null || true; }

# The process that boots host $1 again after each reboot, if it still runs.
keeper_pid() {
  local pid
  pid=$(cat "$state/h$1/keeper" 2>/dev/null) || return 0
  if grep -qaF "$state/h$1/root" "/proc/$pid/cmdline" 2>/dev/null; then echo "$pid"; fi
}

init_pid() {
  local nspawn init
  read -r nspawn _ <<<"$(children "$(keeper_pid "$1")")"
  read -r init _ <<<"$(children "$nspawn")"
  echo "$init"
}

# Two systemds in one control group fight, so each host gets its own in every hierarchy.
enter_cgroups() {
  local controllers current tree group file
  while IFS=: read -r _ controllers current; do
    tree=/sys/fs/cgroup/${controllers#name=}
    if [[ -z $controllers && -d ${tree}unified ]]; then tree+=unified; fi
    group=$tree${current%/}/$name-h$1
    # On cgroup v2 a group that holds processes cannot pass controllers down, but the root can.
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then group=/sys/fs/cgroup/$name-h$1; fi
    mkdir -p "$group"
    echo "$group" >>"$state/h$1/cgroups"
    if [[ $controllers == cpuset ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$group/../$file" >"$group/$file"; done
    fi
    echo "$BASHPID" >"$group/cgroup.procs"
  done </proc/self/cgroup
}

make_disk() {
  local dir=$state/h$1 root=$state/h$1/root user
  mkdir -p "$dir"/{root,upper,work}
  mount -t overlay lab -o "lowerdir=$cache/$suite,upperdir=$dir/upper,workdir=$dir/work" "$root"
  # containerd's overlay cannot sit on another overlay.
  mkdir "$dir/lib"
  echo "h$1" >"$root/etc/hostname"
  echo "127.0.0.1 localhost h$1" >"$root/etc/hosts"
  [[ -e $state/hostkey$1 ]] || ssh-keygen -q -t ed25519 -N '' -C '' -f "$state/hostkey$1"
  cp "$state/hostkey$1" "$root/etc/ssh/ssh_host_ed25519_key"
  for user in root home/ops; do install -D -m 644 "$state/key.pub" "$root/$user/.ssh/authorized_keys"; done
  cat >"$root/etc/cni/net.d/10-lab.conflist" <<JSON
{"cniVersion":"1.0.0","name":"lab","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"10.244.$(($1 % 256)).0/24","routes":[{"dst":"0.0.0.0/0"}]}}]}
JSON
  install -D -m 644 "$here/image/containerd.toml" "$root/etc/k0s/containerd.d/lab.toml"
}

# A wiped host keeps its MAC address, or its neighbours would call the old one for half a minute.
mac() { printf '02:00:00:00:%02x:%02x' $(($1 / 256)) $(($1 % 256)); }

plug_in() {
  local net=$name-h$1
  ip netns add "$net"
  ip -n "$name" link add "h$1" index $(($1 + 1000)) master br0 up type veth peer name eth0 index 100 netns "$net"
  ip -n "$net" -batch - <<BATCH
address add $(address "$1")/16 dev eth0
link set eth0 address $(mac "$1") up
route add default via 10.77.0.1
BATCH
  ip -n "$name" route replace "10.244.$(($1 % 256)).0/24" via "$(address "$1")"
}

unplug() {
  ip -n "$name" link del "h$1" 2>/dev/null || true
  ip netns del "$name-h$1" 2>/dev/null || true
}

# readdress N ADDRESS: the host keeps its key, and its pods their route.
readdress() {
  ip -n "$name-h$1" -batch - <<BATCH
address flush dev eth0 scope global
address add $2/16 dev eth0
route replace default via 10.77.0.1
BATCH
  ip -n "$name" route replace "10.244.$(($1 % 256)).0/24" via "$2"
  echo "$2 $(cat "$state/hostkey$1.pub")" >>"$state/home/.ssh/known_hosts"
}

create() {
  make_disk "$1"
  power_on "$1"
}

power_on() {
  local dir=$state/h$1 unified=1 boot=()
  plug_in "$1"
  # Controllers that this machine has bound to cgroup v1 cannot be had on v2.
  if [[ -d /sys/fs/cgroup/memory ]]; then
    unified=0
    boot=(systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1)
  fi
  (
    enter_cgroups "$1"
    echo "$BASHPID" >"$dir/keeper"
    # nspawn exits with 133 when the host asks for a reboot.
    # shellcheck disable=SC2016
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=$unified exec setsid sh -c 'while "$@"; [ $? = 133 ]; do :; done' keeper \
      systemd-nspawn --quiet --boot --directory "$dir/root" --machine "$name-h$1" --register=no --keep-unit \
      --console=passive --link-journal=no --resolv-conf=off --network-namespace-path "/run/netns/$name-h$1" \
      --capability=CAP_NET_ADMIN --system-call-filter='@keyring bpf' \
      --bind "$dir/lib:/var/lib" --bind-ro "$cache/payload:/opt/lab" "${boot[@]}"
  ) </dev/null >"$dir/log" 2>&1 &
}

await() {
  # shellcheck disable=SC2016
  nsenter "--net=/run/netns/$name" timeout 300 bash -c \
    'until (exec 3<>"/dev/tcp/$0/22" && read -r -u 3 _) 2>/dev/null; do sleep 0.1; done' "$(address "$1")" && return
  echo "lab: h$1 did not boot:" >&2
  cat "$state/h$1/log" >&2
  return 1
}

up() {
  local i
  down
  mkdir -p "$state/home/.ssh"
  sed "/^root:/s|:/root:|:$state/home:|" /etc/passwd >"$state/passwd"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$state/key"
  ip netns add "$name"
  ip -n "$name" -batch - <<BATCH
link set lo up
link add br0 up type bridge
address add 10.77.0.1/16 dev br0
route add 10.96.0.0/12 dev br0
BATCH
  for i in $(seq "$1"); do
    create "$i"
    echo "$(address "$i") $(cat "$state/hostkey$i.pub")" >>"$state/home/.ssh/known_hosts"
  done
  for i in $(seq "$1"); do await "$i"; done
}

# ssh finds its home in /etc/passwd and not in $HOME, so the command is shown a copy of that too.
# The lab's file `names`, if there is one, stands for /etc/hosts.
run() {
  export HOME=$state/home PATH=$cache/payload/tools:$PATH
  unset XDG_CACHE_HOME XDG_STATE_HOME
  # shellcheck disable=SC2016
  exec nsenter "--net=/run/netns/$name" unshare --mount sh -ec \
    'mount --bind "$0/passwd" /etc/passwd; [ ! -e "$0/names" ] || mount --bind "$0/names" /etc/hosts; exec "$@"' "$state" "$@"
}

on() {
  if is_vm "$1"; then run ssh -i "$state/key" "root@$(address "$1")" "$(printf '%q ' "${@:2}")"; fi
  # A shutdown stops every process, and nsenter would then stop itself for good. So timeout, with no limit, forks.
  exec nsenter -a --no-fork -t "$(init_pid "$1")" timeout --foreground 0 \
    env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "${@:2}"
}

# The operator's side reaches Services as a node would. It borrows a Node's name, and leaves the
# kernel's settings alone.
proxy() {
  run "$cache/payload/kube/default/bin/kube-proxy" --kubeconfig "$state/kubeconfig" --hostname-override "h$1" \
    --proxy-mode nftables --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

# Ending a host's PID 1 ends everything on it.
halt() {
  local init
  [[ -n $(keeper_pid "$1") ]] || return 0
  if is_vm "$1"; then init=$(keeper_pid "$1"); else init=$(init_pid "$1"); fi
  if [[ -n $init ]]; then kill -KILL "$init" 2>/dev/null || true; fi
}

cut_power() {
  for _ in {1..300}; do
    [[ -n $(keeper_pid "$1") ]] || break
    halt "$1"
    sleep 0.1
  done
}

discard() {
  local dir=$state/h$1 group
  cut_power "$1"
  unplug "$1"
  if mountpoint -q "$dir/root"; then umount "$dir/root"; fi
  if [[ -e $dir/cgroups ]]; then
    while read -r group; do find "$group" -depth -type d -delete 2>/dev/null || true; done <"$dir/cgroups"
  fi
  rm -rf --one-file-system "$dir"
}

down() {
  local dir hosts=()
  for dir in "$state"/h[0-9]*; do
    if [[ -d $dir ]]; then hosts+=("${dir##*/h}"); fi
  done
  for dir in "${hosts[@]}"; do halt "$dir"; done
  for dir in "${hosts[@]}"; do discard "$dir"; done
  ip netns del "$name" 2>/dev/null || true
  rm -rf --one-file-system "$state"
}
