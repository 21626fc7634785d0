# k0s's system images, made from packaged programs, and the programs for load balancing.
# kube-router and konnectivity-agent are in no package, and are looked for beside K0S.
# shellcheck shell=bash disable=SC2154 # `lab` sets the variables

# What kube-proxy and kube-router call.
network_tools() {
  local root=$cache/network-tools name
  [[ -e $root/.complete ]] && return
  bootstrap extract base-files,netbase,iptables,ipset,conntrack,iproute2,busybox-static trixie "$root"
  rm -r "${root:?}"/{usr/share,var/lib/apt,var/cache}
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$root/usr/sbin/$name"; done
  for name in sh cp mv rm true; do ln -sf busybox "$root/usr/bin/$name"; done
  touch "$root/.complete"
}

load_balancers() {
  local root=$payload/balancers name
  [[ -e $root/.complete ]] && return
  bootstrap extract keepalived,haproxy trixie "$root"
  for name in keepalived haproxy; do
    # k0s ends a process that an earlier k0s has left only if it has the name that it was started by.
    # shellcheck disable=SC2016
    printf '#!/bin/bash\nLD_LIBRARY_PATH=%s exec -a "$0" %s "$@"\n' \
      "/opt/lab/balancers/usr/lib/$(uname -m)-linux-gnu" "/opt/lab/balancers/usr/sbin/$name" >"$payload/bin/$name"
    chmod 755 "$payload/bin/$name"
  done
  touch "$root/.complete"
}

# The images that are the same for every version.
common_images() {
  local parts work
  [[ -e $payload/system.tar ]] && return
  parts=$(dirname "$K0S")
  work=$(mktemp -d)
  micromamba create -q -y -p "$work/conda" -c conda-forge coredns traefik >&2
  cp -a "$cache/network-tools" "$work/root"
  install -D -t "$work/root/usr/local/bin" "$work"/conda/bin/{coredns,traefik} "$parts/kube-router"
  setcap cap_net_bind_service=+ep "$work/root/usr/local/bin/coredns"
  install "$parts/konnectivity-agent" "$work/root/proxy-agent"
  # The hosts have their CNI plugins already, so that image has nothing to install.
  cp "$cache"/trixie/usr/lib/cni/{bridge,portmap} "$payload/cni/"
  container_images "$payload/system.tar" "$work/root" \
    'coredns:1={"Entrypoint":["/usr/local/bin/coredns"],"User":"65532"}' \
    kube-router:{1,2,3}'={"Entrypoint":["/usr/local/bin/kube-router"]}' \
    'traefik:1={"Entrypoint":["/usr/local/bin/traefik"],"User":"65532"}' \
    'cni-node:1={"Entrypoint":["/bin/true"]}' \
    'konnectivity-agent:1={"Entrypoint":["/proxy-agent"],"User":"1000"}'
  rm -r "$work"
}

system_images() {
  install_tools setcap:libcap2-bin
  network_tools
  load_balancers
  common_images
}

# kube-proxy has the name that this k0s gives it under the `repository` lab.invalid.
kube_proxy_image() {
  local k0s version image bundle work
  network_tools
  k0s=$(k0s_program "$1")
  version=$("$k0s" version)
  version=${version#v}
  bundle=$payload/kube-proxy-${version%+*}.tar
  if [[ ! -e $bundle ]]; then
    image=$("$k0s" airgap list-images --all | grep /k0sproject/kube-proxy: | sed -n 1p)
    work=$(mktemp -d)
    cp -a "$cache/network-tools" "$work/root"
    install -D -t "$work/root/usr/local/bin" "$payload/kube/${version%+*}/bin/kube-proxy"
    container_images "$bundle" "$work/root" "${image#*/}={}"
    rm -r "$work"
  fi
  echo "$bundle"
}
