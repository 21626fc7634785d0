# Takes a backup, and streams it. One that `stays` waits for keep-backup.sh, or else for tidy.sh.
. ./common.sh
. ./archive.sh

find_binary
exclusive
work=$state/backup.new
rm -rf $work
mkdir $work
trap 'rm -rf $work' EXIT
take_backup $work/content $work/backup.tar.gz
rm -r $work/content
cat $work/backup.tar.gz
[ "$stays" != true ] || trap - EXIT
