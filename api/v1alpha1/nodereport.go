package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// NodeReport is the state of one node as its agent sees it. It has the node's name and is owned by the Node.
// Only that node's agent writes it, and only when something changes.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=berth
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.report.version`
// +kubebuilder:printcolumn:name=Forwarding,type=boolean,JSONPath=`.report.proxy.forwarding`
// +kubebuilder:printcolumn:name=Holds,type=string,JSONPath=`.report.held`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type NodeReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Report Report `json:"report,omitzero"`
}

// Report is the body of a NodeReport.
type Report struct {
	// Version is the agent's release.
	// +optional
	Version string `json:"version,omitempty"`

	// Vendor is the machine's DMI system vendor, by which berth recognizes a cloud.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Vendor string `json:"vendor,omitempty"`

	// Product is the machine's DMI product name.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Product string `json:"product,omitempty"`

	// Interfaces lists the network interfaces that could carry an address.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Interfaces []Interface `json:"links,omitempty"`

	// HostPorts lists the listeners that other machines can reach.
	// +kubebuilder:validation:MaxItems=4096
	// +optional
	HostPorts []HostPort `json:"hostPorts,omitempty"`

	// Proxy describes kube-proxy or its replacement on this node.
	// +optional
	Proxy Proxy `json:"proxy,omitzero"`

	// Held lists the addresses that this node answers for, singly or as first-last ranges.
	// +kubebuilder:validation:MaxItems=16384
	// +optional
	Held []string `json:"held,omitempty"`

	// Foreign lists allocated addresses for which another host answers ARP or NDP. A node whose agent
	// this node cannot hear counts as another host.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Foreign []ConflictingHost `json:"foreign,omitempty"`

	// Unanswered lists allocated addresses for which no host answers, and which this node cannot take.
	// It has the same form as held.
	// +kubebuilder:validation:MaxItems=16384
	// +optional
	Unanswered []string `json:"unanswered,omitempty"`

	// APIAddresses lists the addresses that berth vip serves on this node's network segments.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	APIAddresses []string `json:"apiAddresses,omitempty"`

	// HeldAPIAddresses lists the addresses that berth vip holds on this node.
	// +kubebuilder:validation:MaxItems=16
	// +optional
	HeldAPIAddresses []string `json:"heldAPIAddresses,omitempty"`

	// Sessions lists the node's BGP sessions.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Sessions []RouterSession `json:"sessions,omitempty"`

	// Advertised lists the addresses that this node advertises to any router.
	// It has the same form as held.
	// +kubebuilder:validation:MaxItems=16384
	// +optional
	Advertised []string `json:"advertised,omitempty"`

	// ForwardedPorts lists the Service ports that the agent passes on to node ports: those
	// of this node's addresses, and those of the API server's address.
	// +kubebuilder:validation:MaxItems=12288
	// +optional
	ForwardedPorts []ForwardedPort `json:"forwardedPorts,omitempty"`

	// ListsForwardedPorts is false for an agent built from d1ad2a4, which forwards ports without listing them.
	// +optional
	ListsForwardedPorts bool `json:"listsForwardedPorts,omitempty"`

	// DeliveryFaults lists the traffic that this node cannot deliver to a pod, by cause.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	DeliveryFaults []DeliveryFault `json:"deliveryFaults,omitempty"`

	// Steering has an entry for each interface and IP family on which the node has layer-2 addresses to steer.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Steering []SteeringReport `json:"steering,omitempty"`

	// UnreachableNodes lists the nodes whose pods this node avoids, because they have stopped answering.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	UnreachableNodes []string `json:"unreachableNodes,omitempty"`

	// Problems lists what is wrong on the node.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Problems []Problem `json:"problems,omitempty"`

	// Retired is true once the agent has cleaned the node, as the annotation berth.dev/retire asks.
	// +optional
	Retired bool `json:"retired,omitempty"`
}

// Interface is a network interface.
type Interface struct {
	// Name is the interface's name.
	Name string `json:"name"`
	// MAC is the hardware address. It is empty on an interface with no ARP, such as a tunnel.
	// +optional
	MAC string `json:"mac,omitempty"`
	// Up is true while the interface is up and has a carrier.
	// +optional
	Up bool `json:"up,omitempty"`
	// Wireless is true for Wi-Fi.
	// +optional
	Wireless bool `json:"wireless,omitempty"`

	// Addresses lists the node's own addresses, with their prefix lengths.
	// +optional
	Addresses []string `json:"addresses,omitempty"`

	// TemporaryAddresses lists the addresses that will not last: IPv6 privacy addresses and deprecated ones.
	// +optional
	TemporaryAddresses []string `json:"temporaryAddresses,omitempty"`
	// Subnets lists the prefixes that the node reaches on this interface with no router.
	// +optional
	Subnets []string `json:"subnets,omitempty"`

	// Gateways lists the routers that the node uses on this interface.
	// +optional
	Gateways []string `json:"gateways,omitempty"`

	// DefaultRoute is true if a default route leaves by this interface.
	// +optional
	DefaultRoute bool `json:"defaultRoute,omitempty"`

	// StrictReversePath is true if rp_filter is 1 on this interface.
	// +optional
	StrictReversePath bool `json:"strictReversePath,omitempty"`
}

// HostPort is a listener on the node.
type HostPort struct {
	// Protocol is the transport protocol.
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol string `json:"protocol"`
	// Port is the port that is listened on.
	Port int32 `json:"port"`
	// Address is the address that is listened on. It is empty for a listener on every address.
	// +optional
	Address string `json:"address,omitempty"`
	// Process names the listening process, if the agent can see it.
	// +optional
	Process string `json:"process,omitempty"`
}

// Proxy describes kube-proxy or its replacement.
type Proxy struct {
	// Mode is kube-proxy's mode (iptables, nftables or ipvs), or what replaces kube-proxy
	// (kube-router, cilium or calico-ebpf). It is empty if unknown.
	// +optional
	Mode string `json:"mode,omitempty"`
	// Forwarding is true while the node can pass traffic to Services.
	// +optional
	Forwarding bool `json:"forwarding"`
}

// ForwardedPort is a port that the agent passes on to a node port.
type ForwardedPort struct {
	// Address is the address in the Service's status.
	Address string `json:"address"`
	// Protocol is the transport protocol.
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol string `json:"protocol"`
	// Port is the Service's port.
	Port int32 `json:"port"`
}

// DeliveryFault is one cause for which a node cannot deliver some Services' traffic.
type DeliveryFault struct {
	// Reason is a stable name for the cause.
	// +kubebuilder:validation:MaxLength=64
	Reason string `json:"reason"`
	// Message gives the cause and the fix.
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message"`
	// Family is the IP family that is affected.
	// +kubebuilder:validation:Enum=IPv4;IPv6
	Family string `json:"family"`
	// Confirmed is true once the fault has lasted long enough for the other nodes to have
	// tested the same Services. The node then gives them up to any node that lists no fault for them.
	// +optional
	Confirmed bool `json:"confirmed,omitempty"`
	// Addresses lists the affected pool addresses, singly or as first-last ranges.
	// +kubebuilder:validation:MaxItems=16384
	// +optional
	Addresses []string `json:"addresses,omitempty"`
	// Services lists the affected Services on node addresses, as NAMESPACE/NAME.
	// +kubebuilder:validation:MaxItems=4096
	// +optional
	Services []string `json:"services,omitempty"`
}

// ConflictingHost is another host that answers ARP or NDP for an allocated address.
type ConflictingHost struct {
	// Address is the allocated address.
	Address string `json:"address"`
	// MAC is the other host's hardware address.
	MAC string `json:"mac"`
}

// Problem is something wrong on a node.
type Problem struct {
	// Reason is a stable name for the cause.
	// +kubebuilder:validation:MaxLength=64
	Reason string `json:"reason"`
	// Message gives the cause and the fix.
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message"`
	// Interface names an interface, if only the addresses on that interface are affected.
	// +optional
	Interface string `json:"link,omitempty"`
}

// NodeReportList is a list of NodeReports.
// +kubebuilder:object:root=true
type NodeReportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []NodeReport `json:"items"`
}
