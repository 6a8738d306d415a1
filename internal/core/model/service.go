package model

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// Key identifies an object. The namespace is empty for a cluster-scoped one.
type Key struct{ Namespace, Name string }

func (k Key) String() string { return k.Namespace + "/" + k.Name }

// Compare orders keys by namespace, and then by name.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Name, other.Name))
}

// Family is an IP family.
type Family string

// The IP families, spelled as in a Service's spec.ipFamilies.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// FamilyOf returns the family of an address. An IPv4-mapped IPv6 address must be unmapped first.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Port is a protocol (TCP, UDP or SCTP) and a port number.
type Port struct {
	Protocol string
	Number   int32
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

// ServicePort is a port that a Service declares.
type ServicePort struct {
	Port
	// Name may be empty if the Service has only one port.
	Name string
	// NodePort is 0 if none is allocated.
	NodePort int32
}

// HasPort reports whether any of ports has the given protocol and number.
func HasPort(ports []ServicePort, port Port) bool {
	return slices.ContainsFunc(ports, func(declared ServicePort) bool { return declared.Port == port })
}

// Service is a Kubernetes Service of any type. Those that berth does not manage still matter, because they take
// ports and addresses.
type Service struct {
	Key
	UID                 string
	ResourceVersion     string
	Generation          int64
	Created             time.Time
	Labels, Annotations map[string]string
	Finalizers          []string
	// Deleting is true if the Service has a deletionTimestamp.
	Deleting bool

	// LoadBalancer is true if spec.type is LoadBalancer.
	LoadBalancer bool
	// Class is spec.loadBalancerClass.
	Class    string
	Selector map[string]string
	Ports    []ServicePort
	// PortNames maps the ports' names to their numbers. Only annotations refer to ports by name, so it is nil for a
	// Service that has none.
	PortNames map[string]int32
	// Families is spec.ipFamilies. The first is the primary one.
	Families []Family
	// PreferDualStack is true if the Service can do with only one of its two families.
	PreferDualStack bool
	// Local is true for externalTrafficPolicy: Local.
	Local               bool
	HealthCheckNodePort int32
	// ClientAffinity is true for sessionAffinity: ClientIP.
	ClientAffinity bool
	// AffinitySeconds is its timeout.
	AffinitySeconds int32
	// LoadBalancerIP is spec.loadBalancerIP, unparsed.
	LoadBalancerIP string
	// SourceRanges is spec.loadBalancerSourceRanges, unparsed.
	SourceRanges []string
	ExternalIPs  []netip.Addr
	ClusterIPs   []netip.Addr

	// Ingress is status.loadBalancer.ingress.
	Ingress []Ingress
	// IngressManager is the field manager that last wrote Ingress, if known.
	IngressManager string
	// IngressUpdated is when that manager last wrote the status, or zero.
	IngressUpdated time.Time
	// Condition is berth's own condition on the Service, or zero.
	Condition Condition
	// ConditionSince is that condition's lastTransitionTime.
	ConditionSince time.Time
}

// IsManaged reports whether berth is responsible for the Service: it has type LoadBalancer, and either berth's
// class or none.
func (s *Service) IsManaged() bool { return s.LoadBalancer && (s.Class == "" || s.Class == Class) }

// Ingress is one entry of a Service's status.loadBalancer.ingress. It has an address, a host name, or both.
type Ingress struct {
	Addr     netip.Addr
	Hostname string
	// Proxy is true for ipMode Proxy, with which kube-proxy creates no rules for Addr.
	// https://kubernetes.io/docs/concepts/services-networking/service/#load-balancer-ip-mode
	Proxy bool
}

func (i Ingress) String() string {
	if i.Addr.IsValid() {
		return i.Addr.String()
	}
	return i.Hostname
}

// Condition says whether an object works, why, and how to fix it. The zero value stands for no condition.
type Condition struct {
	Ready   bool
	Reason  Reason
	Message string
}

// EndpointSlice is an EndpointSlice, reduced to the names of the nodes that have its endpoints.
type EndpointSlice struct {
	// Slice is the key of the EndpointSlice itself.
	Slice Key
	// Service is the name of the Service that it belongs to, in the same namespace.
	Service    string
	Family     Family
	ReadyNodes []string
	// TerminatingNodes have endpoints that are terminating but still serving.
	TerminatingNodes []string
	// ReadyWithoutNode is true if a ready endpoint has no nodeName.
	ReadyWithoutNode bool
	// APIServers is set only for the Service default/kubernetes.
	APIServers []netip.AddrPort
}
