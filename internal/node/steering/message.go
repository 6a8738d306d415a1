package steering

import "net/netip"

// Message says why one node sends a client's packet to another. It takes the place of the packet's TTL or hop limit,
// so a steered packet needs no tunnel, and is no longer than it was.
//
// The values are part of the wire protocol. A request is odd. Its receiver either keeps the packet, or returns it as
// a router would forward it, with the TTL lowered by one. The holder answers each returned request only with a later
// one in the order Cached, Ask, Offer, Force, and no other node passes a packet on. So no packet can loop, whatever
// the nodes' tables say.
//
// No common system starts its packets with a TTL that reaches this range: those are 64, 128 and 255.
type Message uint8

const (
	// MaxOffers is how many more nodes are offered a new flow after the first has refused it.
	MaxOffers = 8
	// MaxAsks is how many more nodes are asked for a flow after the first has denied having it.
	MaxAsks = 32
)

const (
	// Test is returned by any node that knows its sender as a peer.
	Test Message = 133 + 2*iota
	// Found tells the holder that the sender has the flow. The holder remembers that, and drops the packet.
	Found
	// Copy goes to every peer at once. Only a node that has the flow keeps it, and none returns it.
	Copy
	// Force is a new flow that its receiver must keep.
	Force
	// Cached goes to the node on which the flow was last found.
	Cached
	firstOffer
	firstAsk = firstOffer + 2*(MaxOffers+1)
)

// The lowest and the highest value of a request or a returned request.
const (
	LowestMessage  = Test - 1
	HighestMessage = firstAsk + 2*MaxAsks
)

// Offer returns the request to take a new flow, for an attempt from 0 to MaxOffers.
// A node returns it if it has no pod to give the flow to.
func Offer(attempt int) Message { return firstOffer + Message(2*attempt) }

// Ask returns the request to take a flow only if the node has it already, for an attempt from 0 to MaxAsks.
func Ask(attempt int) Message { return firstAsk + Message(2*attempt) }

// Returned returns what a request has become when it comes back.
func (m Message) Returned() Message { return m - 1 }

// TestAddresses returns the source and destination of test packets. They belong to no node, as those of a steered
// packet do not, so a network that checks source addresses drops both alike.
// https://www.rfc-editor.org/rfc/rfc3927
// https://www.rfc-editor.org/rfc/rfc6666
func (f Family) TestAddresses() (source, destination netip.Addr) {
	return testAddresses[f][0], testAddresses[f][1]
}

var testAddresses = [...][2]netip.Addr{
	IPv4: {netip.MustParseAddr("169.254.77.113"), netip.MustParseAddr("169.254.77.114")},
	IPv6: {netip.MustParseAddr("100::be47:1:1"), netip.MustParseAddr("100::be47:1:2")},
}
