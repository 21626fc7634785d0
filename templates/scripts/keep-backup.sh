# Puts the backup that has been checked in the place of the last one, and prints its path.
. ./common.sh
. ./archive.sh

exclusive
for archive in "$state"/backup.new/*.tar.gz; do
  [ -e "$archive" ] || continue
  mv -f "$archive" $state/before-upgrade.tar.gz
done
[ -z "$hop" ] || ln -f $state/before-upgrade.tar.gz "$state/before-$hop.tar.gz"
rm -rf $state/backup.new
expire_backups
echo "$state/before-${hop:-upgrade}.tar.gz"
