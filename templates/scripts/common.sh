# Goes before every script. POSIX sh, with only tools that busybox also has.
set -eu
umask 077
# A script that has begun runs to its end, whether or not anyone is still listening.
trap '' HUP PIPE
export LC_ALL=C TZ=UTC0 PATH="$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
state=/var/lib/muster
transaction=$state/turn
units=/etc/systemd/system
fence=$units/k0scontroller.service.d/muster-fence.conf
nl='
'

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}

# The shell's own printf calls every failed write an I/O error, so the disks that are full are named.
printf() {
  # shellcheck disable=SC2059 # the caller gives the format
  command printf "$@" && return
  { df -Pl && df -Pil; } 2>/dev/null | awk '$2 > 0 && $4 == 0 && $6 !~ /^.snap/ { print "no space left on " $6 }' | sort -u >&2
  return 1
}

exists() { [ -e "$1" ] || [ -L "$1" ]; }

section() { printf '\n%s %s\n' "$boundary" "$1"; }

# Sets $line to the first line of a file, or to nothing.
first_line() {
  line=
  { IFS= read -r line <"$1"; } 2>/dev/null || :
}

# Sets $binary to the distribution's usual place, where the file names none, and $ID to the distribution.
# The bare name `k0s` stands for that place too, or else for the k0s on PATH.
find_binary() {
  ID=
  # shellcheck disable=SC1091
  [ ! -r /etc/os-release ] || . /etc/os-release
  if [ "$ID" = flatcar ]; then usual=/opt/bin/k0s; else usual=/usr/local/bin/k0s; fi
  if [ "$binary" = k0s ]; then
    binary=
    [ -e $usual ] || binary=$(command -v k0s) || :
  fi
  : "${binary:=$usual}"
}

# Lets one script at a time change this host, the rollback timer's included.
exclusive() {
  [ -d $state ] || mkdir -p $state
  exec 8<$state
  flock 8
}

# Sets $instance, which no other process ever has, and $started, in clock ticks since boot.
identify() {
  first_line "/proc/$1/stat"
  # The 20th field after the program's name.
  started=${line##*) }
  for field in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19; do started=${started#* }; done
  started=${started%% *}
  first_line /proc/sys/kernel/random/boot_id
  instance=${started:+$line:$1:$started}
}

# Prints each program that the k0s with the PID $pid supervises: its PID file, its start and its state.
list_components() {
  for file in /run/k0s/*.pid; do
    first_line "$file"
    first_line "/proc/$line/stat"
    # shellcheck disable=SC2086 # split into fields
    set -- ${line##*) }
    if [ "${2:-}" = "$pid" ] && [ "$1" != Z ]; then printf '%s %s %s\n' "${file##*/}" "${20}" "$1"; fi
  done
}

main_pid() {
  pid=$(systemctl show -p MainPID "$service")
  pid=${pid#*=}
}

# Starts the rollback timer's count again, if there is one: muster is still here.
rearm() { [ ! -e $units/muster-undo.timer ] || systemctl restart muster-undo.timer; }

# Notes a hidden file for tidy.sh, before it is made.
leftover() { printf '%s\n' "$1" >>$state/staged; }

# Sets $holder to the run that has this host's lock, as `RUN DESCRIPTION`, or to nothing. The file begins
# with the PID of lock.sh, and outlives one that is killed.
read_lock() {
  first_line /run/muster/lock
  holder=
  [ ! -d "/proc/${line%% *}" ] || holder=${line#* }
}

# remove_timer NAME: stops one of muster's timers, and deletes its units.
remove_timer() {
  systemctl stop "$1.timer" 2>/dev/null || :
  rm -f "$units/timers.target.wants/$1.timer" "$units/$1.timer" "$units/$1.service"
}
