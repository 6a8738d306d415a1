// Package k3s knows the flags of K3s, which are also the keys of its config.yaml.
package k3s

import (
	"slices"
	"strings"
)

// K3s's flags, by kind. A newer K3s may have more.
const (
	switches = `debug alsologtostderr with-node-id protect-kernel-defaults selinux docker rootless prefer-bundled-bin enable-pprof
		disable-default-registry-endpoint nonroot-devices disable-apiserver-lb tls-san-security flannel-ipv6-masq flannel-external-ip cluster-init cluster-reset
		etcd-expose-metrics etcd-disable-snapshots etcd-snapshot-compress etcd-s3 etcd-s3-skip-ssl-verify etcd-s3-insecure
		disable-scheduler disable-cloud-controller disable-kube-proxy disable-network-policy disable-helm-controller disable-apiserver
		disable-controller-manager disable-etcd disable-agent embedded-registry supervisor-metrics secrets-encryption no-flannel`
	lists = `tls-san cluster-cidr service-cidr cluster-dns disable no-deploy node-label node-taint node-ip node-external-ip
		node-internal-dns node-external-dns airgap-extra-registry kubelet-arg kube-proxy-arg kube-apiserver-arg etcd-arg kube-scheduler-arg
		kube-controller-manager-arg kube-controller-arg kube-cloud-controller-manager-arg kube-cloud-controller-arg helm-controller-arg`
	values = `config v vmodule log bind-address https-listen-port advertise-address advertise-port data-dir service-node-port-range
		cluster-domain flannel-backend egress-selector-mode servicelb-namespace write-kubeconfig write-kubeconfig-mode write-kubeconfig-group
		helm-job-image token token-file agent-token agent-token-file server cluster-secret cluster-reset-restore-path
		datastore-endpoint datastore-cafile datastore-certfile datastore-keyfile etcd-snapshot-name etcd-snapshot-schedule-cron
		etcd-snapshot-retention etcd-snapshot-dir etcd-s3-endpoint etcd-s3-endpoint-ca etcd-s3-access-key etcd-s3-secret-key etcd-s3-bucket
		etcd-s3-region etcd-s3-folder etcd-s3-timeout default-local-storage-path node-name image-credential-provider-bin-dir
		image-credential-provider-config container-runtime-endpoint default-runtime image-service-endpoint pause-image snapshotter
		private-registry system-default-registry resolv-conf flannel-iface flannel-conf flannel-cni-conf vpn-auth vpn-auth-file lb-server-port`
	// agentFlags are those of the lists above that k3s agent has. See https://docs.k3s.io/cli/agent.
	agentFlags = `config debug v vmodule log alsologtostderr token token-file cluster-secret server data-dir
		node-name with-node-id node-label node-taint node-ip node-external-ip node-internal-dns node-external-dns
		image-credential-provider-bin-dir image-credential-provider-config selinux protect-kernel-defaults
		container-runtime-endpoint default-runtime image-service-endpoint pause-image snapshotter private-registry
		disable-default-registry-endpoint nonroot-devices airgap-extra-registry bind-address resolv-conf
		flannel-iface flannel-conf flannel-cni-conf no-flannel kubelet-arg kube-proxy-arg vpn-auth vpn-auth-file
		lb-server-port disable-apiserver-lb enable-pprof rootless prefer-bundled-bin docker`
)

// IsSwitch reports whether a flag takes no value.
func IsSwitch(name string) bool { return among(switches, name) }

// IsList reports whether a flag may be repeated.
func IsList(name string) bool { return among(lists, name) }

// TakesValue reports whether a flag needs a value.
func TakesValue(name string) bool { return IsList(name) || among(values, name) }

// IsFlag reports whether K3s has a flag.
func IsFlag(name string) bool { return IsSwitch(name) || TakesValue(name) }

// IsServerFlag reports whether only k3s server has a flag. A server skips a key of config.yaml that it
// does not know, but an agent exits: see https://github.com/k3s-io/k3s/issues/6565.
func IsServerFlag(name string) bool { return IsFlag(name) && !among(agentFlags, name) }

func among(list, name string) bool { return slices.Contains(strings.Fields(list), name) }
