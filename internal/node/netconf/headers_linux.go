package netconf

import (
	"net/netip"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// This file has the layout of the packets that the nftables rules read and rewrite. All offsets are in bytes.

// Offsets in an Ethernet frame. etherVLANTag applies if the EtherType says that there is one.
const (
	etherDestination = 0
	etherSource      = 6
	etherType        = 12
	etherVLANTag     = 14
)

// Offsets in an ARP packet for IPv4 over Ethernet, and its operations.
// https://www.rfc-editor.org/rfc/rfc826
const (
	arpOperation = 6
	arpSenderMAC = 8
	arpSenderIP  = 14
	arpTargetMAC = 18
	arpTargetIP  = 24

	arpRequest = 1
	arpReply   = 2
)

// Offsets in the IPv4 header, and its size without options.
// https://www.rfc-editor.org/rfc/rfc791#section-3.1
const (
	ipv4TotalLength = 2
	ipv4Fragment    = 6
	ipv4TTL         = 8
	ipv4Protocol    = 9
	ipv4Checksum    = 10
	ipv4Source      = 12
	ipv4Destination = 16
	ipv4HeaderSize  = 20
)

// Offsets in the IPv6 header, and its size. ipv6FlowLabel is that of the label's last 16 bits.
// https://www.rfc-editor.org/rfc/rfc8200#section-3
const (
	ipv6FlowLabel     = 2
	ipv6PayloadLength = 4
	ipv6NextHeader    = 6
	ipv6HopLimit      = 7
	ipv6Source        = 8
	ipv6Destination   = 24
	ipv6HeaderSize    = 40
)

// Offsets in the transport headers. The ports are at the same place in TCP, UDP and SCTP.
const (
	sourcePort      = 0
	destinationPort = 2
	tcpFlags        = 13
	tcpChecksum     = 16
	udpChecksum     = 6
	sctpChecksum    = 8
)

// Offsets in an ICMP or ICMPv6 echo message, its size without data, and its types.
// https://www.rfc-editor.org/rfc/rfc792
// https://www.rfc-editor.org/rfc/rfc4443#section-4
const (
	icmpType       = 0
	icmpChecksum   = 2
	echoIdentifier = 4
	echoSequence   = 6
	echoHeaderSize = 8

	echoReplyIPv4   = 0
	echoRequestIPv4 = 8
	echoRequestIPv6 = 128
	echoReplyIPv6   = 129
)

// Offsets in neighbor solicitations and advertisements, their ICMPv6 types, and an advertisement's flags.
// https://www.rfc-editor.org/rfc/rfc4861#section-4.3
// https://www.rfc-editor.org/rfc/rfc4861#section-4.4
const (
	ndFlags   = 4
	ndTarget  = 8
	ndOptions = 24

	neighborSolicitation  = 135
	neighborAdvertisement = 136

	ndFlagSolicited = 0x40
	ndFlagOverride  = 0x20
)

// The type of the option Target Link-layer Address, and the unit in which options give their length.
// https://www.rfc-editor.org/rfc/rfc4861#section-4.6.1
const (
	ndOptionTargetMAC = 2
	ndOptionUnit      = 8
)

// family describes an IP version to nftables.
type family struct {
	// suffix ends the names of the family's sets.
	suffix string
	// number is the family's NFPROTO number, which equals its AF number.
	number byte
	// source and destination are the offsets of the addresses in the IP header.
	source, destination uint32
	addressSize         uint32
	addressType         nftables.SetDatatype
	// isImplied is true in a table of this family alone. nft aborts if it lists a rule there that tests the family.
	isImplied bool
}

var (
	ipv4 = family{
		suffix:      "4",
		number:      unix.NFPROTO_IPV4,
		source:      ipv4Source,
		destination: ipv4Destination,
		addressSize: 4,
		addressType: nftables.TypeIPAddr,
	}
	ipv6 = family{
		suffix:      "6",
		number:      unix.NFPROTO_IPV6,
		source:      ipv6Source,
		destination: ipv6Destination,
		addressSize: 16,
		addressType: nftables.TypeIP6Addr,
	}
	families = []family{ipv4, ipv6}
)

// implied returns the family for a table that sees no other.
func (f family) implied() family {
	f.isImplied = true
	return f
}

func (f family) isIPv4() bool { return f.number == unix.NFPROTO_IPV4 }

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}
