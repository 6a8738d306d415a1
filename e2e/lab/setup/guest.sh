#!/usr/bin/env bash
# guest.sh DIR OWNER builds the guest's kernel, initrd and disk in DIR. It needs root and a mount namespace of its own.
set -euo pipefail
dir=$1
owner=$2
root=$dir/root
trap 'rm -rf --one-file-system "$root"; chown -R "$owner" "$dir"' EXIT

packages=(
	linux-image-amd64 systemd-sysv udev dbus kmod procps
	iproute2 nftables iptables ipset ipvsadm conntrack
	iputils-arping iputils-ping ndisc6 socat tcpdump
	network-manager firewalld ufw
)
options=(--variant=apt --include="${packages[*]}" --dpkgopt=force-unsafe-io)
for unused in /usr/share/{doc,locale,man} /lib/modules/'*'/kernel/{sound,drivers/{gpu,media,net/{ethernet,wireless}}}; do
	options+=(--dpkgopt="path-exclude=$unused/*")
done
# An initrd with only the disk's drivers is quicker to build and to boot.
# shellcheck disable=SC2016 # mmdebstrap gives the hook its $1
options+=(--essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" && cd "$1/etc/initramfs-tools" &&
	echo MODULES=list >conf.d/lab && printf "%s\n" virtio_pci virtio_blk ext4 crc32c_generic >modules')
mmdebstrap "${options[@]}" bookworm "$root"

echo n1 >"$root/etc/hostname"
printf '127.0.0.1 localhost n1\n::1 localhost\n' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
# All else comes from the running lab, so that a change to the lab needs no new disk.
cat >"$root/etc/systemd/system/lab.service" <<'END'
[Service]
ExecStartPre=/bin/mount --mkdir -t 9p -o ro,trans=virtio,version=9p2000.L lab /run/lab
ExecStart=/run/lab/guest.sh
StandardOutput=tty
TTYPath=/dev/console
TasksMax=infinity
[Install]
WantedBy=multi-user.target
END
chroot "$root" systemctl --quiet enable lab
# A test starts the network manager or firewall that it is about.
chroot "$root" systemctl --quiet disable NetworkManager NetworkManager-wait-online firewalld ufw ipvsadm
chroot "$root" systemctl --quiet mask timers.target getty.target e2scrub_reap.service

cp "$root"/boot/vmlinuz-* "$dir/kernel"
cp "$root"/boot/initrd.img-* "$dir/initrd"
mke2fs -q -t ext4 -d "$root" "$dir/disk" 2G
