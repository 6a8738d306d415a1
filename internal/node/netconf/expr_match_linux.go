package netconf

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file has the conditions of nftables rules. Each function returns expressions that match the packets which its
// name describes.

// headerIs matches bytes of the IP or ARP header.
func headerIs(offset uint32, data ...byte) exprs {
	return rule(loadHeader(offset, uint32(len(data)), register1), equals(data...))
}

// icmpIs matches bytes of the ICMP message.
func icmpIs(offset uint32, data ...byte) exprs {
	return rule(loadICMP(offset, uint32(len(data)), register1), equals(data...))
}

func metaIs(key expr.MetaKey, data ...byte) exprs {
	return rule(loadMeta(key, register1), equals(data...))
}

func isProtocol(protocol byte) exprs { return metaIs(expr.MetaKeyL4PROTO, protocol) }

func hasEtherType(number uint16) exprs { return metaIs(expr.MetaKeyPROTOCOL, bigEndian16(number)...) }

// hasPacketType matches by the frame's destination: PACKET_HOST is for this node's MAC, PACKET_OTHERHOST for another.
func hasPacketType(packetType byte) exprs { return metaIs(expr.MetaKeyPKTTYPE, packetType) }

// hasVLAN matches a frame with a VLAN tag of the type. It skips VLAN 0, whose tag only carries a priority.
func hasVLAN(tagType uint16) exprs {
	return rule(
		loadFrame(etherType, 2, register1), equals(bigEndian16(tagType)...),
		loadFrame(etherVLANTag, 2, register1), maskRegister(register1, 0x0f, 0xff), notEquals(0, 0))
}

// isICMPv6 is for tables of the family netdev. It matches only packets without extension headers.
func isICMPv6() exprs {
	return rule(hasEtherType(unix.ETH_P_IPV6), headerIs(ipv6NextHeader, unix.IPPROTO_ICMPV6))
}

func arrivedOnLoopback() exprs { return metaIs(expr.MetaKeyIIF, nativeEndian32(loopbackIndex)...) }

func arrivedOnEthernet() exprs {
	return metaIs(expr.MetaKeyIIFTYPE, binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)...)
}

func outputInterfaceIs(name string) exprs {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return metaIs(expr.MetaKeyOIFNAME, padded...)
}

// match matches the packets of the family.
func (f family) match() exprs {
	if f.isImplied {
		return nil
	}
	return metaIs(expr.MetaKeyNFPROTO, f.number)
}

// loadDestination matches the packets of the family, and loads their destination address into register1.
func (f family) loadDestination() exprs {
	return rule(f.match(), loadHeader(f.destination, f.addressSize, register1))
}

// loadPortKey loads the packet's destination address, protocol and port, in the layout of portKey.
func (f family) loadPortKey() exprs {
	return rule(
		f.loadDestination(),
		loadMeta(expr.MetaKeyL4PROTO, registerAt(f.addressSize)),
		loadPort(destinationPort, registerAt(f.addressSize+4)))
}

func (f family) destinationIn(s *set) exprs { return rule(f.loadDestination(), inSet(s)) }

func (f family) destinationPortIn(s *set) exprs { return rule(f.loadPortKey(), inSet(s)) }

// destinationPortAndSourceIn looks up the port's key followed by the source address, cut to a prefix length.
func (f family) destinationPortAndSourceIn(s *set, prefixLength int) exprs {
	source := registerAt(f.addressSize + 8)
	mask := net.CIDRMask(prefixLength, int(8*f.addressSize))
	return rule(f.loadPortKey(), loadHeader(f.source, f.addressSize, source), maskRegister(source, mask...), inSet(s))
}

// destinationAndMACIn looks up the destination address followed by the frame's destination MAC.
func (f family) destinationAndMACIn(s *set) exprs {
	loadMAC := loadFrame(etherDestination, 6, registerAt(f.addressSize))
	return rule(arrivedOnEthernet(), f.loadDestination(), loadMAC, inSet(s))
}

func destinationPortIs(port Port) exprs {
	return rule(isProtocol(port.Protocol), loadPort(destinationPort, register1), equals(bigEndian16(port.Number)...))
}

func destinationIs(addr netip.Addr, port Port) exprs {
	return rule(familyOf(addr).loadDestination(), equals(addr.AsSlice()...), destinationPortIs(port))
}

func destinationInPrefix(prefix netip.Prefix) exprs {
	return rule(familyOf(prefix.Addr()).loadDestination(), inPrefix(prefix))
}

// sourceInPrefix must follow a condition that matches the prefix's family.
func sourceInPrefix(prefix netip.Prefix) exprs {
	f := familyOf(prefix.Addr())
	return rule(loadHeader(f.source, f.addressSize, register1), inPrefix(prefix))
}

// inPrefix matches if the address in register1 is in the prefix.
func inPrefix(prefix netip.Prefix) exprs {
	mask := net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())
	return rule(maskRegister(register1, mask...), equals(prefix.Masked().Addr().AsSlice()...))
}

// destinationIsLocal matches if the kernel's routes deliver the packet to the node itself.
func destinationIsLocal() exprs {
	loadAddressType := exprs{&expr.Fib{Register: register1, FlagDADDR: true, ResultADDRTYPE: true}}
	return rule(loadAddressType, equals(nativeEndian32(unix.RTN_LOCAL)...))
}

func connectionStateIn(states uint32) exprs {
	mask := nativeEndian32(states)
	return rule(loadConntrack(expr.CtKeySTATE), maskRegister(register1, mask...), notEquals(0, 0, 0, 0))
}

func isEstablished() exprs {
	return connectionStateIn(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
}

func isNewConnection() exprs { return connectionStateIn(expr.CtStateBitNEW) }

func isReplyDirection() exprs {
	const reply = 1 // IP_CT_DIR_REPLY in linux/netfilter/nf_conntrack_tuple_common.h
	return rule(loadConntrack(expr.CtKeyDIRECTION), equals(reply))
}

// statusDNAT is IPS_DST_NAT in linux/netfilter/nf_conntrack_common.h.
const statusDNAT = 1 << 5

// isTranslated matches a connection whose destination NAT has changed.
func isTranslated() exprs { return connectionStatusHas(statusDNAT) }

// isNotTranslated matches a connection whose destination NAT has not changed.
func isNotTranslated() exprs {
	mask := nativeEndian32(statusDNAT)
	return rule(loadConntrack(expr.CtKeySTATUS), maskRegister(register1, mask...), equals(0, 0, 0, 0))
}
