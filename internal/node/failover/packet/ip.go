package packet

import "net/netip"

// AppendIPv4 appends a packet that must not be fragmented.
func AppendIPv4(b []byte, from, to netip.Addr, hops, protocol byte, body []byte) []byte {
	const dontFragment = 0x40
	header := len(b)
	b = be.AppendUint16(append(b, 0x45, 0), uint16(ipv4Header+len(body)))
	b = append(b, 0, 0, dontFragment, 0, hops, protocol, 0, 0)
	b = appendAddr(appendAddr(b, from), to)
	be.PutUint16(b[header+10:], checksum(0, b[header:]))
	return append(b, body...)
}

func appendIP(b []byte, from, to netip.Addr, hops, protocol byte, body []byte) []byte {
	if to.Is4() {
		return AppendIPv4(b, from, to, hops, protocol, body)
	}
	b = be.AppendUint16(append(b, 0x60, 0, 0, 0), uint16(len(body)))
	b = append(b, protocol, hops)
	return append(appendAddr(appendAddr(b, from), to), body...)
}

// appendSummed appends a packet whose body has a checksum that covers the addresses too (RFC 8200, section 8.1).
func appendSummed(b []byte, from, to netip.Addr, hops, protocol byte, body []byte, checksumOffset int) []byte {
	b = appendIP(b, from, to, hops, protocol, body)
	// In both families the addresses end the header.
	start := len(b) - len(body)
	covered := b[start-2*to.BitLen()/8:]
	be.PutUint16(b[start+checksumOffset:], checksum(uint32(len(body))+uint32(protocol), covered))
	return b
}

// checksum is the Internet checksum (RFC 1071).
func checksum(sum uint32, data []byte) uint16 {
	for ; len(data) > 1; data = data[2:] {
		sum += uint32(be.Uint16(data))
	}
	if len(data) == 1 {
		sum += uint32(data[0]) << 8
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
