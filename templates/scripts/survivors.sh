# Prints those of the arguments that exist. An argument that ends in a slash stands for
# the directories in it. Writes nothing.
. ./common.sh

for path in "$@"; do
  case $path in
    */) for inner in "$path"*; do [ ! -d "$inner" ] || printf '%s\n' "$inner"; done ;;
    *) ! exists "$path" || printf '%s\n' "$path" ;;
  esac
done
