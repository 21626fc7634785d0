# Prints `yes` if the host needs a reboot, `no` if it does not, and `unknown` if nothing can tell.
# It follows common.sh, by itself or as a part of observe.sh.

answer() {
  echo "$1"
  exit
}

# Status 1 is its word for yes, and also Python's for a crash.
ask_needs_restarting() {
  status=0
  said=$("$@" -r 2>&1 </dev/null) || status=$?
  case $status$said in
    0*) answer no ;;
    1*Traceback* | 1*Error:* | 1*"No such command"* | 12[67]* | [!1]*) return ;;
    *) answer yes ;;
  esac
}

[ ! -e /run/reboot-required ] || answer yes
if command -v needs-restarting >/dev/null; then
  ask_needs_restarting needs-restarting
  fail "needs-restarting: $said"
fi
# It is a plugin of dnf's, which may be missing.
if command -v dnf >/dev/null; then ask_needs_restarting dnf needs-restarting; fi

first_line /proc/sys/kernel/osrelease
running=$line
kernels=
for image in /boot/vmlinu[xz]-[0-9]* /usr/lib/modules/*/vmlinuz; do
  [ -e "$image" ] || continue
  version=${image%/vmlinuz}
  version=${version##*/}
  version=${version#vmlinu?-}
  case $version in *rescue*) continue ;; esac
  kernels="$kernels $version"
  # One that was there at the boot and does not run has been passed over on purpose.
  [ "$(stat -L -c %Z "$image")" -gt "$(sed -n 's/^btime //p' /proc/stat)" ] || continue
  if [ "$version" != "$running" ]; then
    [ "$(printf '%s\n' "$version" "$running" | sort -V | tail -n 1)" = "$running" ] || answer yes
  elif [ -s "$image" ] && ! grep -qF "$(uname -v)" "$image"; then
    # A new build under the same name.
    answer yes
  fi
done
case "$kernels " in *" $running "*) answer no ;; esac
# A container runs its machine's kernel. systemd writes this file in one.
[ ! -e /run/systemd/container ] || answer no
answer unknown
