# What the lab keeps between runs: host images, and the payload that every host sees at /opt/lab.
# shellcheck shell=bash disable=SC2154 # `lab` sets the variables

kube_versions=(1.33.4 1.34.3)
kube_programs=(kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl)
payload=$cache/payload

# install_tools PROGRAM:PACKAGE...
install_tools() {
  local pair missing=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || missing+=(debian-archive-keyring)
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "lab: install these first: ${missing[*]}" >&2
    return 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
} >&2

debian_mirror() {
  command -v apt-get >/dev/null || return 0
  # shellcheck disable=SC2016 # apt's own placeholder
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sort -u | sed -n 1p
}

# bootstrap VARIANT PACKAGES SUITE ROOT
bootstrap() {
  local mirror
  mirror=$(debian_mirror)
  [[ -z $mirror ]] && command -v apt-get >/dev/null && apt-get update -qq && mirror=$(debian_mirror)
  rm -rf --one-file-system "$4"
  mmdebstrap --quiet --variant="$1" --include="$2" "$3" "$4" ${mirror:+"$mirror"}
} >&2

build_image() {
  local root=$cache/$1 packages
  [[ -e $root/.complete ]] && return
  echo "lab: building the $1 image" >&2
  packages=systemd,systemd-sysv,dbus,openssh-server,sudo,opendoas,fish,tcsh,procps,kmod,mount,curl,openssl
  packages+=,iproute2,iptables,busybox-static,runc
  # Debian 12's etcd and containerd are too old for k0s, so its hosts borrow those of Debian 13.
  [[ $1 == trixie ]] && packages+=,containerd,containernetworking-plugins,etcd-server,etcd-client
  bootstrap minbase "$packages" "$1" "$root"
  install -m 755 "$here/image/host-setup" "$root/usr/libexec/"
  install -m 644 "$here/image/host-setup.service" "$root/etc/systemd/system/"
  # shellcheck disable=SC2016 # the shell in the image expands this
  chroot "$root" sh -ec '
    systemctl -q enable host-setup
    for unit in etcd containerd ssh.socket; do systemctl -q disable $unit 2>/dev/null || true; done
    systemctl -q mask console-getty.service apt-daily.timer apt-daily-upgrade.timer fstrim.timer
    useradd --create-home --shell /bin/bash --password "*" ops
    echo "ops ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/ops
    rm -rf /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /usr/local/sbin /opt/cni
    ln -s /opt/lab/bin /usr/local/sbin
    mkdir -p /opt/cni /opt/lab /etc/cni/net.d
    ln -s /opt/lab/cni /opt/cni/bin
    : >/etc/machine-id
    : >/etc/resolv.conf'
  touch "$root/.complete"
}

fetch_kubernetes() {
  local dir=$payload/kube/$1 program
  [[ -e $dir/.complete ]] && return
  echo "lab: fetching Kubernetes $1" >&2
  rm -rf "$dir"
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$dir" -c conda-forge \
      "kubernetes-server=$1" "kubernetes-node=$1" "kubernetes-client=$1" >&2
  else
    mkdir -p "$dir/bin"
    for program in "${kube_programs[@]}"; do
      curl -fsSL -o "$dir/bin/$program" "https://dl.k8s.io/release/v$1/bin/linux/$(architecture)/$program"
      chmod 755 "$dir/bin/$program"
    done
  fi
  touch "$dir/.complete"
}

architecture() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

# container_images BUNDLE ROOT NAME=CONFIG...: images that share one layer, and differ in what they run.
container_images() {
  local work layer image manifest=() configs=()
  work=$(mktemp -d)
  tar -C "$2" --xattrs -cf "$work/layer.tar" .
  layer=$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)
  for image in "${@:3}"; do
    configs+=("${#configs[@]}.json")
    cat >"$work/${configs[-1]}" <<JSON
{"architecture":"$(architecture)","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:$layer"]},"config":${image#*=}}
JSON
    manifest+=("{\"Config\":\"${configs[-1]}\",\"RepoTags\":[\"lab.invalid/${image%%=*}\"],\"Layers\":[\"layer.tar\"]}")
  done
  (IFS=, && echo "[${manifest[*]}]") >"$work/manifest.json"
  tar -C "$work" -cf "$1.new" manifest.json "${configs[@]}" layer.tar
  mv "$1.new" "$1"
  rm -r "$work"
}

# One image of busybox, which serves as the pause container and as the workload.
build_idle_image() {
  local root
  root=$(mktemp -d)
  chmod 755 "$root"
  install -D "$cache/trixie/usr/bin/busybox" "$root/bin/busybox"
  ln -s busybox "$root/bin/sh"
  ln -s busybox "$root/bin/sleep"
  container_images "$payload/idle.tar" "$root" \
    "idle:1={\"Cmd\":[\"/bin/sh\",\"-c\",\"trap 'exit 0' TERM; sleep 999999 & wait\"]}"
  rm -r "$root"
}

build_payload() {
  local version program debian=$cache/trixie
  for version in "${kube_versions[@]}"; do fetch_kubernetes "$version"; done
  [[ -e $payload/debian/.complete ]] && return
  mkdir -p "$payload"/{bin,debian,tools,cni,by-size,bundled}
  cp "$debian"/usr/bin/{etcdctl,etcdutl,containerd-shim-runc-v2,ctr} "$payload/bin/"
  cp "$debian"/usr/bin/{etcd,containerd} "$payload/debian/"
  cp "$debian"/usr/lib/cni/{ptp,host-local,loopback} "$payload/cni/"
  # k0s wants this program to exist, and never runs it.
  ln -sf containerd-shim-runc-v2 "$payload/bin/containerd-shim"
  install -m 755 "$here/image/kube-program" "$payload/bin/"
  for program in "${kube_programs[@]}" etcd containerd; do ln -sf kube-program "$payload/bin/$program"; done
  ln -sfn "${kube_versions[-1]}" "$payload/kube/default"
  ln -sf ../kube/default/bin/kubectl "$payload/tools/kubectl"
  build_idle_image
  touch "$payload/debian/.complete"
}

fetch_registry() {
  [[ -e $payload/tools/docker-registry ]] && return
  bootstrap extract docker-registry trixie "$cache/registry"
  mv "$cache/registry/usr/bin/docker-registry" "$payload/tools/"
  rm -rf --one-file-system "$cache/registry"
}

# Labs that start together share the cache, so one at a time fills it.
with_cache() {
  mkdir -p "$cache"
  (
    flock 9
    "$@"
  ) 9<"$cache"
}

# What a k0s that was built without its payload needs, and no package has, is looked for beside it.
add_parts() {
  local part
  for part in kine konnectivity-server; do
    if [[ -e $1/$part && ! -e $payload/bin/$part ]]; then install -m 755 "$1/$part" "$payload/bin/"; fi
  done
  for part in "$1"/kubernetes-*; do
    if [[ -d $part ]]; then cp -ruLT "$part" "$payload/kube/${part##*-}"; fi
  done
  for part in "$1"/bundled-*; do
    if [[ -d $part ]]; then cp -ruLT "$part" "$payload/bundled/${part##*-}"; fi
  done
}

prepare() {
  install_tools mmdebstrap:mmdebstrap systemd-nspawn:systemd-container ip:iproute2 nft:nftables \
    ssh:openssh-client curl:curl nsenter:util-linux script:bsdutils age:age
  build_image trixie
  build_image "$suite"
  build_payload
  fetch_registry
  if [[ ${K0S:-} == */* ]]; then add_parts "$(dirname "$K0S")"; fi
}

# The stand-in reads its version from the end of its own file. That line is padded to as many
# bytes as the minor version's number, since `kube-program` tells the versions apart by size.
stand_in() {
  local built=${STAND_IN:-$here/../../target/debug/examples/k0s-stand-in} path=$cache/stand-in/k0s-$1 minor=${1#v1.}
  if [[ ! $path -nt $built ]]; then
    mkdir -p "${path%/*}"
    { cat "$built" && printf "%${minor%%.*}s" $'\n'"$1"; } >"$path.new"
    chmod 755 "$path.new"
    mv "$path.new" "$path"
  fi
  echo "$path"
}

released_k0s() {
  local path=$cache/k0s/k0s-$1
  if [[ ! -e $path ]]; then
    mkdir -p "${path%/*}"
    curl -fsSL -o "$path.new" "https://github.com/k0sproject/k0s/releases/download/${1/+/%2B}/k0s-$1-$(architecture)"
    chmod 755 "$path.new"
    mv "$path.new" "$path"
  fi
  echo "$path"
}

# With K0S a path, other versions are looked for beside it, as k0s-<version>.
k0s_program() {
  local path version
  case ${K0S:-} in
    '') path=$(stand_in "${1:-v${kube_versions[-1]}+k0s.0}") ;;
    */*) path=$(readlink -f "$K0S") && [[ -n $1 && $("$path" version) != "$1" ]] && path=${path%/*}/k0s-$1 ;;
    *) path=$(released_k0s "${1:-$K0S}") ;;
  esac
  version=$("$path" version)
  version=${version#v}
  if [[ -d $payload/kube/${version%+*} ]]; then
    ln -sfn "../kube/${version%+*}" "$payload/by-size/$(stat -c %s "$path")"
  elif [[ $version < ${kube_versions[0]} ]]; then
    ln -sfn "../kube/${kube_versions[0]}" "$payload/by-size/$(stat -c %s "$path")"
  fi
  if [[ -n ${K0S:-} ]]; then ln -sfn "../bundled/${version%+*}" "$payload/by-size/$(stat -c %s "$path")-bundled"; fi
  echo "$path"
}
