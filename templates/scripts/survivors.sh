# Prints what a reset would leave: those of the arguments that exist, and the backups. Writes nothing.
. ./common.sh

for path in "$@" "$state"/before-*.tar.gz; do
  if [ -e "$path" ] || [ -L "$path" ]; then printf '%s\n' "$path"; fi
done
