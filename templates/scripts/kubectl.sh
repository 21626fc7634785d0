# Runs k0s's kubectl as the cluster's administrator.
. ./common.sh

find_binary
KUBECONFIG=$data_dir/pki/admin.conf exec "$binary" kubectl "$@"
