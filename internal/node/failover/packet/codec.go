// Package packet is the wire format of the election: it encodes each election.Frame as an Ethernet frame, decodes
// those that arrive, and sends and receives them on a packet socket.
//
// Most frames are standard ARP (arp.go), NDP (ndp.go), ICMP echo (echo.go) and TCP (tcp.go). berth writes them itself,
// because ARP and NDP packets also carry the sender's bid. Its own messages (message.go) have their own EtherType.
// Start with Interface.Encode and Decode in this file. docs/design/failover.md gives the layouts.
package packet

import (
	"encoding/binary"
	"net/netip"

	"berth.dev/berth/internal/node/failover/election"
)

const (
	etherTypeIPv4 = 0x0800
	etherTypeARP  = 0x0806
	etherTypeIPv6 = 0x86dd
	// EtherType is that of berth's own messages. IEEE 802 sets it aside as Local Experimental EtherType 1.
	EtherType = 0x88b5

	ethernetSourceOffset = 6
	etherTypeOffset      = 12
	ethernetHeaderLength = 14
	// minFrameLength is Ethernet's minimum, without the frame check sequence.
	minFrameLength = 60
)

var (
	bigEndian    = binary.BigEndian
	broadcastMAC = election.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

// Interface describes the node's network interface, as the source of frames.
type Interface struct {
	MAC election.MAC
	// Addresses lists the node's own addresses on the interface, including link-local ones.
	Addresses []netip.Prefix
	Gateway   netip.Addr
	// PortSecurity is true if the network passes ARP only from addresses that the node may use, and so not
	// from 0.0.0.0.
	PortSecurity bool
}

// Encode appends the packet for a frame to b. It appends nothing for an EchoRequest or a TCPProbe if the interface
// has no address to send it from.
func (i Interface) Encode(b []byte, frame election.Frame) []byte {
	start := len(b)
	switch frame.Kind {
	case election.Hello, election.HolderDown, election.BidMessage, election.SteeringAdvertisement:
		b = i.appendEthernet(b, broadcastMAC, EtherType)
		b = appendMessage(b, frame)
	case election.Evict:
		b = i.appendEthernet(b, frame.Peer, EtherType)
		b = appendMessage(b, frame)
	case election.TCPProbe:
		b = i.appendTCPProbe(b, frame)
	case election.EchoRequest:
		b = i.appendEchoRequest(b, frame)
	case election.Probe, election.Announcement:
		if frame.Addr.Is4() {
			b = i.appendARP(b, frame)
		} else {
			b = i.appendNDP(b, frame)
		}
	case election.EchoReply, election.TCPProbeReply, election.SteeringTestReply:
		// The election only receives these.
	case election.SteeringTest:
		// The steering rules send this, from the packet that AppendSteeringTest writes.
	}

	if len(b) == start {
		return b
	}
	for len(b)-start < minFrameLength {
		b = append(b, 0)
	}
	return b
}

// Decode reads an Ethernet frame. It reports false for one that is malformed or means nothing to the election.
func Decode(packet []byte) (election.Frame, bool) {
	if len(packet) < ethernetHeaderLength {
		return election.Frame{}, false
	}
	source, etherType, payload := splitEthernet(packet)

	frame := election.Frame{Peer: source}
	var ok bool
	switch etherType {
	case etherTypeARP:
		ok = readARP(payload, &frame)
	case etherTypeIPv4:
		ok = readIPv4(payload, &frame)
	case etherTypeIPv6:
		ok = readIPv6(payload, &frame)
	case EtherType:
		ok = readMessage(payload, &frame)
	}
	if !ok || !isUnicast(frame.Peer) {
		return election.Frame{}, false
	}
	return frame, true
}

// splitEthernet takes apart a packet that is at least as long as an Ethernet header.
func splitEthernet(packet []byte) (source election.MAC, etherType uint16, payload []byte) {
	source = election.MAC(packet[ethernetSourceOffset:etherTypeOffset])
	return source, bigEndian.Uint16(packet[etherTypeOffset:]), packet[ethernetHeaderLength:]
}

// isUnicast reports whether mac can be the address of one host.
func isUnicast(mac election.MAC) bool {
	const groupBit = 1
	return mac != (election.MAC{}) && mac[0]&groupBit == 0
}

// appendEthernet appends an Ethernet header. The zero MAC is sent as the broadcast address.
func (i Interface) appendEthernet(b []byte, to election.MAC, etherType uint16) []byte {
	if to == (election.MAC{}) {
		to = broadcastMAC
	}
	b = append(b, to[:]...)
	b = append(b, i.MAC[:]...)
	return bigEndian.AppendUint16(b, etherType)
}

// sourceFor picks the interface's address that a reply from target is most certain to reach: one in target's subnet,
// else for IPv6 a link-local one, else the first of the same family. It returns the zero Addr if there is none.
func (i Interface) sourceFor(target netip.Addr) netip.Addr {
	var fallback netip.Addr
	for _, prefix := range i.Addresses {
		own := prefix.Addr()
		if own.Is4() != target.Is4() {
			continue
		}
		if prefix.Contains(target) {
			return own
		}
		if !fallback.IsValid() || (target.Is6() && own.IsLinkLocalUnicast()) {
			fallback = own
		}
	}
	return fallback
}
