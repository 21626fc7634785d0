# Runs one of the operator's checks, as the cluster's administrator. Argument: the command.
. ./common.sh

find_binary
# k0s is kubectl when it is called by that name.
mkdir -p /run/muster/bin
[ "$(readlink /run/muster/bin/kubectl)" = "$binary" ] || ln -sf "$binary" /run/muster/bin/kubectl
export PATH="/run/muster/bin:$PATH" KUBECONFIG="$data_dir/pki/admin.conf" MUSTER_NODE="$node"
trap - HUP PIPE
# Many tools explain a failure on standard output.
exec timeout -s KILL "$seconds" sh -c "$1" >&2
