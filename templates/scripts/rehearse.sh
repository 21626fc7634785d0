# Takes a snapshot of the live data, and runs scripts on a copy of it. Arguments: the scripts, in order.
. ./copy-outside.sh
. ./archive.sh

find_binary
open_scratch
# k0s takes from the archive's k0s.yaml where the data goes.
config=$work/k0s.yaml
printf %s "$storage" >"$config"
take_backup $work/content $work/archive.tar.gz
rm -r $work/content
printf '%s\n' "$boundary"
for copy; do isolated "$copy"; done
