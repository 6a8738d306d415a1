package election

import (
	"net"
	"net/netip"
	"time"

	"berth.dev/berth/internal/node/steering"
)

// MAC is an Ethernet address. As a destination, the zero MAC stands for every host on the link.
type MAC [6]byte

// String formats the address as ip link does.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// Kind is the type of a Frame.
type Kind uint8

// The kinds of frame. Hello, HolderDown, BidMessage, Evict and SteeringAdvertisement are berth's own messages.
// The rest are standard packets.
const (
	// Probe asks who has Addr. It is an ARP request or a neighbor solicitation.
	Probe Kind = iota + 1
	// Announcement says that the sender has Addr. One that goes out is a gratuitous ARP or an unsolicited neighbor
	// advertisement. One that comes in may also be the reply to a Probe, or any other ARP from that address.
	Announcement
	// EchoRequest is an ICMP echo request for Addr, sent to one MAC.
	EchoRequest
	// EchoReply is a kernel's reply to an EchoRequest.
	EchoReply
	// Hello lists the addresses that the sender holds.
	Hello
	// HolderDown says that a holder has stopped answering the sender.
	HolderDown
	// BidMessage repeats a Probe's Bid, for networks that rewrite ARP or NDP packets and so lose the Bid in them.
	BidMessage
	// TCPProbe is a TCP SYN for a Port of Addr, sent to one MAC.
	TCPProbe
	// TCPProbeReply is a pod's reply to a TCPProbe.
	TCPProbeReply
	// Evict makes the kernel of a holder whose agent is silent stop answering for Addr.
	Evict
	// SteeringAdvertisement says how other nodes can steer to the sender.
	SteeringAdvertisement
	// SteeringTest is a test packet for the member Node, whose next hop is Addr. The steering rules send it.
	SteeringTest
	// SteeringTestReply is a SteeringTest that a member's rules have returned. Addr gives only its family.
	SteeringTestReply
)

// Frame is one packet that the election sends or receives.
type Frame struct {
	Kind Kind
	// Peer is the source of a frame that comes in, and the destination of one that goes out.
	Peer MAC
	// Addr is the address that the frame is about. Hello and HolderDown have none.
	Addr netip.Addr
	// From is zero on a frame that berth did not write, such as a kernel's reply.
	From Sender
	// AsReply sends an IPv4 Announcement as an ARP reply and not a request, because some devices accept only replies.
	// https://www.rfc-editor.org/rfc/rfc5227#section-3
	AsReply bool
	// FromOwnAddress sends an IPv4 Probe as an ordinary ARP request, which no host can mistake for a conflict.
	FromOwnAddress bool

	// Bid may be set on a Probe, an Announcement and a BidMessage.
	Bid Bid
	// Hello is set on a Hello.
	Hello HelloPart
	// Down is set on a HolderDown.
	Down DownReport
	// Port and Serial are set on a TCPProbe. Serial makes each one a new connection.
	Port, Serial uint16
	// Advertisement is set on a SteeringAdvertisement, and Node on a SteeringTest.
	Advertisement *steering.Advertisement
	Node          steering.Node
}

// Sender identifies the node that wrote a frame.
type Sender struct {
	// Group separates the elections that share a link: those of different clusters, and those of berth vip.
	// It plays the part of VRRP's virtual router ID.
	Group uint32
	// ID is the NodeID of the node's name. It is never zero.
	ID uint64
}

// Bid holds the facts by which nodes compete for an address. rank.go compares bids.
// A Probe with a zero Bid only asks who has the address.
type Bid struct {
	Priority Priority
	// Holding is true if the sender holds the address now.
	Holding bool
	// LostGateway is true if the sender cannot reach its gateway, or recently could not.
	// After a partition, that marks the side that clients could not reach. A node that claims an address also sets
	// it if others steer and it cannot, so that every release prefers those.
	LostGateway bool
	// HeldFor is how long the sender has held the address. After a confirmed takeover it is higher: see seniority.
	HeldFor time.Duration
}

// HelloPart is one frame of a hello. A hello lists in order all addresses that a node holds, and takes several
// frames if they are many and scattered.
type HelloPart struct {
	// Priority is the sender's Config.Priority.
	Priority Priority
	// Interval is the longest time until the sender's next hello.
	Interval time.Duration
	// Wireless is true if the sender is on Wi-Fi, where it needs a longer detection time.
	Wireless bool
	// JustStarted asks every other node for a hello.
	JustStarted bool
	// FromVIP is true if the sender is berth vip.
	FromVIP bool

	// After is the last address of the part before this one. It is zero on the first part.
	After netip.Addr
	// Last is true on the last part.
	Last bool
	// Ranges lists everything that the sender holds from After to the end of this part.
	// The Last part also says that the sender holds nothing higher.
	Ranges []AddressRange
}

// AddressRange is a run of consecutive addresses that are held with the same priority.
type AddressRange struct {
	First    netip.Addr
	Count    uint8
	Priority Priority
}

// DownReport names a holder that has stopped answering.
type DownReport struct {
	Holder MAC
	// Silence is how long the holder has not answered.
	Silence time.Duration
	// Proxied is true if a switch still answers ARP or NDP on the holder's behalf.
	Proxied bool
}
