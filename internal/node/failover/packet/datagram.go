package packet

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
)

// AppendEmptyDatagram appends an IP packet that starts a UDP or SCTP flow and carries no data.
// The agent's delivery test sends these. Any protocol other than UDP is taken to be SCTP.
func AppendEmptyDatagram(b []byte, protocol byte, from, to netip.AddrPort) []byte {
	if protocol == protocolUDP {
		return appendEmptyUDP(b, from, to)
	}
	return AppendIP(b, from.Addr(), to.Addr(), defaultHopLimit, protocol, newSCTPInit(from, to))
}

// appendEmptyUDP appends an IP packet with only a UDP header.
// https://www.rfc-editor.org/rfc/rfc768
func appendEmptyUDP(b []byte, from, to netip.AddrPort) []byte {
	const (
		checksumOffset = 6
		headerLength   = 8
	)
	header := appendPorts(nil, from, to)
	header = bigEndian.AppendUint16(header, headerLength)
	header = bigEndian.AppendUint16(header, 0) // checksum
	return appendIPWithChecksum(b, from.Addr(), to.Addr(), defaultHopLimit, protocolUDP, header, checksumOffset)
}

// newSCTPInit returns an SCTP packet with an INIT chunk.
// https://www.rfc-editor.org/rfc/rfc9260#section-3.3.2
func newSCTPInit(from, to netip.AddrPort) []byte {
	const (
		checksumOffset  = 8
		initChunkType   = 1
		initChunkLength = 20
	)
	packet := appendPorts(nil, from, to)
	packet = bigEndian.AppendUint32(packet, 0) // verification tag
	packet = bigEndian.AppendUint32(packet, 0) // checksum

	packet = append(packet, initChunkType, 0)
	packet = bigEndian.AppendUint16(packet, initChunkLength)
	packet = bigEndian.AppendUint32(packet, initialSequenceNumber) // initiate tag
	packet = bigEndian.AppendUint32(packet, 0xffff)                // receiver window
	packet = bigEndian.AppendUint16(packet, 1)                     // outbound streams
	packet = bigEndian.AppendUint16(packet, 1)                     // inbound streams
	packet = bigEndian.AppendUint32(packet, 1)                     // initial TSN

	// Unlike every other field, SCTP's CRC32c has its least significant byte first.
	sum := crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli))
	binary.LittleEndian.PutUint32(packet[checksumOffset:], sum)
	return packet
}
