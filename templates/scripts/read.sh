# Prints files. Writes nothing.
. ./common.sh

printf '%s\n' "$boundary"
for path; do
  section "text $path"
  cat "$path"
done
