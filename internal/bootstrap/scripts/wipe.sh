#!/bin/sh
# wipe.sh KEEP ADDRESS takes K3s or kubeadm off a host. With KEEP set, the datastore is moved there and not deleted.
# ADDRESS, if set, is the API address, which an earlier kube-vip may have left bound.
keep=$1 address=$2
set +e

for unit in berth-vip k3s k3s-agent k3s-node k3s-init kubelet; do
	systemctl stop $unit 2>/dev/null
	systemctl disable $unit 2>/dev/null
done

# K3s leaves its containers running when it stops.
descend() {
	grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3 | while read -r child; do descend "$child"; done
	kill -KILL "$1" 2>/dev/null
}
for process in /proc/[0-9]*; do
	case $(readlink "$process/exe" 2>/dev/null) in
	/var/lib/rancher/k3s/data/*) descend "${process#/proc/}" ;;
	esac
done

if [ -n "$keep" ]; then
	(umask 077 && mkdir -p "$keep") || exit 1
	for path in /var/lib/rancher/k3s/server /etc/rancher/k3s /etc/kubernetes /var/lib/etcd; do
		[ ! -e $path ] || cp -a $path "$keep/" || exit 1
	done
fi

if [ -e /etc/kubernetes/kubelet.conf ] || [ -e /etc/kubernetes/admin.conf ] || [ -e /var/lib/kubelet/config.yaml ]; then
	# Without its kubeconfig, kubeadm does not wait for a cluster that may be gone.
	rm -f /etc/kubernetes/admin.conf
	if ! timeout 90 kubeadm reset --force --skip-phases remove-etcd-member --cri-socket unix:///run/containerd/containerd.sock >/dev/null 2>&1; then
		for task in $(ctr --namespace k8s.io tasks list --quiet); do ctr --namespace k8s.io tasks delete --force "$task"; done
	fi
	[ ! -d /var/lib/etcd ] || find /var/lib/etcd -mindepth 1 -delete
	[ ! -d /etc/kubernetes ] || find /etc/kubernetes -mindepth 1 -delete
	mkdir -p /etc/kubernetes/manifests
fi
rm -rf /var/lib/etcd/member /etc/kubernetes/manifests/*.yaml

# Nothing is deleted through a live mount: it may be somebody's volume.
mounts() { awk '$2 ~ "^(/run/k3s|/var/lib/rancher/k3s/|/var/lib/kubelet/|/run/netns/cni-)" { print $2 }' /proc/self/mounts | sort -r; }
mounts | while read -r mount; do umount "$(printf '%b' "$mount")"; done
left=$(mounts)
if [ -n "$left" ]; then
	echo "these are still mounted; unmount them and run this again: $left" >&2
	exit 1
fi

for berth in /opt/berth/*/berth; do
	[ -x "$berth" ] || continue
	"$berth" agent --clean && "$berth" vip --clean || exit 1
	break
done
[ -z "$address" ] || ip -o address show to "$address" | while read -r _ link _ prefix _; do ip address delete "$prefix" dev "$link"; done
rm -f /run/netns/cni-*
for link in cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 kube-ipvs0 vxlan.calico cilium_host cilium_vxlan; do
	ip link delete $link 2>/dev/null
done
for tables in iptables ip6tables; do
	rules=$($tables-save 2>/dev/null) && echo "$rules" | grep -viE 'KUBE-|CNI-|flannel|cali[-:]' | $tables-restore
done
for family in ip ip6; do nft delete table $family kube-proxy 2>/dev/null; done

for link in kubectl crictl ctr; do
	[ "$(readlink /usr/local/bin/$link)" != k3s ] || rm -f /usr/local/bin/$link
done
for dir in /var/lib/rancher/k3s /var/lib/kubelet; do
	[ ! -d $dir ] || find $dir/ -xdev -mindepth 1 -delete || exit 1
done
rm -rf /etc/rancher/k3s /etc/rancher/node /run/k3s /run/flannel /var/lib/cni /var/lib/calico /opt/berth /usr/local/bin/k3s \
	/etc/systemd/system/k3s*.service /etc/systemd/system/k3s*.service.env /etc/systemd/system/k3s*.service.d \
	/etc/systemd/system/berth-vip.service /etc/systemd/system/containerd.service.d/berth.conf \
	/etc/sysctl.d/90-berth.conf /etc/modules-load.d/berth.conf \
	/etc/cni/net.d/*flannel* /etc/cni/net.d/*calico* /etc/cni/net.d/*cilium*
systemctl daemon-reload
# The claim goes last, so that a wipe that is cut short can be run again.
rm -rf /var/lib/berth/cluster
