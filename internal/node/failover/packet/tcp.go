package packet

import (
	"net/netip"
	"slices"

	"berth.dev/berth/internal/node/failover/election"
)

// TCP's flags.
// https://www.rfc-editor.org/rfc/rfc9293#section-3.1
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

const (
	tcpDestinationPortOffset = 2
	tcpAcknowledgmentOffset  = 8
	tcpChecksumOffset        = 16
	tcpHeaderLength          = 20

	// initialSequenceNumber never changes, so that the socket's filter can pick out the replies.
	initialSequenceNumber = 0xbe47be47
	// firstProbePort is the lowest source port of a TCPProbe. It is above the range of Linux's
	// ephemeral ports.
	firstProbePort = 0xf000
)

// TCPProbeSequenceNumber returns the bytes by which nftables rules can recognize a TCP probe.
func TCPProbeSequenceNumber() []byte { return bigEndian.AppendUint32(nil, initialSequenceNumber) }

// AppendTCP appends an IP packet with a TCP SYN, or with the RST that aborts the handshake which that SYN began.
func AppendTCP(b []byte, from, to netip.AddrPort, flags byte) []byte {
	sequenceNumber := uint32(initialSequenceNumber)
	if flags != SYN {
		sequenceNumber++
	}

	segment := appendPorts(make([]byte, 0, tcpHeaderLength), from, to)
	segment = bigEndian.AppendUint32(segment, sequenceNumber)
	segment = appendTCPAfterSequenceNumber(segment, 0, flags)
	return appendIPWithChecksum(b, from.Addr(), to.Addr(), defaultHopLimit, protocolTCP, segment, tcpChecksumOffset)
}

// appendTCPAfterSequenceNumber appends the rest of a TCP header without options, and leaves its checksum zero.
func appendTCPAfterSequenceNumber(segment []byte, acknowledgment uint32, flags byte) []byte {
	const dataOffset = tcpHeaderLength / 4 << 4
	segment = bigEndian.AppendUint32(segment, acknowledgment)
	segment = append(segment, dataOffset, flags)
	segment = bigEndian.AppendUint16(segment, 0xffff) // window
	return bigEndian.AppendUint32(segment, 0)         // checksum and urgent pointer
}

// appendPorts appends the two ports that begin a TCP, UDP or SCTP header.
func appendPorts(b []byte, from, to netip.AddrPort) []byte {
	b = bigEndian.AppendUint16(b, from.Port())
	return bigEndian.AppendUint16(b, to.Port())
}

// CanSendTCPProbe reports whether the interface has an address from which to send a TCPProbe to addr.
func (i Interface) CanSendTCPProbe(addr netip.Addr) bool { return i.globalSourceFor(addr).IsValid() }

// globalSourceFor is like sourceFor, but returns no link-local address. A holder would not forward a packet from one.
func (i Interface) globalSourceFor(target netip.Addr) netip.Addr {
	isNotGlobal := func(own netip.Prefix) bool { return !own.Addr().IsGlobalUnicast() }
	global := Interface{Addresses: slices.DeleteFunc(slices.Clone(i.Addresses), isNotGlobal)}
	return global.sourceFor(target)
}

func (i Interface) appendTCPProbe(b []byte, frame election.Frame) []byte {
	source := i.globalSourceFor(frame.Addr)
	if !source.IsValid() {
		return b
	}
	// Each probe has a new source port, because conntrack would go on translating a known flow after the holder's
	// rules are gone.
	from := netip.AddrPortFrom(source, firstProbePort|frame.Serial)
	to := netip.AddrPortFrom(frame.Addr, frame.Port)

	etherType := uint16(etherTypeIPv6)
	if frame.Addr.Is4() {
		etherType = etherTypeIPv4
	}
	b = i.appendEthernet(b, frame.Peer, etherType)
	return AppendTCP(b, from, to, SYN)
}

// readTCPProbeReply reports whether a segment answers a TCPProbe. A reset counts too, since it comes from the pod.
func readTCPProbeReply(segment []byte, frame *election.Frame) bool {
	frame.Kind = election.TCPProbeReply
	return len(segment) >= tcpHeaderLength &&
		bigEndian.Uint16(segment[tcpDestinationPortOffset:]) >= firstProbePort &&
		bigEndian.Uint32(segment[tcpAcknowledgmentOffset:]) == initialSequenceNumber+1
}
