# Takes a backup, and streams it. One that `stays` waits for keep-backup.sh, or else for tidy.sh.
. ./common.sh

find_binary
exclusive
work=$state/backup.new
rm -rf $work
mkdir $work
trap 'rm -rf $work' EXIT
"$binary" backup --data-dir "$data_dir" --save-path $work >&2 8<&-
cat $work/*.tar.gz
[ "$stays" != true ] || trap - EXIT
