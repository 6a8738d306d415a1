package netconf

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// An nftables rule is a program for a small machine in the kernel. Its expressions load bytes of the packet into
// registers, compare them, and store them back. The rule ends at the first comparison that fails.
//
// This file has those basic steps. expr_match_linux.go builds conditions from them, and expr_action_linux.go actions.

// exprs is a list of nftables expressions: a rule, or a part of one.
type exprs = []expr.Any

// rule concatenates parts of a rule.
func rule(parts ...exprs) exprs { return slices.Concat(parts...) }

// The registers, of 16 bytes each. All comparisons and lookups in this package read from register1.
const (
	register1 = unix.NFT_REG_1
	register2 = unix.NFT_REG_2
	register3 = unix.NFT_REG_3
	register4 = unix.NFT_REG_4
)

// registerAt returns the 4-byte register at an offset from the start of register1.
// A concatenated set key is built by loading its fields there, one after another.
func registerAt(offset uint32) uint32 { return unix.NFT_REG32_00 + offset/4 }

func bigEndian16(value uint16) []byte { return binary.BigEndian.AppendUint16(nil, value) }

func nativeEndian32(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

func loadConstant(register uint32, data ...byte) exprs {
	return exprs{&expr.Immediate{Register: register, Data: data}}
}

// loadMeta loads something that the kernel knows about the packet, such as its interface.
func loadMeta(key expr.MetaKey, register uint32) exprs {
	return exprs{&expr.Meta{Key: key, Register: register}}
}

// loadConntrack loads a property of the packet's connection into register1.
func loadConntrack(key expr.CtKey) exprs { return exprs{&expr.Ct{Key: key, Register: register1}} }

func loadPayload(base expr.PayloadBase, offset, size, register uint32) exprs {
	return exprs{&expr.Payload{Base: base, Offset: offset, Len: size, DestRegister: register}}
}

// loadFrame loads bytes at an offset from the start of the Ethernet frame.
func loadFrame(offset, size, register uint32) exprs {
	return loadPayload(expr.PayloadBaseLLHeader, offset, size, register)
}

// loadHeader loads bytes at an offset from the start of the IP or ARP header.
func loadHeader(offset, size, register uint32) exprs {
	return loadPayload(expr.PayloadBaseNetworkHeader, offset, size, register)
}

// loadTransport loads bytes at an offset from the start of the transport header.
func loadTransport(offset, size, register uint32) exprs {
	return loadPayload(expr.PayloadBaseTransportHeader, offset, size, register)
}

// loadICMP loads bytes at an offset from the start of the ICMP message.
func loadICMP(offset, size, register uint32) exprs { return loadTransport(offset, size, register) }

// loadPort loads sourcePort or destinationPort.
func loadPort(offset, register uint32) exprs { return loadTransport(offset, 2, register) }

// payloadWrite returns an expression that writes a register into the packet, and updates no checksum.
func payloadWrite(base expr.PayloadBase, offset, size, register uint32) *expr.Payload {
	return &expr.Payload{
		OperationType:  expr.PayloadWrite,
		SourceRegister: register,
		Base:           base,
		Offset:         offset,
		Len:            size,
	}
}

// payloadWriteWithChecksum is payloadWrite that also updates the Internet checksum at an offset from the same base.
func payloadWriteWithChecksum(base expr.PayloadBase, offset, size, register, checksumOffset uint32) *expr.Payload {
	write := payloadWrite(base, offset, size, register)
	write.CsumType = expr.CsumTypeInet
	write.CsumOffset = checksumOffset
	return write
}

// storeFrame writes a register into the Ethernet header.
func storeFrame(offset, size, register uint32) exprs {
	return exprs{payloadWrite(expr.PayloadBaseLLHeader, offset, size, register)}
}

// storeHeader writes a register into the IP or ARP header, and updates no checksum.
func storeHeader(offset, size, register uint32) exprs {
	return exprs{payloadWrite(expr.PayloadBaseNetworkHeader, offset, size, register)}
}

// storeICMP writes a register into the ICMP message and updates its checksum, so the offset and size must be even.
func storeICMP(offset, size, register uint32) exprs {
	return exprs{payloadWriteWithChecksum(expr.PayloadBaseTransportHeader, offset, size, register, icmpChecksum)}
}

// storeICMPKeepChecksum writes a register into the ICMP message, and leaves the checksum as it is.
func storeICMPKeepChecksum(offset, size, register uint32) exprs {
	return exprs{payloadWrite(expr.PayloadBaseTransportHeader, offset, size, register)}
}

// maskRegister clears the bits of a register that are not in the mask.
func maskRegister(register uint32, mask ...byte) exprs {
	return exprs{&expr.Bitwise{
		SourceRegister: register,
		DestRegister:   register,
		Len:            uint32(len(mask)),
		Mask:           mask,
		Xor:            make([]byte, len(mask)),
	}}
}

// setBits sets bits in register1. The kernel offers only AND followed by XOR, so it clears them and then flips them.
func setBits(bits ...byte) exprs {
	otherBits := make([]byte, len(bits))
	for i, b := range bits {
		otherBits[i] = ^b
	}
	return exprs{&expr.Bitwise{
		SourceRegister: register1,
		DestRegister:   register1,
		Len:            uint32(len(bits)),
		Mask:           otherBits,
		Xor:            bits,
	}}
}

func compare(operator expr.CmpOp, data []byte) exprs {
	return exprs{&expr.Cmp{Op: operator, Register: register1, Data: data}}
}

func equals(data ...byte) exprs    { return compare(expr.CmpOpEq, data) }
func notEquals(data ...byte) exprs { return compare(expr.CmpOpNeq, data) }
func atLeast(data ...byte) exprs   { return compare(expr.CmpOpGte, data) }

// inSet matches if the key that starts in register1 is in the set.
func inSet(s *set) exprs { return exprs{&expr.Lookup{SourceRegister: register1, SetName: s.name}} }

func notInSet(s *set) exprs {
	return exprs{&expr.Lookup{SourceRegister: register1, SetName: s.name, Invert: true}}
}

// lookUpMap matches if the key that starts in register1 is in the map, and loads its value into a register.
func lookUpMap(m *set, destination uint32) exprs {
	lookup := &expr.Lookup{SourceRegister: register1, SetName: m.name, DestRegister: destination, IsDestRegSet: true}
	return exprs{lookup}
}
