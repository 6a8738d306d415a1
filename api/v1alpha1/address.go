package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Address is the allocation of one pool address to one or more Services. The controller writes it, and the
// agents announce the address from it. Its name is the IP address, so the API server refuses a second
// allocation of the same address. Do not edit it.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=berth
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.spec.address`
// +kubebuilder:printcolumn:name=Pool,type=string,JSONPath=`.spec.pool`
// +kubebuilder:printcolumn:name=Namespace,type=string,JSONPath=`.spec.services[0].namespace`
// +kubebuilder:printcolumn:name=Service,type=string,JSONPath=`.spec.services[0].name`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Address struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec AddressSpec `json:"spec"`
}

// AddressSpec is all that an agent needs to hold an address.
type AddressSpec struct {
	// Address is the IPv4 or IPv6 address. It cannot change.
	// +kubebuilder:validation:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="an Address is named for its address, which cannot change"
	Address string `json:"address"`

	// Pool names the Pool that the address came from. That Pool may no longer exist.
	// +optional
	Pool string `json:"pool,omitempty"`

	Placement `json:",inline"`

	// Published is set before the address first reaches a Service's status. Until
	// then berth may still choose another address, if another host answers for this one.
	// +optional
	Published bool `json:"published,omitempty"`

	// APIServer is true for the API server's address. berth vip announces that address, and the agents do not.
	// +optional
	APIServer bool `json:"apiServer,omitempty"`

	// NeverOnExcludedNodes keeps the address off nodes with the label
	// node.kubernetes.io/exclude-from-external-load-balancers, even if no other node can serve it.
	// +optional
	NeverOnExcludedNodes bool `json:"neverOnExcludedNodes,omitempty"`

	// ShareKey is the value of berth.dev/share with which other Services may use this address too.
	// +optional
	ShareKey string `json:"shareKey,omitempty"`

	// Services lists the Services that use the address.
	// +kubebuilder:validation:MaxItems=1024
	// +optional
	Services []ServiceUse `json:"services,omitempty"`
}

// ServiceUse is one Service's use of an address.
type ServiceUse struct {
	// Namespace is the Service's namespace.
	Namespace string `json:"namespace"`
	// Name is the Service's name.
	Name string `json:"name"`
	// UID is the Service's UID.
	// +optional
	UID string `json:"uid,omitempty"`

	// Ports lists the Service's ports.
	// +optional
	Ports []ServicePort `json:"ports,omitempty"`

	// Local is true if the Service has externalTrafficPolicy: Local.
	// +optional
	Local bool `json:"local,omitempty"`

	// HealthCheckNodePort is the port on which kube-proxy reports whether the node has an endpoint.
	// +optional
	HealthCheckNodePort int32 `json:"healthCheckNodePort,omitempty"`

	// SessionAffinity is the Service's sessionAffinity. If it is empty, an older controller wrote the
	// object without the ports' names, and the agents do not steer the Service.
	// +kubebuilder:validation:Enum=None;ClientIP
	// +optional
	SessionAffinity string `json:"sessionAffinity,omitempty"`

	// SessionAffinityTimeoutSeconds is the Service's timeout for sessionAffinity: ClientIP.
	// +optional
	SessionAffinityTimeoutSeconds int32 `json:"sessionAffinityTimeoutSeconds,omitempty"`

	// SourceRanges lists the CIDRs of the clients that may connect. If it is empty, all may. Otherwise no
	// client may connect by an IP family that has no range in the list.
	// +optional
	SourceRanges []string `json:"sourceRanges,omitempty"`
}

// The values of ServiceUse.SessionAffinity.
const (
	SessionAffinityNone     = "None"
	SessionAffinityClientIP = "ClientIP"
)

// ServicePort is a port that a Service declares.
type ServicePort struct {
	// Name is the port's name, by which it is matched to a port of an EndpointSlice.
	// +optional
	Name string `json:"name,omitempty"`
	// Protocol is the transport protocol.
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol string `json:"protocol"`
	// Port is the port that clients connect to.
	Port int32 `json:"port"`
	// NodePort is the port's node port, if it has one.
	// +optional
	NodePort int32 `json:"nodePort,omitempty"`
}

// AddressList is a list of Addresses.
// +kubebuilder:object:root=true
type AddressList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Address `json:"items"`
}
