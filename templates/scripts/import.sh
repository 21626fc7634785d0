# Loads an image bundle into the containerd that k0s runs. With $discard it then deletes the bundle.
. ./common.sh

find_binary
# The same request again, after the link dropped.
[ "$discard" = false ] || [ -e "$bundle" ] || exit 0
"$binary" ctr images import --platform "linux/$architecture" "$bundle" >/dev/null
[ "$discard" = false ] || rm "$bundle"
