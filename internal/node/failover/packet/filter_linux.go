package packet

import (
	"fmt"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/steering"
)

// program is a piece of a classic BPF program.
type program = []bpf.Instruction

var (
	accept = program{bpf.RetConstant{Val: maxFrameLength}}
	reject = program{bpf.RetConstant{Val: 0}}
)

// assembleFilter returns the socket's filter, which keeps the Services' traffic from being copied to this process.
// It accepts only ARP, NDP, berth's messages and the replies to its probes. With acceptEchoRequests, it accepts those
// too, for Interface.Reply to answer.
func assembleFilter(acceptEchoRequests bool) ([]bpf.RawInstruction, error) {
	onEchoRequest := reject
	if acceptEchoRequests {
		onEchoRequest = accept
	}
	instructions, err := bpf.Assemble(slices.Concat(
		rejectOtherHostsAndVLANs(),
		load(etherTypeOffset, 2),
		ifEqual(etherTypeIPv4, filterIPv4(onEchoRequest)),
		ifEqual(etherTypeIPv6, filterIPv6(onEchoRequest)),
		ifEqual(etherTypeARP, accept),
		ifEqual(EtherType, accept),
		reject,
	))
	if err != nil {
		return nil, fmt.Errorf("assemble the packet filter: %w", err)
	}
	return instructions, nil
}

// rejectOtherHostsAndVLANs rejects outgoing packets, those for another host, and those of a VLAN on top of
// the interface. A tag with VLAN ID 0 carries only a priority, and so passes.
func rejectOtherHostsAndVLANs() program {
	const vlanIDMask = 0x0fff
	return slices.Concat(
		program{
			bpf.LoadExtension{Num: bpf.ExtType},
			// The packet types up to this one are host, broadcast and multicast.
			bpf.JumpIf{Cond: bpf.JumpLessOrEqual, Val: unix.PACKET_MULTICAST, SkipTrue: 1},
		},
		reject,
		program{
			bpf.LoadExtension{Num: bpf.ExtVLANTagPresent},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 3},
			bpf.LoadExtension{Num: bpf.ExtVLANTag},
			bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: vlanIDMask, SkipTrue: 1},
		},
		reject,
	)
}

func filterIPv4(onEchoRequest program) program {
	const payload = ethernetHeaderLength + ipv4HeaderLength
	return slices.Concat(
		load(ethernetHeaderLength+ipv4ProtocolOffset, 1),
		ifEqual(protocolTCP, acceptTCPReply(payload, ethernetHeaderLength+ipv4TTLOffset)),
		rejectUnlessEqual(protocolICMP),
		load(payload, 1),
		ifEqual(icmpEchoRequest, onEchoRequest),
		rejectUnlessEqual(icmpEchoReply),
		acceptOwnEchoID(payload),
	)
}

func filterIPv6(onEchoRequest program) program {
	const payload = ethernetHeaderLength + ipv6HeaderLength
	return slices.Concat(
		load(ethernetHeaderLength+ipv6NextHeaderOffset, 1),
		ifEqual(protocolTCP, acceptTCPReply(payload, ethernetHeaderLength+ipv6HopLimitOffset)),
		rejectUnlessEqual(protocolICMPv6),
		load(payload, 1),
		ifEqual(neighborSolicitation, accept),
		ifEqual(neighborAdvertisement, accept),
		ifEqual(icmpv6EchoRequest, onEchoRequest),
		rejectUnlessEqual(icmpv6EchoReply),
		acceptOwnEchoID(payload),
	)
}

// acceptTCPReply accepts the TCP segment at offset if it acknowledges a TCPProbe, or is a SteeringTest that has come
// back. It rejects any other.
func acceptTCPReply(offset, hopLimitOffset uint32) program {
	return slices.Concat(
		load(offset+tcpAcknowledgmentOffset, 4),
		ifEqual(initialSequenceNumber+1, accept),
		rejectUnlessEqual(steeringTestAcknowledgment),
		load(hopLimitOffset, 1),
		rejectUnlessEqual(uint32(steering.Test.Returned())),
		accept,
	)
}

// acceptOwnEchoID accepts the echo message at offset if it has the election's identifier, and otherwise rejects it.
func acceptOwnEchoID(offset uint32) program {
	return slices.Concat(load(offset+echoIdentifierOffset, 2), rejectUnlessEqual(EchoID), accept)
}

// load loads size bytes of the packet, for the comparisons that follow.
func load(offset uint32, size int) program { return program{bpf.LoadAbsolute{Off: offset, Size: size}} }

// ifEqual runs then, which must accept or reject, if the loaded value is v.
func ifEqual(v uint32, then program) program {
	jump := bpf.JumpIf{Cond: bpf.JumpEqual, Val: v, SkipFalse: uint8(len(then))}
	return slices.Concat(program{jump}, then)
}

// rejectUnlessEqual rejects the packet unless the loaded value is v.
func rejectUnlessEqual(v uint32) program {
	return slices.Concat(program{bpf.JumpIf{Cond: bpf.JumpEqual, Val: v, SkipTrue: 1}}, reject)
}
