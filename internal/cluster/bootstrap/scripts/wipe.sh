#!/bin/sh
# wipe.sh KEEP ADDRESS takes K3s or kubeadm off a host. With KEEP set, the datastore and settings are copied there first.
# ADDRESS, if set, is the API address, which an earlier kube-vip may have left bound.
keep=$1 address=$2 k3s=/var/lib/rancher/k3s
set +e

units='berth-vip k3s k3s-agent k3s-node k3s-init kubelet'
# Kubespray runs etcd as a unit. Any other etcd that is one has nothing to do with the cluster.
[ -e /etc/etcd.env ] && [ -d /etc/ssl/etcd/ssl ] && units="$units etcd"
for unit in $units; do
	systemctl stop "$unit" 2>/dev/null
	systemctl disable "$unit" 2>/dev/null
done
member=/var/lib/etcd/member
{ systemctl is-active --quiet etcd || systemctl is-enabled etcd | grep -q ^enabled; } >/dev/null 2>&1 && member=

# Containers outlive K3s and the kubelet.
descend() {
	grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3 | while read -r child; do descend "$child"; done
	kill -KILL "$1" 2>/dev/null
}
programs=$(readlink -m $k3s/data)
for process in /proc/[0-9]*; do
	case $(readlink "$process/exe" 2>/dev/null) in
	"${programs:-$k3s/data}"/*) descend "${process#/proc/}" ;;
	esac
done
kubeadm=
if [ -e /etc/kubernetes/kubelet.conf ] || [ -e /etc/kubernetes/admin.conf ] || [ -e /var/lib/kubelet/config.yaml ]; then
	kubeadm=yes
	for task in $(ctr --connect-timeout 2s --namespace k8s.io tasks list --quiet 2>/dev/null); do
		ctr --namespace k8s.io tasks kill --all --signal KILL "$task" 2>/dev/null
	done
fi

if [ -n "$keep" ]; then
	(umask 077 && mkdir -p "$keep") || exit 1
	for path in $k3s/server /etc/rancher/k3s /etc/kubernetes $member; do
		[ ! -e "$path" ] || cp -aH "$path" "$keep/" || exit 1
	done
fi

# Nothing is deleted through a live mount: it may be somebody's volume.
below() {
	real=$(readlink -e "$1") || return 0
	awk -v dir="$real/" '{ gsub(/\\040/, " ", $2) } index($2, dir) == 1 { print $2 }' /proc/self/mounts | sort -r
}
unmount() {
	below "$1" | while read -r mount; do umount "$mount"; done
	left=$(below "$1")
	[ -z "$left" ] || { echo "these are still mounted; unmount them and run this again: $left" >&2; exit 1; }
}
for dir in /var/lib/kubelet /run/k3s $k3s/agent/containerd; do unmount "$dir"; done

if [ -n "$kubeadm" ]; then
	# Without its kubeconfig, kubeadm does not wait for a cluster that may be gone.
	rm -f /etc/kubernetes/admin.conf
	if ! timeout 90 kubeadm reset --force --skip-phases remove-etcd-member --cri-socket unix:///run/containerd/containerd.sock >/dev/null 2>&1; then
		for task in $(ctr --namespace k8s.io tasks list --quiet); do ctr --namespace k8s.io tasks delete --force "$task"; done
	fi
	[ ! -d /etc/kubernetes ] || find /etc/kubernetes -xdev -mindepth 1 -delete
	mkdir -p /etc/kubernetes/manifests
fi
rm -rf $member /etc/kubernetes/manifests/*.yaml

for berth in /opt/berth/*/berth; do
	[ -x "$berth" ] || continue
	"$berth" agent --clean && "$berth" vip --clean || exit 1
	break
done
[ -z "$address" ] || ip -o address show to "$address" | while read -r _ link _ prefix _; do ip address delete "$prefix" dev "$link"; done
for namespace in /run/netns/cni-*; do ip netns delete "${namespace##*/}" 2>/dev/null; done
for link in cni0 flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6 kube-ipvs0 vxlan.calico cilium_host cilium_vxlan cilium_wg0; do
	ip link delete $link 2>/dev/null
done
for tables in iptables ip6tables; do
	rules=$($tables-save 2>/dev/null) && echo "$rules" | grep -viE 'KUBE-|CNI-|flannel|cali[-:]|CILIUM' | $tables-restore
done
for family in ip ip6; do nft delete table $family kube-proxy 2>/dev/null; done

for link in kubectl crictl ctr; do
	[ "$(readlink /usr/local/bin/$link)" != k3s ] || rm -f /usr/local/bin/$link
done
[ ! -d /var/lib/kubelet ] || find /var/lib/kubelet/ -xdev -mindepth 1 -delete || exit 1
# A disk that is mounted within K3s's directory stays mounted, and one for volumes keeps them.
for dir in $k3s/server/db $k3s/server $k3s/agent $k3s/data; do
	[ ! -d "$dir" ] || find "$dir/" -xdev -mindepth 1 -delete 2>/dev/null
done
[ ! -d $k3s ] || [ -n "$(below $k3s)" ] || find $k3s/ -xdev -mindepth 1 -delete || exit 1
rm -rf /etc/rancher/k3s /etc/rancher/node /run/k3s /run/flannel /var/lib/cni /var/lib/calico /opt/berth /usr/local/bin/k3s \
	/etc/systemd/system/k3s*.service /etc/systemd/system/k3s*.service.env /etc/systemd/system/k3s*.service.d \
	/etc/systemd/system/berth-vip.service /etc/systemd/system/containerd.service.d/berth.conf \
	/etc/sysctl.d/90-berth.conf /etc/modules-load.d/berth.conf /etc/berth/bgp \
	/etc/cni/net.d/*flannel* /etc/cni/net.d/*calico* /etc/cni/net.d/*cilium*
systemctl daemon-reload
# The claim goes last, so that a wipe that is cut short can be run again.
rm -rf /var/lib/berth/cluster
