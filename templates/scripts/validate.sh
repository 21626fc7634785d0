# Asks the k0s that is going to run what it accepts. Arguments: extra ones for `config validate`.
. ./common.sh

printf '%s\n' "$boundary"
section version
"$k0s" version
section help
"$k0s" "$command" --help
[ -n "$candidate" ] || exit 0
if ! verdict=$("$k0s" config validate --config "$candidate" "$@" 2>&1); then
  section invalid
  printf '%s\n' "$verdict"
fi
