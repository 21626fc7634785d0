# Starts a control plane from the archive in the scratch directory, and reads all that it serves.
. ./copy-inside.sh

find_binary
isolate
restore_archive
if tar -xzf $work/archive.tar.gz -C "$data_dir" muster/files 2>/dev/null; then
  find "$data_dir/muster" -type d -exec chmod 755 {} +
fi
start_k0s --data-dir "$data_dir" --disable-components="$disabled"
read_kinds
