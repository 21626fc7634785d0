# Runs a command of the operator's, and prints all that came of it. Argument: the command.
section() { printf '\n%s %s\n' "$boundary" "$1"; }

printf '%s\n' "$boundary"
section name
read -r name </proc/sys/kernel/hostname
printf %s "$name"
section stdout
exec 3>&1
errors=$(
  export PATH="$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
  (eval "$exports" && exec /bin/sh -c "$1") </dev/null 2>&1 >&3 3>&-
  printf '/%s' $?
)
section stderr
printf %s "${errors%/*}"
section status
printf %s "${errors##*/}"
