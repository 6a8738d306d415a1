package model

import (
	"net/netip"
	"slices"
	"time"
)

// Allocation assigns an address to one or more Services. It is stored as an Address object, whose name is derived
// from the address, so the API server guarantees that no address is allocated twice.
type Allocation struct {
	Addr netip.Addr
	// ResourceVersion is empty until the object has been created.
	ResourceVersion string
	Created         time.Time
	// Restored is true if the object seems to come from a backup, and berth has not written it since.
	Restored bool
	// Fence is changed just before the address enters a Service's status. That changes the resourceVersion, so a
	// release that was decided earlier fails with a conflict.
	Fence string

	// Pool names the Pool that the address came from, which may no longer exist, or is CloudPoolName.
	Pool string
	Placement
	// Published is set before the address first appears in a Service's status. Until then berth may still replace it,
	// if another host turns out to answer for it.
	Published bool
	// APIServer is true for the API server's virtual IP, which `berth vip` announces instead of the agents.
	APIServer bool
	// NeverOnExcludedNodes keeps the address off nodes that are excluded from load balancers, even if no other is left.
	NeverOnExcludedNodes bool
	// ShareKey is the key with which further Services may join.
	ShareKey string
	// Services lists the Services that use the address, in the order in which they got it.
	Services []ServiceUse
}

// ServiceIndex returns the index of a Service in a.Services, or -1.
func (a *Allocation) ServiceIndex(key Key) int {
	return slices.IndexFunc(a.Services, func(use ServiceUse) bool { return use.Key == key })
}

// ServiceUse is what the agents need to know about one Service that uses an address.
type ServiceUse struct {
	Key
	UID   string
	Ports []ServicePort
	// Local is true for externalTrafficPolicy: Local.
	Local               bool
	HealthCheckNodePort int32
	// SessionAffinity is empty in an object that an older controller wrote, which has no port names either.
	SessionAffinity SessionAffinity
	// AffinitySeconds is the timeout of AffinityClientIP.
	AffinitySeconds int32
	// SourceRanges lists the CIDRs of the clients that may connect. If it is empty, all may.
	SourceRanges []string
}

// SessionAffinity is a Service's spec.sessionAffinity.
type SessionAffinity string

// The values of SessionAffinity.
const (
	AffinityNone     SessionAffinity = "None"
	AffinityClientIP SessionAffinity = "ClientIP"
)

// NodeService allocates ports on the nodes' own addresses to a Service.
type NodeService struct {
	ServiceUse
	// ResourceVersion is empty until the object has been created.
	ResourceVersion string
	Created         time.Time
	// Restored is true if the object seems to come from a backup, and berth has not written it since.
	Restored bool
	// Forward tells the agents to forward each port to its node port, so that the addresses can have ipMode Proxy.
	Forward bool
	// PodPorts lists the ports that the Service's own pods have as host ports.
	PodPorts []ServicePort
	// Addresses lists the nodes that should serve. The Service's status has only those that do.
	Addresses []NodeAddress
}

// NodeAddress is the address at which clients reach a node.
type NodeAddress struct {
	Node string
	Addr netip.Addr
	// Private is the node's own address, if a NAT translates Addr to it. Otherwise it is zero.
	Private netip.Addr
}
