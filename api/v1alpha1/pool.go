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
	// Addresses lists CIDRs, first-last ranges and single addresses, of either family.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=100
	Addresses []string `json:"addresses"`

	Placement `json:",inline"`

	// Manual keeps the addresses for Services that ask for this Pool or for one of its addresses.
	// +optional
	Manual bool `json:"manual,omitempty"`

	// Priority orders the Pools that match a Service, highest first.
	// +optional
	Priority int32 `json:"priority,omitempty"`

	// Namespaces opens the Pool to these namespaces. With neither this nor
	// namespaceSelectors, it is open to all.
	// +kubebuilder:validation:MaxItems=1024
	// +kubebuilder:validation:items:MaxLength=63
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`

	// NamespaceSelectors opens the Pool to namespaces that match any selector.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	NamespaceSelectors []metav1.LabelSelector `json:"namespaceSelectors,omitempty"`

	// ServiceSelectors limits the Pool to Services that match any selector.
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
	// Announce lists l2 (ARP and NDP) and bgp, or is [none] when something else routes the addresses.
	// +kubebuilder:default={l2}
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=3
	// +kubebuilder:validation:XValidation:rule="!self.exists(a, a == 'none') || size(self) == 1",message="none stands alone: write [none], or leave it out"
	// +listType=set
	// +optional
	Announce []Announcement `json:"announce,omitempty"`

	// NodeSelectors limits announcing to nodes that match any selector.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`

	// Interfaces names the links to announce on; a node uses one of those it has.
	// Without it, a node uses the link whose subnet holds the address.
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=15
	// +optional
	Interfaces []string `json:"interfaces,omitempty"`

	// FailoverTimeout is the least time a holder must be silent before its addresses move.
	// Without it, berth adapts to the link.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m))+$') && duration(self) >= duration('50ms') && duration(self) <= duration('1m')",message="write a duration from 50ms to 1m, such as 500ms or 2s"
	// +optional
	FailoverTimeout *metav1.Duration `json:"failoverTimeout,omitempty"`

	// BGPAdvertisements says how bgp announces. Without it, each address goes alone to every BGPRouter.
	// +kubebuilder:validation:MaxItems=8
	// +optional
	BGPAdvertisements []BGPAdvertisement `json:"bgpAdvertisements,omitempty"`
}

// PoolStatus is a Pool's use and health.
type PoolStatus struct {
	// Used counts the addresses that Services have.
	// +optional
	Used int64 `json:"used"`

	// Free counts the addresses left, in decimal: an IPv6 pool overflows an integer.
	// +optional
	Free string `json:"free,omitempty"`

	// Skipped lists addresses of the Pool that belong to something else.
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
