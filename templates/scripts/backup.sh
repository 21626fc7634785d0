# Takes a backup, and either streams it or keeps it on the host and prints its path.
. ./common.sh

find_binary
exclusive
work=$state/backup.new
rm -rf $work
mkdir $work
trap 'rm -rf $work' EXIT
"$binary" backup --data-dir "$data_dir" --save-path $work >&2 8<&-
set -- $work/*.tar.gz
if [ "$stream" = true ]; then
  cat "$1"
else
  mv -f "$1" $state/before-upgrade.tar.gz
  [ -z "$hop" ] || ln -f $state/before-upgrade.tar.gz "$state/before-$hop.tar.gz"
  echo "$state/before-${hop:-upgrade}.tar.gz"
fi
