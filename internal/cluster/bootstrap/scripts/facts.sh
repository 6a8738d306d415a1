#!/bin/sh
# Prints what berth needs to know about a host, as lines of KEY VALUE. It changes nothing.
set +e
exec 2>/dev/null
state=/var/lib/berth/cluster
say() { printf '%s %s\n' "$1" "$2"; }
has() { command -v "$1" >/dev/null; }

say hostname "$(uname -n)"
say arch "$(uname -m)"
say os "$(sed -n 's/^NAME=//p' /etc/os-release | tr -d '"')"
say os_version "$(sed -n 's/^VERSION_ID=//p' /etc/os-release | tr -d '"')"
say machine "$(cat /etc/machine-id)"
for name in sys_vendor product_name product_serial product_uuid bios_version; do
	say "$name" "$(cat "/sys/class/dmi/id/$name")"
done
say cpus "$(nproc)"
say memory "$(awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo)"
say swap "$(sed 1d /proc/swaps)"
say selinux "$(getenforce)"
say cgroups "$(cat /sys/fs/cgroup/cgroup.controllers || awk '$4 == 1 { printf "%s ", $1 }' /proc/cgroups)"
[ -d /sys/fs/cgroup/memory ] && [ ! -e /sys/fs/cgroup/cgroup.controllers ] && say has cgroup-v1
ip -o address show scope global | awk '{ print "address", $2, $4 }'
# berth vip's routes have the protocol 178.
{ ip -4 route show table local proto 178; ip -6 route show table local proto 178; } | awk '{ print "vip", $2 }'
{ ip -4 route show default; ip -6 route show default; } | sed -n 's/.* dev \([^ ]*\).*/route \1/p'
cat /proc/net/tcp /proc/net/tcp6 | awk '$4 == "0A" { sub(/.*:/, "", $2); print "listens", $2 }'

for name in systemctl ip bash timeout flock sha256sum tar iptables conntrack crictl containerd runc; do
	has $name && say has $name
done
[ -x /opt/cni/bin/portmap ] && say has cni-plugins
[ -e /usr/share/selinux/packages/k3s.pp ] && say has k3s-selinux
find /etc/cni/net.d -name '*.conf*' | grep -q . && say has cni-config
for unit in k3s k3s-agent kubelet containerd berth-vip firewalld nm-cloud-setup.timer; do
	systemctl is-active --quiet $unit && say active $unit
done
systemctl is-enabled kubelet | grep -qE '^(en|dis)abled' && say has kubelet-unit
[ -e /etc/rancher/k3s/config.yaml ] && say has k3s-config
# Only Kubespray's etcd unit is part of a cluster.
member=/var/lib/etcd/member
if [ ! -e /etc/etcd.env ] || [ ! -d /etc/ssl/etcd/ssl ]; then
	{ systemctl is-active --quiet etcd || systemctl is-enabled etcd | grep -q ^enabled; } >/dev/null && member= && say has own-etcd
fi
grep -qs kubelet.env /etc/systemd/system/kubelet.service && say has kubespray-kubelet

[ -x /usr/local/bin/k3s ] && say k3s "$(/usr/local/bin/k3s --version | awk 'NR == 1 { print $3 }')"
say owner "$(cat $state/owner.json)"
say joined "$(cat $state/joined)"
[ -e $state/founder ] && say has founder
if [ "$1" = kubeadm ]; then
	say kubeadm "$(kubeadm version -o short)"
	say kubelet "$(kubelet --version | awk '{ print $2 }')"
	config=$(containerd config dump)
	echo "$config" | grep -q 'SystemdCgroup = true' && say has systemd-cgroups
	echo "$config" | grep -q 'config_path = .*/etc/containerd/certs.d' && say has mirrors-dir
	echo "$config" | grep -E 'bin_dirs? =' | grep / | grep -qv /opt/cni/bin && say has other-cni-dir
	echo "$config" | grep -q 'disabled_plugins = .*cri' && say has cri-disabled
fi
for stamp in "$state"/*.sha256; do
	sha256sum -c "$stamp" >/dev/null && say stamp "$(sha256sum <"$stamp" | cut -c1-64)"
done
for socket in /run/k3s/containerd/containerd.sock /run/containerd/containerd.sock; do
	[ -S $socket ] || continue
	ctr=ctr
	[ $socket = /run/k3s/containerd/containerd.sock ] && ctr='k3s ctr'
	$ctr --connect-timeout 2s --address $socket --namespace k8s.io images list --quiet | sed -n 's|^localhost/berth:|image &|p'
	break
done
for ca in /var/lib/rancher/k3s/agent/server-ca.crt /etc/kubernetes/pki/ca.crt; do
	[ -s $ca ] && say ca "$(sha256sum <$ca | cut -c1-64)" && break
done

# A host that berth has not claimed may belong to a cluster, or hold the remains of one.
if [ ! -e $state/owner.json ]; then
	for path in /etc/systemd/system/k3s*.service /var/lib/rancher/k3s/server/db/etcd /var/lib/rancher/k3s/server/db/state.db \
		/var/lib/rancher/k3s/agent/kubelet.kubeconfig /etc/kubernetes/kubelet.conf /etc/kubernetes/admin.conf /etc/kubernetes/manifests/kube-*.yaml $member; do
		[ -e "$path" ] && say leftover "$path"
	done
	# A pod's logs are in NAMESPACE_NAME_UID.
	for path in /var/log/pods/*_*_*; do
		pod=${path##*/}
		[ -d "/var/lib/kubelet/pods/${pod##*_}" ] && say pod "${pod%_*}"
	done
	for path in /var/lib/rancher/k3s/storage/pvc-*; do
		[ -e "$path" ] && say volume "$path"
	done
	for path in /var/lib/rancher/rke2 /var/lib/k0s /var/snap/microk8s/current; do
		[ -e $path ] && say other $path
	done
	kubectl=kubectl
	has k3s && kubectl='k3s kubectl'
	for config in /etc/rancher/k3s/k3s.yaml /var/lib/rancher/k3s/agent/kubelet.kubeconfig /etc/kubernetes/admin.conf /etc/kubernetes/kubelet.conf; do
		[ -e $config ] || continue
		if has "${kubectl% *}"; then
			$kubectl --kubeconfig $config --request-timeout 10s get --raw /version >/dev/null
		else
			systemctl is-active --quiet kubelet
		fi && say has working-cluster && break
	done
fi
say time "$(date +%s)"
