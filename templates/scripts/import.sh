# Loads an image bundle into the containerd that k0s runs. With $discard it then deletes the bundle.
#
# As k0s does, it unpacks nothing, and pins each image, or the kubelet might delete it before its
# first use. The second label has k0s unpin the image at its next start, unless one of its bundles has it.
. ./common.sh

find_binary
# The same request again, after the link dropped.
[ "$discard" = false ] || [ -e "$bundle" ] || exit 0
before=$("$binary" ctr images list --quiet)
"$binary" ctr images import --no-unpack --platform "linux/$architecture" "$bundle" >/dev/null
for image in $("$binary" ctr images list --quiet | grep -vxF -e "$before" | grep -v ^sha256:); do
  "$binary" ctr images label "$image" io.cri-containerd.pinned=pinned \
    'io.k0sproject.ocibundle-paths={"/muster":"2000-01-01T00:00:00Z"}' >/dev/null
done
[ "$discard" = false ] || rm "$bundle"
