package netconf

import (
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file has the actions of nftables rules: verdicts, rewrites of the packet, and changes to sets.

func accept() exprs { return exprs{&expr.Verdict{Kind: expr.VerdictAccept}} }
func drop() exprs   { return exprs{&expr.Verdict{Kind: expr.VerdictDrop}} }

func jump(chain string) exprs { return exprs{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }
func goTo(chain string) exprs { return exprs{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// addToSet adds the key that starts in register1 to a set, or restarts its timeout.
func addToSet(s *set) exprs {
	return exprs{&expr.Dynset{SrcRegKey: register1, SetName: s.name, Operation: unix.NFT_DYNSET_OP_UPDATE}}
}

// dynsetDelete is NFT_DYNSET_OP_DELETE in linux/netfilter/nf_tables.h.
const dynsetDelete = 2

// deleteFromSet deletes the key that starts in register1 from a set. It needs Linux 5.4.
func deleteFromSet(s *set) exprs {
	return exprs{&expr.Dynset{SrcRegKey: register1, SetName: s.name, Operation: dynsetDelete}}
}

// sendCopy transmits a copy of the frame on the interface with this index.
func sendCopy(interfaceIndex int) exprs {
	duplicate := exprs{&expr.Dup{RegDev: register1, IsRegDevSet: true}}
	return rule(loadConstant(register1, nativeEndian32(uint32(interfaceIndex))...), duplicate)
}

// setICMP overwrites bytes of the ICMP message, and updates its checksum.
func setICMP(offset uint32, data ...byte) exprs {
	return rule(loadConstant(register1, data...), storeICMP(offset, uint32(len(data)), register1))
}

// swapAddresses exchanges the source and destination addresses, which changes no checksum.
func (f family) swapAddresses() exprs {
	return rule(
		loadHeader(f.source, f.addressSize, register1), loadHeader(f.destination, f.addressSize, register2),
		storeHeader(f.destination, f.addressSize, register1), storeHeader(f.source, f.addressSize, register2))
}

// setDestination overwrites the destination address, without NAT, and updates the checksums.
func setDestination(addr netip.Addr) exprs {
	// The library sends the flag that updates TCP's and UDP's checksums only together with a header checksum to
	// update. IPv6 has none, so the flow label takes that correction instead.
	headerChecksum := uint32(ipv6FlowLabel)
	if addr.Is4() {
		headerChecksum = ipv4Checksum
	}
	f := familyOf(addr)
	write := payloadWriteWithChecksum(
		expr.PayloadBaseNetworkHeader, f.destination, f.addressSize, register1, headerChecksum)
	write.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
	return rule(loadConstant(register1, addr.AsSlice()...), exprs{write})
}

// setPort overwrites the destination port, without NAT, and updates the checksum.
func setPort(protocol uint8, port uint16) exprs {
	write := payloadWrite(expr.PayloadBaseTransportHeader, destinationPort, 2, register1)
	write.CsumType = expr.CsumTypeInet
	switch protocol {
	case unix.IPPROTO_TCP:
		write.CsumOffset = tcpChecksum
	case unix.IPPROTO_UDP:
		write.CsumOffset = udpChecksum
	case unix.IPPROTO_SCTP:
		const crc32c = 2 // NFT_PAYLOAD_CSUM_SCTP in linux/netfilter/nf_tables.h
		write.CsumType = crc32c
		write.CsumOffset = sctpChecksum
	}
	return rule(loadConstant(register1, bigEndian16(port)...), exprs{write})
}

// setPortIfNoUDPChecksum is setPort for a datagram whose checksum is zero. That means it has none, and it must not
// get one.
// https://www.rfc-editor.org/rfc/rfc768
func setPortIfNoUDPChecksum(port uint16) exprs {
	write := payloadWrite(expr.PayloadBaseTransportHeader, destinationPort, 2, register1)
	return rule(
		loadTransport(udpChecksum, 2, register1), equals(0, 0),
		loadConstant(register1, bigEndian16(port)...), exprs{write})
}

// dnat translates the connection to another destination.
func dnat(to netip.AddrPort) exprs {
	translate := &expr.NAT{
		Type:        expr.NATTypeDestNAT,
		Family:      uint32(familyOf(to.Addr()).number),
		RegAddrMin:  register1,
		RegProtoMin: register2,
		Specified:   true,
	}
	return rule(
		loadConstant(register1, to.Addr().AsSlice()...),
		loadConstant(register2, bigEndian16(to.Port())...),
		exprs{translate})
}

// dnatToLoaded translates the connection to the destination that starts in register1, in the layout of targetValue.
func (f family) dnatToLoaded() exprs {
	return exprs{&expr.NAT{
		Type:        expr.NATTypeDestNAT,
		Family:      uint32(f.number),
		RegAddrMin:  register1,
		RegProtoMin: registerAt(f.addressSize),
		Specified:   true,
	}}
}

// dnatToSelf translates the connection to the destination that it already has.
func (f family) dnatToSelf() exprs {
	translate := &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.number), RegAddrMin: register1}
	return rule(f.loadDestination(), exprs{translate})
}

// redirect translates the connection to an address of the node itself.
func redirect() exprs { return exprs{&expr.Redir{}} }
