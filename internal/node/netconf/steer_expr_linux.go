package netconf

import (
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/steering"
)

// This file has the conditions and actions that only the steering rules need.

func returnFromChain() exprs { return exprs{&expr.Verdict{Kind: expr.VerdictReturn}} }

func arrivedOn(interfaceIndex int) exprs {
	return metaIs(expr.MetaKeyIIF, nativeEndian32(uint32(interfaceIndex))...)
}

func leavesBy(interfaceIndex int) exprs {
	return metaIs(expr.MetaKeyOIF, nativeEndian32(uint32(interfaceIndex))...)
}

func loadPriority(register uint32) exprs { return loadMeta(expr.MetaKeyPRIORITY, register) }

// storePriority sets the packet's priority from register1.
func storePriority() exprs {
	return exprs{&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: register1, SourceRegister: true}}
}

func setPriority(value uint32) exprs {
	return rule(loadConstant(register1, nativeEndian32(value)...), storePriority())
}

// setPriorityFrom looks up the key that starts in register1, and makes its value the packet's priority.
// A value that is the key of another lookup must go this way, or nft aborts when it lists the rule.
func setPriorityFrom(m *set) exprs { return rule(lookUpMap(m, register1), storePriority()) }

func priorityIn(s *set) exprs    { return rule(loadPriority(register1), inSet(s)) }
func priorityNotIn(s *set) exprs { return rule(loadPriority(register1), notInSet(s)) }

func priorityIs(value uint32) exprs { return metaIs(expr.MetaKeyPRIORITY, nativeEndian32(value)...) }

// priorityBitsAre matches if the bits of the packet's priority that are in the mask equal the value.
func priorityBitsAre(mask, value uint32) exprs {
	return rule(
		loadPriority(register1), maskRegister(register1, nativeEndian32(mask)...), equals(nativeEndian32(value)...))
}

// loadFlagKey loads the key of a set that stands for a flag. It is the same for all packets of a family.
func loadFlagKey() exprs { return loadMeta(expr.MetaKeyPROTOCOL, register1) }

func flagIsSet(flag *set) exprs   { return rule(loadFlagKey(), inSet(flag)) }
func flagIsClear(flag *set) exprs { return rule(loadFlagKey(), notInSet(flag)) }

// updateMap adds the key that starts in register1 to a map, or restarts its timeout. It changes no existing value.
func updateMap(m *set, valueRegister uint32, timeout time.Duration) exprs {
	return exprs{&expr.Dynset{
		SrcRegKey: register1, SrcRegData: valueRegister, SetName: m.name, Operation: unix.NFT_DYNSET_OP_UPDATE,
		Timeout: timeout,
	}}
}

// deleteFromMap deletes the key that starts in register1. The kernel asks for a value, and ignores it.
func deleteFromMap(m *set, valueRegister uint32) exprs {
	return exprs{&expr.Dynset{
		SrcRegKey: register1, SrcRegData: valueRegister, SetName: m.name, Operation: dynsetDelete,
	}}
}

// exceedsRate matches if the key that starts in register1 has come more often than so many times a second.
// It allows a burst of five seconds' worth.
func exceedsRate(rates *set, perSecond uint32) exprs {
	limit := &expr.Limit{
		Type: expr.LimitTypePkts, Rate: uint64(perSecond), Unit: expr.LimitTimeSecond, Burst: 5 * perSecond, Over: true,
	}
	return exprs{&expr.Dynset{
		SrcRegKey: register1, SetName: rates.name, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: exprs{limit},
	}}
}

// loadClientKey loads the key of the packet's port, followed by its source address.
func (f family) loadClientKey() exprs {
	return rule(f.loadPortKey(), loadHeader(f.source, f.addressSize, registerAt(f.addressSize+8)))
}

// clientKeySize is the number of bytes that loadClientKey loads.
func (f family) clientKeySize() uint32 { return 2*f.addressSize + 8 }

// loadFlowKey loads the client's key followed by the source port.
func (f family) loadFlowKey() exprs {
	return rule(f.loadClientKey(), loadPort(sourcePort, registerAt(f.clientKeySize())))
}

// loadFlowAndNode loads the flow's key followed by the node in the packet's priority.
func (f family) loadFlowAndNode() exprs { return rule(f.loadFlowKey(), loadPriority(f.nodeRegister())) }

// loadFoundKey is like loadFlowAndNode, without the protocol.
func (f family) loadFoundKey() exprs {
	size := f.addressSize
	return rule(
		f.loadDestination(), loadPort(destinationPort, registerAt(size)),
		loadHeader(f.source, size, registerAt(size+4)), loadPort(sourcePort, registerAt(2*size+4)),
		loadPriority(registerAt(2*size+8)))
}

// nodeRegister is where loadFlowAndNode puts the node.
func (f family) nodeRegister() uint32 { return registerAt(f.clientKeySize() + 4) }

// wouldLeaveBy matches if the kernel's routes lead the packet's destination out of an interface.
func wouldLeaveBy(interfaceIndex int) exprs {
	loadInterface := exprs{&expr.Fib{Register: register1, FlagDADDR: true, ResultOIF: true}}
	return rule(loadInterface, equals(nativeEndian32(uint32(interfaceIndex))...))
}

// loadBucket loads the packet's priority followed by one of count buckets. Each seed gives an independent hash, which
// is the same on every node. The hash covers the source address, and unless byClient is true the source port.
func (f family) loadBucket(count int, seed uint32, byClient bool) exprs {
	const source = register2
	hash := &expr.Hash{
		Type: expr.HashTypeJenkins, SourceRegister: source, Length: f.addressSize, DestRegister: registerAt(4),
		Modulus: uint32(count), Seed: seed,
	}
	input := loadHeader(f.source, f.addressSize, source)
	if !byClient {
		input = rule(input, loadPort(sourcePort, registerAt(16+f.addressSize)))
		hash.Length += 4
	}
	return rule(loadPriority(register1), input, exprs{hash})
}

// loadRandom loads a number that is at least first, and less than first plus count.
func loadRandom(first, count int, register uint32) exprs {
	return exprs{&expr.Numgen{
		Type: unix.NFT_NG_RANDOM, Offset: uint32(first), Modulus: uint32(count), Register: register,
	}}
}

// loadNumber loads a constant. nft cannot list a key that has a constant in it, so this draws one number out of one.
func loadNumber(number int, register uint32) exprs { return loadRandom(number, 1, register) }

func (f family) messageOffset() uint32 {
	if f.isIPv4() {
		return ipv4TTL
	}
	return ipv6HopLimit
}

func (f family) protocolOffset() uint32 {
	if f.isIPv4() {
		return ipv4Protocol
	}
	return ipv6NextHeader
}

func (f family) loadMessage() exprs { return loadHeader(f.messageOffset(), 1, register1) }

func (f family) messageIs(m steering.Message) exprs { return rule(f.loadMessage(), equals(byte(m))) }

func (f family) messageBetween(lowest, highest steering.Message) exprs {
	return rule(f.loadMessage(), exprs{&expr.Range{
		Op: expr.CmpOpEq, Register: register1, FromData: []byte{byte(lowest)}, ToData: []byte{byte(highest)},
	}})
}

// messageIsReturned matches a request that has come back, which is even.
func (f family) messageIsReturned() exprs {
	return rule(f.loadMessage(), maskRegister(register1, 1), equals(0))
}

// setMessage prepares a packet to arrive with a message. Sending it lowers the TTL or hop limit by one.
func (f family) setMessage(m steering.Message) exprs {
	if !f.isIPv4() {
		return rule(loadConstant(register1, byte(m)+1), storeHeader(ipv6HopLimit, 1, register1))
	}
	// A checksum is updated 16 bits at a time, so the protocol is written again along with the TTL.
	return rule(
		loadHeader(ipv4TTL, 2, register1), andThenXor([]byte{0, 0xff}, []byte{byte(m) + 1, 0}),
		exprs{payloadWriteWithChecksum(expr.PayloadBaseNetworkHeader, ipv4TTL, 2, register1, ipv4Checksum)})
}

// andThenXor changes register1.
func andThenXor(and, xor []byte) exprs {
	return exprs{&expr.Bitwise{
		SourceRegister: register1, DestRegister: register1, Len: uint32(len(and)), Mask: and, Xor: xor,
	}}
}

func connectionStatusHas(bit uint32) exprs {
	mask := nativeEndian32(bit)
	return rule(loadConntrack(expr.CtKeySTATUS), maskRegister(register1, mask...), notEquals(0, 0, 0, 0))
}

// isKnownFlow matches a packet of a flow that this node has passed on before, and an ICMP error about one.
// Unlike the state "established", it does not depend on whether there has been a reply.
func isKnownFlow() exprs {
	const statusConfirmed = 1 << 3 // IPS_CONFIRMED in linux/netfilter/nf_conntrack_common.h
	return connectionStatusHas(statusConfirmed)
}

func tcpFlagsAre(mask, value byte) exprs {
	return rule(
		isProtocol(unix.IPPROTO_TCP),
		loadTransport(tcpFlags, 1, register1), maskRegister(register1, mask), equals(value))
}

// forOpeningPackets returns a rule with these parts for each kind of packet that always starts a new flow:
// a TCP SYN, and an SCTP INIT, which alone has the verification tag zero.
// https://www.rfc-editor.org/rfc/rfc9260#section-8.5.1
func forOpeningPackets(parts ...exprs) []exprs {
	const sctpVerificationTag = 4
	isInit := rule(isProtocol(unix.IPPROTO_SCTP), loadTransport(sctpVerificationTag, 4, register1), equals(0, 0, 0, 0))
	return []exprs{
		rule(tcpFlagsAre(packet.SYN|packet.ACK, packet.SYN), rule(parts...)),
		rule(isInit, rule(parts...)),
	}
}

// forPossiblyOpeningPackets is like forOpeningPackets, and adds UDP, any of whose packets may start a flow.
func forPossiblyOpeningPackets(parts ...exprs) []exprs {
	return append(forOpeningPackets(parts...), rule(isProtocol(unix.IPPROTO_UDP), rule(parts...)))
}

// forICMPErrors returns a rule with these parts for each type of ICMP error, such as those of path MTU discovery.
// https://www.rfc-editor.org/rfc/rfc792
// https://www.rfc-editor.org/rfc/rfc4443#section-3
func (f family) forICMPErrors(parts ...exprs) (rules []exprs) {
	protocol := byte(unix.IPPROTO_ICMP)
	types := []byte{3, 11, 12}
	if !f.isIPv4() {
		protocol = unix.IPPROTO_ICMPV6
		types = []byte{1, 2, 3, 4}
	}
	for _, errorType := range types {
		rules = append(rules, rule(isProtocol(protocol), icmpIs(icmpType, errorType), rule(parts...)))
	}
	return rules
}
