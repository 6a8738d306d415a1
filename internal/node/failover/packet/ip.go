package packet

import (
	"net/netip"

	"berth.dev/berth/internal/node/failover/election"
)

// IP protocol numbers.
const (
	protocolICMP   = 1
	protocolTCP    = 6
	protocolUDP    = 17
	protocolICMPv6 = 58
)

// defaultHopLimit is the TTL or hop limit of packets that need no particular one.
const defaultHopLimit = 64

// The IPv4 header, without options.
// https://www.rfc-editor.org/rfc/rfc791#section-3.1
const (
	ipv4VersionAndLength  = 0x45
	ipv4TotalLengthOffset = 2
	ipv4FragmentOffset    = 6
	ipv4TTLOffset         = 8
	ipv4ProtocolOffset    = 9
	ipv4ChecksumOffset    = 10
	ipv4SourceOffset      = 12
	ipv4DestinationOffset = 16
	ipv4HeaderLength      = 20
)

// The IPv6 header.
// https://www.rfc-editor.org/rfc/rfc8200#section-3
const (
	ipv6Version             = 0x60
	ipv6PayloadLengthOffset = 4
	ipv6NextHeaderOffset    = 6
	ipv6HopLimitOffset      = 7
	ipv6SourceOffset        = 8
	ipv6DestinationOffset   = 24
	ipv6HeaderLength        = 40
)

// AppendIPv4 appends an IPv4 packet that has the Don't Fragment flag.
func AppendIPv4(b []byte, from, to netip.Addr, ttl, protocol byte, payload []byte) []byte {
	const dontFragment = 0x40
	start := len(b)
	b = append(b, ipv4VersionAndLength, 0)
	b = bigEndian.AppendUint16(b, uint16(ipv4HeaderLength+len(payload)))
	b = append(b, 0, 0, dontFragment, 0) // identification, flags and fragment offset
	b = append(b, ttl, protocol, 0, 0)   // The checksum is filled in below.
	b = appendAddr(b, from)
	b = appendAddr(b, to)
	bigEndian.PutUint16(b[start+ipv4ChecksumOffset:], checksum(0, b[start:]))
	return append(b, payload...)
}

// AppendIP appends an IPv4 or an IPv6 packet.
func AppendIP(b []byte, from, to netip.Addr, hopLimit, protocol byte, payload []byte) []byte {
	if to.Is4() {
		return AppendIPv4(b, from, to, hopLimit, protocol, payload)
	}
	b = append(b, ipv6Version, 0, 0, 0)
	b = bigEndian.AppendUint16(b, uint16(len(payload)))
	b = append(b, protocol, hopLimit)
	b = appendAddr(b, from)
	b = appendAddr(b, to)
	return append(b, payload...)
}

// appendIPWithChecksum is like AppendIP, and fills in a checksum in the payload that includes the pseudo-header,
// as those of TCP, UDP and ICMPv6 do.
// https://www.rfc-editor.org/rfc/rfc8200#section-8.1
func appendIPWithChecksum(
	b []byte, from, to netip.Addr, hopLimit, protocol byte, payload []byte, checksumOffset int,
) []byte {
	b = AppendIP(b, from, to, hopLimit, protocol, payload)
	payloadStart := len(b) - len(payload)
	// In both families the two addresses end the header, so they and the payload can be summed in one piece.
	addressesStart := payloadStart - 2*to.BitLen()/8
	restOfPseudoHeader := uint32(len(payload)) + uint32(protocol)
	bigEndian.PutUint16(b[payloadStart+checksumOffset:], checksum(restOfPseudoHeader, b[addressesStart:]))
	return b
}

// appendICMPv6 appends an IPv6 packet with an ICMPv6 message, and fills in its checksum.
func appendICMPv6(b []byte, from, to netip.Addr, hopLimit byte, message []byte) []byte {
	return appendIPWithChecksum(b, from, to, hopLimit, protocolICMPv6, message, icmpChecksumOffset)
}

// checksum returns the Internet checksum of data, added to an initial sum.
// https://www.rfc-editor.org/rfc/rfc1071
func checksum(sum uint32, data []byte) uint16 {
	for ; len(data) > 1; data = data[2:] {
		sum += uint32(bigEndian.Uint16(data))
	}
	if len(data) == 1 {
		sum += uint32(data[0]) << 8
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

// appendAddr appends the 4 or 16 bytes of an address. Unlike AsSlice, it allocates nothing.
func appendAddr(b []byte, addr netip.Addr) []byte {
	if addr.Is4() {
		bytes := addr.As4()
		return append(b, bytes[:]...)
	}
	bytes := addr.As16()
	return append(b, bytes[:]...)
}

func ipv4At(packet []byte, offset int) netip.Addr {
	return netip.AddrFrom4([4]byte(packet[offset : offset+4]))
}

func ipv6At(packet []byte, offset int) netip.Addr {
	return netip.AddrFrom16([16]byte(packet[offset : offset+16]))
}

// ipv6PacketLength returns the length that an IPv6 header claims for its packet.
func ipv6PacketLength(packet []byte) int {
	return ipv6HeaderLength + int(bigEndian.Uint16(packet[ipv6PayloadLengthOffset:]))
}

// readIPv4 reads the reply to one of the election's probes into frame, and reports whether packet is one.
func readIPv4(packet []byte, frame *election.Frame) bool {
	if len(packet) < ipv4HeaderLength+echoHeaderLength || packet[0] != ipv4VersionAndLength {
		return false
	}
	frame.Addr = ipv4At(packet, ipv4SourceOffset)
	payload := packet[ipv4HeaderLength:]
	switch packet[ipv4ProtocolOffset] {
	case protocolTCP:
		return readTCP(frame.Addr, packet[ipv4TTLOffset], payload, frame)
	case protocolICMP:
		return payload[0] == icmpEchoReply && readEchoReply(payload, frame)
	default:
		return false
	}
}

// readIPv6 is like readIPv4, and also reads NDP.
func readIPv6(packet []byte, frame *election.Frame) bool {
	if len(packet) < ipv6HeaderLength {
		return false
	}
	frame.Addr = ipv6At(packet, ipv6SourceOffset)
	switch packet[ipv6NextHeaderOffset] {
	case protocolTCP:
		return readTCP(frame.Addr, packet[ipv6HopLimitOffset], packet[ipv6HeaderLength:], frame)
	case protocolICMPv6:
		// Whatever follows the packet is Ethernet's padding, which must not be read as NDP options.
		message := packet[ipv6HeaderLength:min(len(packet), ipv6PacketLength(packet))]
		if len(message) >= echoHeaderLength && message[0] == icmpv6EchoReply {
			return readEchoReply(message, frame)
		}
		return packet[ipv6HopLimitOffset] == ndpHopLimit && readNDP(message, frame)
	default:
		return false
	}
}
