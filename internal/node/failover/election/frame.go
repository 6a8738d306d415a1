package election

import (
	"net"
	"net/netip"
	"time"
)

// MAC is an Ethernet address. The zero MAC stands for everyone on the link.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// Fitness says how well a node would serve an address. Higher is better.
// The values travel on the wire.
type Fitness uint8

// The steps of fitness. From Idle up, a node that load balancers are asked to avoid stands one lower.
const (
	// Barred nodes must not hold the address.
	Barred Fitness = 0
	// Broken nodes cannot forward. They take nothing, but keep an address until a fitter node asks for it.
	Broken Fitness = 1
	// Idle nodes have nothing behind the address, and hold it as a last resort.
	Idle Fitness = 3
	// Failing nodes have failed their own test of the way to the backends. The test may be wrong,
	// so they still hold an address if no better node does. It is also the fitness of an avoided Draining node.
	Failing Fitness = 4
	// Draining nodes have only backends that are ending.
	Draining Fitness = 5
	// Ready nodes serve the address in full.
	Ready Fitness = 7
)

// Avoided is the fitness of a node that load balancers are asked to avoid.
func (f Fitness) Avoided() Fitness {
	if f < Idle {
		return f
	}
	return f - 1
}

func (f Fitness) takes() bool { return f > Broken }

// displaces reports whether a holder should yield to a node of this fitness.
// A Broken one keeps its rules, so it may still serve where an Idle one surely would not.
func (f Fitness) displaces(holder Fitness) bool {
	return f.takes() && f > holder && (holder != Broken || f > Idle)
}

// Kind is what a frame says.
type Kind uint8

// The kinds of frame.
const (
	// Ask is an ARP request or a neighbour solicitation for Addr.
	Ask Kind = iota + 1
	// Answer says that the sender has Addr. Sent to everyone, it is an announcement.
	Answer
	// Echo is an ICMP echo request for Addr, aimed at one MAC.
	Echo
	// EchoReply is a kernel's reply to an Echo.
	EchoReply
	// Hello says what the sender holds.
	Hello
	// Lost says that the sender no longer hears a holder.
	Lost
	// Plea is a Bid sent as a message, for links that do not pass ARP or NDP on whole.
	Plea
	// Connect is a TCP SYN for a Port of Addr, aimed at one MAC.
	Connect
	// ConnectReply is a pod's answer to a Connect.
	ConnectReply
	// Evict makes the kernel of a holder whose agent is silent stop answering for Addr.
	Evict
)

// Frame is one packet, in or out.
type Frame struct {
	Kind Kind
	// Peer is the sender of a frame that comes in, and the receiver of one that goes out.
	Peer MAC
	Addr netip.Addr
	// From is zero on a frame that berth did not write.
	From Sender
	// AsReply words an IPv4 announcement as an ARP reply: some devices heed only those.
	AsReply bool

	Bid      Bid      // on Ask, Answer and Plea
	Holdings Holdings // on Hello
	Loss     Loss     // on Lost
	// Port and Serial are on Connect. Serial tells one from the next.
	Port, Serial uint16
}

// Sender identifies the node that wrote a frame.
type Sender struct {
	// Group keeps apart the clusters, and the API addresses, that share a link.
	Group uint32
	// ID is a hash of the node's name, and never zero.
	ID uint64
}

// Bid is a node's case for holding an address. An Ask with a zero Bid only asks.
type Bid struct {
	Fitness Fitness
	Holding bool
	// CutOff is true if the node's contact with the gateway is, or lately was, broken.
	CutOff bool
	Tenure time.Duration
}

// Holdings is one part of the list of what a node holds.
type Holdings struct {
	Fitness  Fitness // the node's, whatever the address
	Interval time.Duration
	Wireless bool
	// Fresh asks everyone for a Hello: the sender has just started.
	Fresh bool
	// APIServer marks the holdings of berth vip.
	APIServer bool

	// The part lists all that the node holds above After and up to its last
	// run. The first part has no After, and the Last has no upper bound.
	After netip.Addr
	Last  bool
	Runs  []Run
}

// Run is consecutive addresses that are held with the same fitness.
type Run struct {
	First   netip.Addr
	Count   uint8
	Fitness Fitness
}

// Loss names a holder that has stopped answering.
type Loss struct {
	Holder  MAC
	Silence time.Duration
	// Proxied is true if a switch still answers ARP or NDP in the holder's name.
	Proxied bool
}
