package model

// ProxyMode is kube-proxy's mode, or the name of what replaces kube-proxy. It is empty if unknown.
type ProxyMode string

// The modes that berth treats in a way of their own.
const (
	ProxyIPVS       ProxyMode = "ipvs"
	ProxyKubeRouter ProxyMode = "kube-router"
	ProxyCilium     ProxyMode = "cilium"
	ProxyCalicoEBPF ProxyMode = "calico-ebpf"
)

// BindsAddresses reports whether every node puts each address in a Service's status on an interface of its own.
func (m ProxyMode) BindsAddresses() bool { return m == ProxyIPVS || m == ProxyKubeRouter }

// UsesEBPF reports whether Services' packets are forwarded before nftables sees them.
func (m ProxyMode) UsesEBPF() bool { return m == ProxyCilium || m == ProxyCalicoEBPF }

// The reasons of a node's delivery faults.
const (
	FaultForwardingOff      = "ForwardingOff"
	FaultFirewall           = "Firewall"
	FaultNoRouteToPod       = "NoRouteToPod"
	FaultNoReply            = "NoReply"
	FaultNetworkUnavailable = "NetworkUnavailable"
	FaultNoProxyRule        = "NoProxyRule"
	FaultStaleProxyRules    = "StaleProxyRules"
	FaultAPIUnreachable     = "APIUnreachable"
	FaultNodeDeleted        = "NodeDeleted"
)
