# A virtual machine as a host: its own kernel, cgroup v2, and a disk that a power cut can catch unwritten.
# shellcheck shell=bash disable=SC2154 # `lab` sets the variables

is_vm() { [[ -e $state/h$1/root.img ]]; }

# It only loads the disk's driver. QEMU's NVMe needs none, and times out while ext4 replays its journal.
build_initrd() {
  local work busybox=$cache/$suite/usr/bin/busybox
  work=$(mktemp -d)
  install -D "$busybox" "$work/bin/busybox"
  mkdir "$work"/{dev,root}
  (cd "$1" && cp -r --parents lib/modules/*/{modules.dep,kernel/drivers/virtio,kernel/drivers/block/virtio_blk.ko} "$work")
  cat >"$work/init" <<'INIT'
#!/bin/busybox sh
busybox modprobe -a virtio_pci virtio_blk
busybox mount -t devtmpfs dev /dev
busybox mount -t ext4 /dev/vda /root
exec busybox switch_root /root /sbin/init
INIT
  chmod 755 "$work/init"
  (cd "$work" && find . | "$busybox" cpio -o -H newc) >"$1/initrd" 2>/dev/null
  rm -r "$work"
}

prepare_vm() {
  local root=$cache/kernel
  install_tools qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs depmod:kmod
  [[ -e $root/.complete ]] && return
  bootstrap extract linux-image-cloud-amd64 bookworm "$root"
  depmod --basedir "$root" "$(ls "$root/lib/modules")"
  build_initrd "$root"
  touch "$root/.complete"
}

# The disk of a container, with the kernel's modules and a copy of the payload.
create_vm() {
  local dir=$state/h$1 root=$state/h$1/root
  make_disk "$1"
  cp -a "$cache/kernel/lib/modules" "$root/usr/lib/"
  tar -C "$payload" -c --exclude=balancers --exclude='*.tar' --exclude='kube-[acs]*r' --exclude='kubeadm' . | tar -C "$root/opt/lab" -x
  cat >"$root/usr/libexec/host-setup" <<SETUP
#!/bin/sh -e
modprobe virtio_net
ip address add $(address "$1")/16 dev eth0
ip link set eth0 up
ip route add default via 10.77.0.1
SETUP
  systemd-machine-id-setup --root "$root" 2>/dev/null
  # With no udev, it would wait for its device.
  ln -s /dev/null "$root/etc/systemd/system/serial-getty@ttyS0.service"
  mke2fs -q -t ext4 -d "$root" "$dir/root.img" 12G >/dev/null
  umount "$root"
  ip -n "$name" tuntap add "h$1" mode tap
  ip -n "$name" link set "h$1" master br0 up
  boot_vm "$1"
}

boot_vm() {
  local dir=$state/h$1 accelerator=tcg
  if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then accelerator=kvm; fi
  (
    echo "$BASHPID" >"$dir/keeper"
    exec nsenter "--net=/run/netns/$name" setsid qemu-system-x86_64 -accel $accelerator -cpu max -m 2048 -nographic \
      -kernel "$cache"/kernel/boot/vmlinuz-* -initrd "$cache/kernel/initrd" -append 'console=ttyS0 quiet mitigations=off' \
      -drive "file=$dir/root.img,format=raw,if=virtio" \
      -netdev "tap,id=net,ifname=h$1,script=no,downscript=no" -device "virtio-net-pci,netdev=net,mac=$(mac "$1")"
  ) </dev/null >>"$dir/log" 2>&1 &
}
