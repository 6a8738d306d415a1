package steering

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// Node is the number by which this node's rules refer to the destination of a packet. Each node numbers its own peers.
type Node uint8

const (
	// KubeProxy leaves a packet to kube-proxy on this node, which can reach any endpoint.
	KubeProxy Node = iota
	// Self delivers a packet to a pod on this node.
	Self
	// FirstPeer is the lowest number of another node.
	FirstPeer
)

// MaxPeers is the most other nodes that a node steers to on one interface.
const MaxPeers = 250

// MaxRanges limits each list of ranges in an Advertisement, so that it fits in one frame.
const MaxRanges = 8

// Family is an IP family, as an index.
type Family int

// The families.
const (
	IPv4 Family = iota
	IPv6
)

// Families lists both families.
var Families = [...]Family{IPv4, IPv6}

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Advertisement is what a node tells the other nodes on a segment, so that they can steer to it.
// It is saved in a file, which other releases read, so its JSON names must not change.
type Advertisement struct {
	// Name is the node's name, as EndpointSlices have it.
	Name string `json:"name"`
	// NextHops has the node's own address on the segment, for each family that it takes part in.
	NextHops [len(Families)]netip.Addr `json:"nextHops"`
	// MayHaveFlows is true once the node has had an endpoint or held an address. Only then is it asked for flows,
	// and monitored closely.
	MayHaveFlows bool `json:"mayHaveFlows,omitempty"`
	// Excluded is true if load balancers are asked to avoid the node.
	Excluded bool `json:"excluded,omitempty"`
	// Faulty covers the addresses whose traffic the node cannot deliver to its pods.
	Faulty []netipx.IPRange `json:"faulty,omitempty"`
	// Unselected covers the addresses whose Pools do not let the node announce them.
	Unselected []netipx.IPRange `json:"unselected,omitempty"`
	// Absent covers the addresses that the node does not serve on this segment, as when it lacks their subnet.
	Absent []netipx.IPRange `json:"absent,omitempty"`
}

// TakesPart reports whether the node steers in any family.
func (a Advertisement) TakesPart() bool {
	return a.NextHops[IPv4].IsValid() || a.NextHops[IPv6].IsValid()
}

// Equal reports whether two Advertisements say the same.
func (a Advertisement) Equal(other Advertisement) bool {
	return a.Name == other.Name && a.NextHops == other.NextHops &&
		a.MayHaveFlows == other.MayHaveFlows && a.Excluded == other.Excluded &&
		slices.Equal(a.Faulty, other.Faulty) && slices.Equal(a.Unselected, other.Unselected) &&
		slices.Equal(a.Absent, other.Absent)
}

// PathState is what test packets have shown of the path to a peer, in one family.
// The values are saved in a file, so they must not change.
type PathState uint8

const (
	// Untested means that no test packet has come back yet.
	Untested PathState = iota
	// Up means that test packets come back.
	Up
	// Down means that they did, and have stopped. The peer keeps its buckets, but gets no new connections.
	Down
	// Failed means that they do not come back, although the peer's agent is heard.
	Failed
)

// IsProven reports whether the network has been shown to carry steered packets.
func (s PathState) IsProven() bool { return s == Up || s == Down }

// Peer is another node that steers on the same segment. It is saved in a file, like its Advertisement.
type Peer struct {
	Advertisement
	// ID is the hash of the peer's name by which the election knows it.
	ID    uint64                   `json:"id"`
	Node  Node                     `json:"node"`
	MAC   [6]byte                  `json:"mac"`
	Paths [len(Families)]PathState `json:"paths"`
}

// PlansLike reports whether two Peers lead to the same Plan. That does not depend on whether a peer is down.
func (p Peer) PlansLike(other Peer) bool {
	for _, family := range Families {
		if p.Paths[family].IsProven() != other.Paths[family].IsProven() {
			return false
		}
	}
	return p.Equal(other.Advertisement) && p.ID == other.ID && p.Node == other.Node && p.MAC == other.MAC
}

// CoverRuns returns ranges that cover the matching addresses of a sorted list, and none of its others.
// A range may span addresses that are not in the list, so that even a scattered pool needs few ranges.
// The ranges beyond MaxRanges are left out. A node then refuses those connections one by one.
func CoverRuns(sorted []netip.Addr, matches map[netip.Addr]bool) (ranges []netipx.IPRange) {
	inRun := false
	for _, addr := range sorted {
		last := len(ranges) - 1
		switch {
		case !matches[addr]:
			inRun = false
		case inRun && ranges[last].To().Is4() == addr.Is4():
			ranges[last] = netipx.IPRangeFrom(ranges[last].From(), addr)
		case len(ranges) == MaxRanges:
			return ranges
		default:
			ranges = append(ranges, netipx.IPRangeFrom(addr, addr))
			inRun = true
		}
	}
	return ranges
}

func covers(ranges []netipx.IPRange, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netipx.IPRange) bool { return r.Contains(addr) })
}
