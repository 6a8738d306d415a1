package model

import (
	"net/netip"
	"time"
)

// Pool is a Pool object. It has not been validated, so that package plan can report what is wrong with it. The fields
// of its spec are documented in api/v1alpha1.
type Pool struct {
	Name            string
	ResourceVersion string
	Generation      int64
	Created         time.Time

	// Addresses has unparsed CIDRs, ranges and single addresses.
	Addresses []string
	Placement
	// Manual is true if only Services that ask for the Pool, or for one of its addresses, may use it.
	Manual                bool
	Priority              int32
	Namespaces            []string
	NamespaceSelectors    Selectors
	ServiceSelectors      Selectors
	ShareAcrossNamespaces bool
	// SkipEdgeAddresses leaves out the IPv4 addresses that end in .0 or .255.
	SkipEdgeAddresses bool

	Status PoolStatus
}

// PoolStatus is a Pool's usage and health.
type PoolStatus struct {
	Used int64
	// Free is a decimal number, because an IPv6 range can have more addresses than an integer can count.
	Free      string
	Skipped   []SkippedAddress
	Condition Condition
	// Generation is the generation of the Pool that Condition describes.
	Generation int64
	// Since is the condition's lastTransitionTime.
	Since time.Time
}

// SkippedAddress is an address in a Pool that is not allocated, because something else has it.
type SkippedAddress struct {
	Addr netip.Addr
	// Owner describes what has it, such as "the gateway".
	Owner string
}

// Placement says how and from which nodes an address is announced. Each allocation has a copy of its Pool's.
type Placement struct {
	// L2 means ARP and NDP. If L2 and BGP are both false, something other than berth routes the address.
	L2, BGP       bool
	NodeSelectors Selectors
	// Interfaces names the interfaces to announce on. If it is empty, each node uses the one on the address's subnet.
	Interfaces []string
	// FailoverTimeout raises the minimum time that a node may be silent before its addresses move.
	FailoverTimeout time.Duration
	// SteeringOff is true for steering: Off.
	SteeringOff bool
	// BGPAdvertisements is as the user wrote it. Use Advertisements, which applies the default.
	BGPAdvertisements []Advertisement
}

// Steers reports whether the agents steer the addresses wherever they can.
func (p Placement) Steers() bool { return p.L2 && !p.SteeringOff }

// Advertisements returns how the addresses are advertised by BGP. It is empty if they are not.
func (p Placement) Advertisements() []Advertisement {
	switch {
	case !p.BGP:
		return nil
	case len(p.BGPAdvertisements) == 0:
		return []Advertisement{{}}
	default:
		return p.BGPAdvertisements
	}
}
