package packet

import (
	"bytes"
	"net/netip"

	"berth.dev/berth/internal/node/failover/election"
)

// An ARP packet for IPv4 over Ethernet.
// https://www.rfc-editor.org/rfc/rfc826
const (
	arpRequest = 1
	arpReply   = 2

	arpOperationOffset = 6
	arpSenderMACOffset = 8
	arpSenderIPOffset  = 14
	arpTargetIPOffset  = 24
	arpLength          = 28
)

// arpPrefix is the fixed start: the hardware type Ethernet, the protocol IPv4, and the lengths of their addresses.
var arpPrefix = []byte{0, 1, 0x08, 0, 6, 4}

// arpPacket is the variable part of an ARP packet.
type arpPacket struct {
	operation uint16
	senderMAC election.MAC
	senderIP  netip.Addr
	// targetMAC is only written, never parsed.
	targetMAC election.MAC
	targetIP  netip.Addr
}

func (p arpPacket) appendTo(b []byte) []byte {
	b = append(b, arpPrefix...)
	b = bigEndian.AppendUint16(b, p.operation)
	b = append(b, p.senderMAC[:]...)
	b = appendAddr(b, p.senderIP)
	b = append(b, p.targetMAC[:]...)
	return appendAddr(b, p.targetIP)
}

func parseARP(packet []byte) (arpPacket, bool) {
	if len(packet) < arpLength || !bytes.HasPrefix(packet, arpPrefix) {
		return arpPacket{}, false
	}
	return arpPacket{
		operation: bigEndian.Uint16(packet[arpOperationOffset:]),
		senderMAC: election.MAC(packet[arpSenderMACOffset:arpSenderIPOffset]),
		senderIP:  ipv4At(packet, arpSenderIPOffset),
		targetIP:  ipv4At(packet, arpTargetIPOffset),
	}, true
}

// appendARP writes a Probe as an ARP probe, and an Announcement as an ARP announcement (gratuitous ARP).
// A bid takes the place of the padding that follows, which other hosts ignore.
// https://www.rfc-editor.org/rfc/rfc5227#section-1.1
func (i Interface) appendARP(b []byte, frame election.Frame) []byte {
	arp := arpPacket{operation: arpRequest, senderMAC: i.MAC, targetIP: frame.Addr}
	if frame.Kind == election.Announcement {
		arp.senderIP = frame.Addr
		if frame.AsReply {
			arp.operation = arpReply
			arp.targetMAC = i.MAC
		}
	} else {
		arp.senderIP = i.probeSenderIP(frame)
	}

	b = i.appendEthernet(b, frame.Peer, etherTypeARP)
	b = arp.appendTo(b)
	if frame.Bid == (election.Bid{}) {
		return b
	}
	return appendBid(b, frame)
}

// probeSenderIP returns the sender address of a probe. That is normally 0.0.0.0, which pollutes no ARP
// cache. But port security drops such probes, and a router may take one for its own address as a conflict.
func (i Interface) probeSenderIP(probe election.Frame) netip.Addr {
	if i.PortSecurity || probe.FromOwnAddress || probe.Addr == i.Gateway {
		if own := i.sourceFor(probe.Addr); own.IsValid() {
			return own
		}
	}
	return netip.IPv4Unspecified()
}

// readARP reads an ARP packet into frame, and reports whether it is a valid request or reply.
func readARP(packet []byte, frame *election.Frame) bool {
	arp, ok := parseARP(packet)
	if !ok || (arp.operation != arpRequest && arp.operation != arpReply) {
		return false
	}
	frame.Peer = arp.senderMAC
	padding := packet[arpLength:]

	// Behind port security, a node probes from its own address. Only the bid tells that from an ordinary request.
	isRequest := arp.operation == arpRequest
	isProbe := isRequest && (arp.senderIP.IsUnspecified() || (arp.senderIP != arp.targetIP && isBid(padding)))
	if isProbe {
		frame.Kind = election.Probe
		frame.Addr = arp.targetIP
	} else {
		// Any other ARP packet shows that the sender has its sender address, whatever it asks about.
		// https://www.rfc-editor.org/rfc/rfc5227#section-2.4
		frame.Kind = election.Announcement
		frame.Addr = arp.senderIP
	}

	// A bid is about the target address. It does not count in a reply, which may repeat a probe's padding.
	if frame.Addr == arp.targetIP {
		readBid(padding, frame)
	}
	return true
}
