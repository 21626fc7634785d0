# Prints what a reset would leave: those of the arguments that exist, and the backups. Writes nothing.
. ./common.sh

for path in "$@" "$state"/before-*.tar.gz; do
  if exists "$path"; then printf '%s\n' "$path"; fi
done
