package election

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"time"

	"berth.dev/berth/internal/node/steering"
)

// Every node must rank candidates the same way, so the rules and hashes in this file are part of the wire protocol.

// candidate is a node that competes for an address.
type candidate struct {
	id  uint64
	bid Bid
}

// outbids reports whether c should get a free address rather than other. The higher priority wins, then the node
// that has not lost its gateway, and then the higher score.
func (c candidate) outbids(other candidate, addr netip.Addr) bool {
	switch {
	case c.bid.Priority != other.bid.Priority:
		return c.bid.Priority > other.bid.Priority
	case c.bid.LostGateway != other.bid.LostGateway:
		return other.bid.LostGateway
	default:
		hash := hashAddr(addr)
		return score(c.id, hash) > score(other.id, hash)
	}
}

// keepsAddressAgainst reports whether c keeps an address that both it and other hold. The order is that of outbids,
// except that the higher HeldFor comes before the higher score.
func (c candidate) keepsAddressAgainst(other candidate, addr netip.Addr) bool {
	outbids := c.outbids(other, addr)
	if c.bid.Priority != other.bid.Priority || c.bid.LostGateway != other.bid.LostGateway {
		return outbids
	}

	// The other node's HeldFor is out of date when it arrives, so the two nodes compute different leads.
	// The margins leave a gap in which both would give way, and the first to hear of the other does.
	// Without that gap, both might keep the address.
	lead := c.bid.HeldFor - other.bid.HeldFor
	if outbids {
		return lead > -500*time.Millisecond
	}
	return lead > time.Second
}

// skewTime returns how long this node waits before it bids for an address, so that better nodes can bid first.
// https://www.rfc-editor.org/rfc/rfc5798#section-6.1
func (m *Machine) skewTime(a *address) time.Duration {
	return time.Duration(m.skewSteps(a)) * skewStep
}

// skewSteps returns the skew time as a number of steps. It grows with the logarithm of this node's rank, so each
// step admits twice as many nodes as the one before. Usually only the best node ever bids.
func (m *Machine) skewSteps(a *address) int {
	steps := 0
	if !m.isFormerHolder(a) {
		steps = bits.Len(m.countBetterNodes(a))
	}
	if !a.priority.canClaim() {
		// This node probes only to report that nobody answers, so it waits for every node that can take the address.
		return steps + int(2*holdDown/skewStep)
	}
	// Hellos do not carry the other nodes' priorities for this address, so a low priority adds a delay of its own.
	// Rounding it down to an even number leaves out a demotion, which the rank already includes.
	shortfall := int(PriorityReady - a.bidPriority())
	return steps + shortfall&^1
}

// countBetterNodes returns how many live nodes, apart from the holder, rank above this one for an address.
func (m *Machine) countBetterNodes(a *address) uint {
	hash := hashAddr(a.addr)
	ownScore := score(m.config.Self.ID, hash)
	var count uint
	for _, p := range m.peers.ring {
		if !p.live || p == a.holder {
			continue
		}
		if p.priority > m.config.Priority || (p.priority == m.config.Priority && score(p.id, hash) > ownScore) {
			count++
		}
	}
	return count
}

// score is a node's rendezvous hash for an address. It breaks ties, and spreads addresses evenly over the nodes.
func score(nodeID, addrHash uint64) uint64 { return mix(nodeID ^ addrHash) }

func hashAddr(addr netip.Addr) uint64 {
	b := addr.As16()
	high := binary.BigEndian.Uint64(b[:8])
	low := binary.BigEndian.Uint64(b[8:])
	return mix(mix(high) ^ low)
}

func mix(x uint64) uint64 { return steering.Mix(x) }
