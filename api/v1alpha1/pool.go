package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Announcement is a way of telling the network where an address is.
// +kubebuilder:validation:Enum=l2;bgp;none
// +kubebuilder:validation:MaxLength=8
type Announcement string

// The ways to announce an address.
const (
	AnnounceL2   Announcement = "l2"
	AnnounceBGP  Announcement = "bgp"
	AnnounceNone Announcement = "none"
)

// Pool is a set of addresses that berth may give to Services.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=berth
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Addresses,type=string,JSONPath=`.spec.addresses`
// +kubebuilder:printcolumn:name=Announce,type=string,JSONPath=`.spec.announce`
// +kubebuilder:printcolumn:name=Used,type=integer,JSONPath=`.status.used`
// +kubebuilder:printcolumn:name=Free,type=string,JSONPath=`.status.free`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Pool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec PoolSpec `json:"spec"`
	// +optional
	Status PoolStatus `json:"status,omitzero"`
}

// PoolSpec says which addresses a Pool has, who may use them and how they are announced.
type PoolSpec struct {
	// Addresses lists CIDRs, first-last ranges and single addresses, of either IP family.
	// A large range costs no more than a small one.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=100
	Addresses []string `json:"addresses"`

	Placement `json:",inline"`

	// Manual reserves the addresses for Services that ask for this Pool or for one of its addresses.
	// +optional
	Manual bool `json:"manual,omitempty"`

	// Priority orders the Pools that match a Service. The highest comes first, and the default is 0.
	// +optional
	Priority int32 `json:"priority,omitempty"`

	// Namespaces lists the namespaces that may use the Pool. If neither this nor
	// namespaceSelectors is set, all namespaces may.
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`

	// NamespaceSelectors also lets the namespaces that match any of these selectors use the Pool.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	NamespaceSelectors []metav1.LabelSelector `json:"namespaceSelectors,omitempty"`

	// ServiceSelectors limits the Pool to Services whose labels match any of these selectors.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	ServiceSelectors []metav1.LabelSelector `json:"serviceSelectors,omitempty"`

	// ShareAcrossNamespaces lets Services of different namespaces share an address.
	// +optional
	ShareAcrossNamespaces bool `json:"shareAcrossNamespaces,omitempty"`

	// SkipEdgeAddresses leaves out IPv4 addresses that end in .0 or .255, which some devices mishandle.
	// +optional
	SkipEdgeAddresses bool `json:"skipEdgeAddresses,omitempty"`
}

// Placement says how and where an address is announced. Each Address carries
// a copy of its Pool's, so that it outlives the Pool.
type Placement struct {
	// Announce says how the network learns of the addresses: l2 (ARP and NDP), bgp, or both.
	// Use [none] if something else routes the addresses to the nodes.
	// +kubebuilder:default={l2}
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=3
	// +kubebuilder:validation:XValidation:rule="!self.exists(a, a == 'none') || size(self) == 1",message="none stands alone: write [none], or leave it out"
	// +listType=set
	// +optional
	Announce []Announcement `json:"announce,omitempty"`

	// NodeSelectors limits announcing to nodes that match any of these selectors. By default all nodes announce.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`

	// Interfaces names the interfaces to announce on. Each node uses one of those that it has.
	// By default a node uses the interface whose subnet contains the address.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=15
	// +optional
	Interfaces []string `json:"interfaces,omitempty"`

	// FailoverTimeout raises the minimum time that a node may be silent before its addresses move,
	// from 50ms to 1m. By default berth adapts that time to the network.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m))+$') && duration(self) >= duration('50ms') && duration(self) <= duration('1m')",message="write a duration from 50ms to 1m, such as 500ms or 2s"
	// +optional
	FailoverTimeout *metav1.Duration `json:"failoverTimeout,omitempty"`

	// Steering is Auto or Off. With Auto, the default, the node that holds a layer-2 address passes each
	// connection to a node that has a pod, wherever test packets show that this works. Connections then
	// survive a move of the address. With Off, all traffic passes through kube-proxy on the holder.
	// YAML reads an unquoted Off as false, so false means Off too.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Enum=Auto;Off;false
	// +optional
	Steering Steering `json:"steering,omitempty"`

	// BGPAdvertisements chooses the routers, communities and prefix lengths for announce: [bgp].
	// By default each address is advertised as a host route to every BGPRouter.
	// +kubebuilder:validation:MaxItems=8
	// +optional
	BGPAdvertisements []BGPAdvertisement `json:"bgpAdvertisements,omitempty"`
}

// PoolStatus is a Pool's use and health.
type PoolStatus struct {
	// Used counts the addresses that Services have.
	// +optional
	Used int64 `json:"used"`

	// Free counts the free addresses. It is a decimal string, because an IPv6 pool overflows an integer.
	// +optional
	Free string `json:"free,omitempty"`

	// Skipped lists addresses of the Pool that berth does not allocate, because something else has them.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Skipped []SkippedAddress `json:"skipped,omitempty"`

	// Conditions holds the condition Ready.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// SkippedAddress is an address that berth will not hand out.
type SkippedAddress struct {
	// Address is the address that is skipped.
	Address string `json:"address"`
	// Owner names the node, gateway or machine that has the address.
	Owner string `json:"owner"`
}

// PoolList is a list of Pools.
// +kubebuilder:object:root=true
type PoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Pool `json:"items"`
}
