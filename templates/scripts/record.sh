# Adds lines to one run's file in the history. Only the first lines make the file, so a host that has
# been reset since stays clean.
. ./common.sh

if [ "$opens" = true ]; then mkdir -p $state/history; elif [ ! -e "$state/history/$name" ]; then exit 0; fi
cd $state/history
# A write that was cut short has left half a line.
printf '\n%s\n' "$lines" >>"$name"
[ "$opens" = true ] || exit 0

# The newest files of this kind stay, up to the limit. Each counts for at least a block of the disk.
total=0
stat -c '%n %s' -- *."${name#*.}" | sort -r | while read -r file size; do
  total=$((total + (size > 4096 ? size : 4096)))
  [ $total -le "$limit" ] || [ "$file" = "$name" ] || rm -f -- "$file"
done
