# Prints all that a plan needs to know. Writes nothing. Arguments: the files to describe.
. ./common.sh

show() {
  [ -f "$2" ] || return 0
  section "$1"
  cat "$2" 2>/dev/null || :
}
say() {
  first_line "$2"
  printf '%s=%s\n' "$1" "$line"
}
printf '%s\n' "$boundary"

find_binary
# A host may have the other role's service.
for other in k0scontroller k0sworker; do
  if [ ! -e "$units/$service.service" ] && [ -e "$units/$other.service" ]; then service=$other; fi
done

section host
printf 'os=%s\nservice=%s\nbinary=%s\n' "$ID" "$service" "$binary"
say name /proc/sys/kernel/hostname
say machine-id /etc/machine-id
say boot /proc/sys/kernel/random/boot_id
say uptime /proc/uptime
if [ -r /proc/sys/kernel/arch ]; then say machine /proc/sys/kernel/arch; else echo "machine=$(uname -m)"; fi
date +now=%s
sed -n 's/^MemAvailable: */memory=/p' /proc/meminfo
[ -d /run/systemd/system ] || exit 0
echo systemd=yes
[ ! -e "$data_dir/etcd/member/snap/db" ] || echo "etcd=$(du -sk "$data_dir/etcd/member" 2>/dev/null)"
if [ -e "$data_dir/pki/ca.key" ]; then
  echo ca-key=yes
  echo "ca-written=$(stat -c %Y "$data_dir/pki/ca.crt" 2>/dev/null)"
fi
[ ! -e "$kubelet_dir/pki/kubelet-server-current.pem" ] || echo serving-certificate=yes
! command -v age >/dev/null || echo age=yes
[ ! -e "$units/multi-user.target.wants/$service.service" ] || echo enabled=yes
[ ! -e $units/muster-backup.timer ] || systemctl is-active --quiet muster-backup.timer || echo schedule=stopped
[ ! -s $state/staged ] || echo staged=yes
[ ! -s $state/tokens ] || echo tokens=yes
[ ! -e $units/muster-undo.timer ] || echo timer=yes
if [ -e $transaction/restarted ]; then
  echo restarted=yes
elif [ -e $transaction/id ] && [ ! -e $units/muster-undo.timer ]; then
  # A change with no timer has no way back once k0s has started on it, as it does after a power cut.
  main_pid
  identify "$pid"
  first_line $transaction/before
  [ -z "$line" ] || [ "$line" = "$instance" ] || echo restarted=yes
fi
[ ! -e $transaction/disarmed ] || echo disarmed=yes
[ ! -e $state/command ] || [ ! -e $state/command.log ] || flock -ns $state/command.log true || echo command=yes
[ ! -e $state/resetting ] || echo resetting=yes
for record in "$state"/owed.*; do [ ! -e "$record" ] || echo "${record##*/}=yes"; done
say turn $transaction/id
say restore $state/owed.restore
say noted /run/muster/revision
read_lock
[ -z "$holder" ] || printf 'lock=%s\n' "$holder"
if [ -e /run/lock/k0sctl ]; then
  say k0sctl /run/lock/k0sctl
  stat -c k0sctl-time=%Y /run/lock/k0sctl 2>/dev/null || :
fi

if [ "$asks_reboot" = true ]; then
  section reboot
  (
    . ./reboot-pending.sh
  ) 2>&1 || :
fi

section in-effect
for path in /etc/k0s/containerd.toml /etc/k0s/containerd.d/*.toml /etc/cni/net.d/* "$data_dir"/manifests/*/*.yaml "$units/$service.service.d"/*.conf; do
  [ ! -f "$path" ] || printf '%s\n' "$path"
done

section backups
for path in "$state"/*.tar.gz; do
  [ ! -e "$path" ] || stat -c '%Y %s %n' "$state"/*.tar.gz 2>/dev/null || :
  break
done

section bundles
for path in "$data_dir"/images/*; do
  [ ! -e "$path" ] || stat -L -c %s "$data_dir"/images/* 2>/dev/null || :
  break
done

properties=$(systemctl show -p MainPID,ActiveState,SubState,NeedDaemonReload,DropInPaths,EnvironmentFiles "$service")
section service
printf '%s\n' "$properties"
pid=0
set -f
IFS=$nl
for property in $properties; do
  value=${property#*=}
  case $property in
    MainPID=*) pid=$value ;;
    DropInPaths=*) drop_ins=$value ;;
    EnvironmentFiles=*) [ "${value% (*}" = "/etc/k0s/$service.env" ] || show "environment-file ${value% (*}" "${value% (*}" ;;
  esac
done
unset IFS
for path in ${drop_ins:-}; do
  [ "$path" = "$units/$service.service.d/env.conf" ] || show "drop-in $path" "$path"
done
section components
set +f
list_components
set -f

# The kubelet's certificate, which comes before its key.
if [ -f "$kubelet_dir/pki/kubelet-client-current.pem" ]; then
  section "text kubelet-certificate"
  while read -r row; do
    printf '%s\n' "$row"
    case $row in -----END*) break ;; esac
  done <"$kubelet_dir/pki/kubelet-client-current.pem"
fi

section addresses
ip -o address show scope global 2>/dev/null || :
# The kernel lists the default routes first, the best of them on top.
section default-interface
{ read -r _ && read -r interface _ _ _ _ _ _ mask _ && [ "$mask" = 00000000 ] && echo "$interface"; } 2>/dev/null </proc/net/route || :

texts="$units/$service.service$nl$units/$service.service.d/env.conf$nl/etc/k0s/$service.env$nl$state/state.json"
texts="$texts$nl$token$nl$data_dir/kubelet.conf$nl$state/keep$nl$state/maintained$nl/etc/k0s/containerd.toml"
if [ "$service" = k0scontroller ]; then
  texts="$texts$nl$config$nl$fence$nl/run/muster/backup-failure"
  texts="$texts$nl$state/take-backup$nl$units/muster-backup.service$nl$units/muster-backup.timer$nl$data_dir/muster-audit-policy.yaml"
  for name in ca.crt admin.conf admin.crt admin.key server.crt etcd/ca.crt etcd/peer.crt apiserver-etcd-client.crt \
    apiserver-etcd-client.key front-proxy-ca.crt muster-encryption.yaml muster-ca.json; do
    texts="$texts$nl$data_dir/pki/$name"
  done
fi
identify "$pid"
exe=/proc/$pid/exe
if [ -n "$instance" ]; then
  section process
  printf '%s %s\n' "$instance" "$started"
  for name in cmdline environ; do show "text /proc/$pid/$name" "/proc/$pid/$name"; done
fi
IFS=$nl
present=
for path in $texts; do [ ! -f "$path" ] || present=$present$path$nl; done
# One process prints them all. The sizes in the section `files` tell where each ends.
section joined-names
printf %s "$present"
section joined
# shellcheck disable=SC2086 # one path a line
[ -z "$present" ] || cat $present 2>/dev/null || :

# A file is hashed only if its digest is not on record for this inode, size and time.
describe() { stat -L -c '%i %s %y|%Y|%a|%U|%G|%u|%g|%n' "$@" 2>/dev/null; }
section files
exec 3>&1
unrecorded=
# There may be thousands of these, which the shell would take a second to look up.
[ $# = 0 ] || unrecorded=$(describe "$@" | awk -F '|' -v digests=$state/digests/ '{
  record = digests substr($0, 1, index($0, " ") - 1)
  if ((getline line <record) > 0 && index(line, $1 "|") == 1) {
    print substr(line, length($1) + 2) "|" $0 | "cat >&3"
  } else {
    print "||" $0 | "cat >&3"
    for (field = 1; field <= 7; field++) sub(/^[^|]*[|]/, "")
    print
  }
  close(record)
} END { close("cat >&3") }')
# shellcheck disable=SC2086 # one path a line
for row in $(describe $present "$binary" "$exe"); do
  identity=${row%%|*}
  path=${row#*|*|*|*|*|*|*|}
  first_line "$state/digests/${identity%% *}"
  if [ "$path" = "$exe" ] && [ "$identity" = "${on_disk:-}" ]; then
    memo="same|"
  elif [ "${line%%|*}" = "$identity" ]; then
    memo=${line#*|}
  elif [ "$path" = "$binary" ] || [ "$path" = "$exe" ]; then
    memo=$(sha256sum <"$path")
    memo="${memo%% *}|?$("$path" version 2>/dev/null || :)"
  else
    memo="|"
  fi
  [ "$path" != "$binary" ] || on_disk=$identity
  printf '%s|%s\n' "$memo" "$row"
done
section digests
if [ -n "$unrecorded" ]; then
  regular=$(for path in $unrecorded; do [ ! -f "$path" ] || printf '%s\n' "$path"; done)
  # shellcheck disable=SC2086
  [ -z "$regular" ] || sha256sum $regular
fi

section space
places='' directory=none
add_place() {
  place=${1%/*}
  while [ -n "$place" ] && [ ! -d "$place" ]; do place=${place%/*}; done
  case $nl$places in *"$nl${place:-/}$nl"*) ;; *) places=$places${place:-/}$nl ;; esac
}
for path in "$binary" "$config" "$state" "$data_dir/" "$data_dir/etcd/" "$data_dir/containerd/" "$kubelet_dir/" "$@"; do
  [ "${path%/*}" != "$directory" ] || continue
  directory=${path%/*}
  add_place "$path"
  # Files for the directories that k0s watches are staged one level up, if that is the same file system.
  case $directory in */images | */containerd.d) add_place "$directory" ;; esac
done
# shellcheck disable=SC2086
stat -f -c '%i|%S|%b|%f|%a|%c|%d|%n' $places 2>/dev/null || :
section end
