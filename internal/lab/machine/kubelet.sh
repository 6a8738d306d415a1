#!/usr/bin/env bash
# The kubelet's unit: what the kubelet package's 10-kubeadm.conf does, plus the lab's drop-in.
[[ -f /var/lib/kubelet/config.yaml ]] || exit 1
for file in /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet; do
	# shellcheck source=/dev/null
	[[ ! -f $file ]] || source "$file"
done
read -ra flags <<<"${KUBELET_KUBEADM_ARGS:-} ${KUBELET_EXTRA_ARGS:-}"
exec kubelet --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf \
	--config /var/lib/kubelet/config.yaml --config-dir /etc/lab/kubelet.conf.d "${flags[@]}"
