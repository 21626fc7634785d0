# Runs the checks that k0s makes of its host at every start. It exits with 1 if one fails, and says which.
. ./common.sh

"$k0s" sysinfo --controller="$controller" --worker="$worker" --data-dir "$data_dir" || [ $? = 1 ]
