# Prints the images that a k0s would have the nodes run with these $settings.
. ./common.sh

# k0s would read the k0s.yaml of the one that runs, so it does not get to see that.
# shellcheck disable=SC2016 # the inner shell expands this
printf %s "$settings" | unshare -m sh -ec '[ ! -d /run/k0s ] || mount -n -t tmpfs none /run/k0s
  exec "$0" airgap list-images --config -' "$k0s"
