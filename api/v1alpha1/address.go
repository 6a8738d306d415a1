package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Address records who has a pool address. The controller writes it and agents
// announce from it. It is named for the address, so creating it is the lock.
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
	// +kubebuilder:validation:MaxLength=45
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="an Address is named for its address, which cannot change"
	Address string `json:"address"`

	// Pool is where the address came from. It may no longer exist.
	// +optional
	Pool string `json:"pool,omitempty"`

	Placement `json:",inline"`

	// Published is set before the address first reaches a Service's status. Until
	// then berth may still swap it for another, if some machine answers for it.
	// +optional
	Published bool `json:"published,omitempty"`

	// APIServer marks the address that berth vip holds. Agents leave it alone.
	// +optional
	APIServer bool `json:"apiServer,omitempty"`

	// NeverOnExcludedNodes keeps the address off nodes with the exclusion label even if no other is left.
	// +optional
	NeverOnExcludedNodes bool `json:"neverOnExcludedNodes,omitempty"`

	// ShareKey is the key under which further Services may join.
	// +optional
	ShareKey string `json:"shareKey,omitempty"`

	// Services lists the users of the address.
	// +kubebuilder:validation:MaxItems=1024
	// +optional
	Services []ServiceUse `json:"services,omitempty"`
}

// ServiceUse is one Service's use of an address.
type ServiceUse struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// +optional
	UID string `json:"uid,omitempty"`

	// +optional
	Ports []ServicePort `json:"ports,omitempty"`

	// Local is true under externalTrafficPolicy Local.
	// +optional
	Local bool `json:"local,omitempty"`

	// HealthCheckNodePort is where kube-proxy says whether it has a local endpoint.
	// +optional
	HealthCheckNodePort int32 `json:"healthCheckNodePort,omitempty"`

	// SourceRanges lists the only clients that agents admit. A family with no
	// range in a list that is not empty admits nobody.
	// +optional
	SourceRanges []string `json:"sourceRanges,omitempty"`
}

// ServicePort is a port that a Service declares.
type ServicePort struct {
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP
	Protocol string `json:"protocol"`
	Port     int32  `json:"port"`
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
