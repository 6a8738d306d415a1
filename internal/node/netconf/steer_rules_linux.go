package netconf

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/steering"
)

// A steering table has the rules of both roles, since every node has both. steer_holder_linux.go has those that
// choose a node for a client's packet, and steer_deliver_linux.go those that give it to a pod. This file has the way
// in and the way out. docs/design/steering.md describes the protocol.

// The priorities of the steering table's chains.
const (
	// prioritySteer is after the firewall, which applies the source ranges, and after conntrack has reassembled
	// fragments. So the rules always see a packet's ports.
	prioritySteer = -140
	// priorityDeliver is after the reserved ports and before kube-proxy's NAT.
	priorityDeliver = -118
	// priorityEarliest and priorityLatest enclose every other program's chains.
	priorityEarliest = -450
	priorityLatest   = 450
)

// The chains of a steering table that rules in several files lead to.
const (
	fromClientChain = "from_client"
	returnedChain   = "returned"
	foundChain      = "found"
	icmpErrorChain  = "icmp_error"
	deliverChain    = "deliver"
	// knownClientChain delivers a new flow of a client that has a pod here under sessionAffinity.
	knownClientChain = "known_client"
	// transmitChain sends a copy of the packet to the node in its priority, and forwardChain drops the original too.
	transmitChain = "transmit"
	forwardChain  = "forward_to_node"
)

// A command is a packet on lo, as for a Responder. After its IP header come the tag (4 bytes), the command (1),
// padding (3) and an argument.
const (
	commandRenew = iota + 1
	commandNodeDown
	commandNodeUp
	commandAddressChanged
	commandAllChanged

	steerCommandOffset  = 4
	steerArgumentOffset = 8
)

// SteerSettings is what the rules of a steering table depend on.
type SteerSettings struct {
	InterfaceIndex int
	MAC            [6]byte
	// LooseTCP is true if conntrack picks up a TCP connection in mid-stream, as it does by default.
	LooseTCP bool
}

// steerRules builds the rules of one steering table.
type steerRules struct {
	*table
	steerSets
	SteerSettings
	f family
	// tag distinguishes this table's commands and test packets from those of other interfaces.
	tag []byte
}

// addChains adds all chains. Each comes after those that it leads to, because the kernel needs them in that order.
func (r steerRules) addChains() {
	r.addTransmitChains()
	r.addDeliverChains()
	r.addHolderChains()
	r.addPeerChains()
	r.addCommandChains()

	f := r.f
	hasMessage := f.messageBetween(steering.LowestMessage, steering.HighestMessage)
	fromPeer := rule(hasMessage, loadFrame(etherSource, 6, register1), inSet(r.peerMACs))
	r.addChain("arrived", slices.Concat(
		[]exprs{
			rule(fromPeer, f.destinationIn(r.pool), goTo("from_peer")),
			rule(fromPeer, r.isTest(), goTo("test")),
			// The address may be one that this node has yet to learn of. kube-proxy would reset its connections.
			rule(fromPeer, wouldLeaveBy(r.InterfaceIndex), goTo("from_peer")),
			rule(isKnownFlow(), accept()),
			rule(f.loadDestination(), notInSet(r.steered), accept()),
			// The sender may be a node that this one does not know yet, so steering the packet again could loop it.
			rule(hasMessage, accept()),
			// This is the election's TCP probe, which asks whether this node's own kube-proxy works.
			rule(loadFrame(etherSource, 6, register1), inSet(r.peerMACs), isElectionTCPProbe(), accept()),
			rule(flagIsClear(r.running), accept()),
			r.acceptOutOfWindow(),
			rule(isProtocol(unix.IPPROTO_TCP), goTo(fromClientChain)),
			rule(isProtocol(unix.IPPROTO_UDP), goTo(fromClientChain)),
			rule(isProtocol(unix.IPPROTO_SCTP), goTo(fromClientChain)),
		},
		// An error quotes a packet, which only the conntrack of the flow's node can recognize.
		f.forICMPErrors(goTo(icmpErrorChain)),
	)...)

	// With br_netfilter, the hook also sees the frames that a bridge only passes on.
	isForThisNode := rule(arrivedOn(r.InterfaceIndex), loadFrame(etherDestination, 6, register1), equals(r.MAC[:]...))
	r.addFilterChain("prerouting", nftables.ChainHookPrerouting, prioritySteer, rule(isForThisNode, goTo("arrived")))
}

func (r steerRules) steeringFamily() steering.Family {
	if r.f.isIPv4() {
		return steering.IPv4
	}
	return steering.IPv6
}

// isTest matches a test packet, and a command.
func (r steerRules) isTest() exprs {
	_, destination := r.steeringFamily().TestAddresses()
	return rule(r.f.loadDestination(), equals(destination.AsSlice()...))
}

func isElectionTCPProbe() exprs {
	const sequenceNumber = 4
	return rule(
		isProtocol(unix.IPPROTO_TCP),
		loadTransport(sequenceNumber, 4, register1), equals(packet.TCPProbeSequenceNumber()...))
}

// acceptOutOfWindow keeps a segment here that conntrack has refused for its sequence number. It belongs to a connection
// on this node, which would be reset if the segment were searched for in vain. Where conntrack picks up connections in
// mid-stream, it calls a plain acknowledgment invalid only if it has its connection. Elsewhere it resets none.
func (r steerRules) acceptOutOfWindow() exprs {
	if !r.LooseTCP {
		return exprs{&expr.Verdict{Kind: expr.VerdictContinue}}
	}
	const controlFlags = packet.SYN | packet.ACK | packet.FIN | packet.RST
	return rule(connectionStateIn(expr.CtStateBitINVALID), tcpFlagsAre(controlFlags, packet.ACK), accept())
}

// addPeerChains adds the rules for a packet that another node has sent with a message.
// A packet of a known flow stays here, whatever its message. docs/design/steering.md has a table of the others.
func (r steerRules) addPeerChains() {
	f := r.f
	giveBack := rule(r.chooseSender(), goTo(forwardChain))
	// A returned test is dropped later. With br_netfilter, these rules see it before the election's socket does.
	r.addChain("test", rule(f.messageIs(steering.Test), giveBack))

	// The holder needs to remember a flow only if it did not find it on its first try.
	r.addChain("known", slices.Concat(
		[]exprs{
			rule(f.messageIs(steering.Ask(0)), accept()),
			rule(f.messageIs(steering.Offer(0)), accept()),
			rule(f.messageIs(steering.Cached), accept()),
			rule(f.messageIsReturned(), accept()),
		},
		f.forICMPErrors(accept()),
		[]exprs{
			rule(r.chooseSender(), f.setMessage(steering.Found), jump(transmitChain)),
			rule(clearPriority(), accept()),
		},
	)...)

	r.addChain("from_peer",
		rule(f.messageIs(steering.Found), goTo(foundChain)),
		rule(isKnownFlow(), goTo("known")),
		rule(f.messageIsReturned(), goTo(returnedChain)),
		r.acceptOutOfWindow(),
		rule(f.messageIs(steering.Copy), drop()),
		rule(f.messageBetween(steering.Offer(0), steering.Offer(steering.MaxOffers)), jump(deliverChain)),
		rule(f.messageIs(steering.Force), jump(deliverChain)),
		rule(f.messageIs(steering.Force), clearPriority(), accept()),
		rule(f.destinationPortIn(r.affinity), jump(knownClientChain)),
		giveBack)
}

// chooseSender puts the node that sent the frame into the packet's priority.
func (r steerRules) chooseSender() exprs {
	return rule(loadFrame(etherSource, 6, register1), setPriorityFrom(r.peers))
}

func clearPriority() exprs { return setPriority(0) }

// addTransmitChains adds the rules that send a packet to another node. nftables can do that only by duplicating it,
// and the copy then leaves as if a program on this node had sent it, without connection tracking.
func (r steerRules) addTransmitChains() {
	const dontFragment = 0x40
	var transmit, afterOutput []exprs
	if r.f.isIPv4() {
		// Duplicating sets Don't Fragment, which would keep a long datagram from a pod with a smaller MTU.
		transmit = append(transmit, rule(
			loadHeader(ipv4Fragment, 1, register1), maskRegister(register1, dontFragment), equals(0),
			loadPriority(register1), setBits(nativeEndian32(flagMayFragment)...), storePriority()))
		afterOutput = append(afterOutput, rule(
			priorityBitsAre(flagMayFragment, flagMayFragment),
			loadHeader(ipv4Fragment, 2, register1), maskRegister(register1, ^byte(dontFragment), 0xff),
			exprs{payloadWriteWithChecksum(expr.PayloadBaseNetworkHeader, ipv4Fragment, 2, register1, ipv4Checksum)}))
	}
	transmit = append(transmit, rule(
		loadPriority(register1), maskRegister(register1, nativeEndian32(^uint32(flagMayFragment))...),
		lookUpMap(r.nextHops, register1),
		loadConstant(register2, nativeEndian32(uint32(r.InterfaceIndex))...),
		exprs{&expr.Dup{RegAddr: register1, RegDev: register2, IsRegDevSet: true}}))
	r.addChain(transmitChain, transmit...)
	r.addChain(forwardChain, jump(transmitChain), drop())

	// IPVS would take the copy for a local client's, and translate it. So its protocol number is changed to one that
	// nothing uses while it passes the output hook. Doing the same again restores the number and the checksum.
	const protocolBits = 0xe0
	toggleProtocol := rule(
		loadHeader(r.f.protocolOffset(), 1, register1), andThenXor([]byte{0xff}, []byte{protocolBits}),
		storeHeader(r.f.protocolOffset(), 1, register1))
	isCopy := rule(priorityBitsAre(kindMask, kindNode), leavesBy(r.InterfaceIndex))
	r.addChain("restore", slices.Concat([]exprs{toggleProtocol}, afterOutput, []exprs{clearPriority()})...)
	r.addFilterChain("before_output", nftables.ChainHookOutput, priorityEarliest, rule(isCopy, toggleProtocol))
	r.addFilterChain("after_output", nftables.ChainHookOutput, priorityLatest, rule(isCopy, goTo("restore")))
}

// addCommandChains adds the rules that carry out the agent's commands, and send its test packets.
func (r steerRules) addCommandChains() {
	f := r.f
	header := f.headerSize()
	on := func(command byte) exprs { return headerIs(header+steerCommandOffset, command) }
	loadArgument := func(size uint32) exprs { return loadHeader(header+steerArgumentOffset, size, register1) }
	r.addChain(commandsChain,
		rule(on(commandRenew), loadFlagKey(), addToSet(r.running)),
		rule(on(commandNodeDown), loadArgument(4), addToSet(r.down)),
		rule(on(commandNodeUp), loadArgument(4), deleteFromSet(r.down)),
		rule(on(commandAddressChanged), loadArgument(f.addressSize), addToSet(r.changed)),
		rule(on(commandAllChanged), loadFlagKey(), addToSet(r.allChanged)),
		rule(on(commandAllChanged), loadFlagKey(), addToSet(r.unsettled)),
		drop())

	isOwn := rule(arrivedOnLoopback(), r.isTest(), headerIs(header+packet.SteeringTestTagOffset, r.tag...))
	sendTest := rule(
		loadHeader(header+packet.SteeringTestNodeOffset, 4, register1), storePriority(),
		f.setMessage(steering.Test), goTo(forwardChain))
	r.addFilterChain("from_agent", nftables.ChainHookPrerouting, priorityBeforeConntrack-1,
		rule(isOwn, isProtocol(commandProtocol), goTo(commandsChain)),
		rule(isOwn, isProtocol(unix.IPPROTO_TCP), sendTest))
}

func (f family) headerSize() uint32 {
	if f.isIPv4() {
		return ipv4HeaderSize
	}
	return ipv6HeaderSize
}
