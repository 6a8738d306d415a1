package netconf

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/failover/packet"
)

// This file has the steering rules that give a new flow to a pod on this node. kube-proxy cannot do that under
// externalTrafficPolicy: Cluster, where it would pick a pod on any node, and the flow would then need both nodes.

// kubeProxyMasqueradeMark makes kube-proxy's rules masquerade a packet, and let it pass a FORWARD policy of DROP.
// It is kube-proxy's default bit, 14.
const kubeProxyMasqueradeMark = 1 << 14

// addDeliverChains adds deliverChain and knownClientChain. Each accepts a packet with the ID of a list of endpoints in
// its priority, or else returns. The NAT chain then translates the packet to one of those.
func (r steerRules) addDeliverChains() {
	f := r.f
	r.addChain(deliverChain,
		rule(flagIsClear(r.running), returnFromChain()),
		rule(r.chooseTargets(), priorityNotIn(r.blocked), accept()),
		// Under externalTrafficPolicy: Local, kube-proxy too picks a pod on this node, and may have a way to it.
		rule(f.destinationPortIn(r.local), r.chooseTargets(), clearPriority(), accept()))
	r.addChain(knownClientChain, forPossiblyOpeningPackets(
		r.chooseClientsTarget(), r.loadAffinityTarget(), goTo(deliverChain))...)

	r.addTranslateChains()
	r.addBlockDetection()
}

// chooseTargets puts the ID of the port's list of endpoints into the packet's priority.
func (r steerRules) chooseTargets() exprs { return rule(r.f.loadPortKey(), setPriorityFrom(r.serving)) }

// targetOffset is where in the registers an endpoint is kept: after a client's key and one more number.
func (r steerRules) targetOffset() uint32 { return r.f.clientKeySize() + 4 }

// loadAffinityTarget matches if the port still has the endpoint whose ID is in the packet's priority, and loads it.
func (r steerRules) loadAffinityTarget() exprs {
	return rule(
		r.f.loadPortKey(), loadPriority(registerAt(r.f.addressSize+8)),
		lookUpMap(r.affinityTargets, registerAt(r.targetOffset())))
}

// chooseClientsTarget puts the ID of the client's endpoint into the packet's priority.
func (r steerRules) chooseClientsTarget() exprs {
	return rule(r.f.loadClientKey(), setPriorityFrom(r.clients))
}

func (r steerRules) addTranslateChains() {
	f := r.f
	translate := exprs{&expr.NAT{
		Type:        expr.NATTypeDestNAT,
		Family:      uint32(f.number),
		RegAddrMin:  registerAt(r.targetOffset()),
		RegProtoMin: registerAt(r.targetOffset() + f.addressSize),
		Specified:   true,
	}}
	r.addAffinityChains(translate)

	var chooseAny []exprs
	for count := 1; count <= maxExactSlots+1; count++ {
		chooseAny = append(chooseAny, rule(
			priorityBitsAre(kindMask, targetsKind(count)),
			loadPriority(register1), loadRandom(0, slotCount(count), registerAt(4)),
			lookUpMap(r.slots, registerAt(r.targetOffset())), translate))
	}

	masquerade := rule(
		loadMeta(expr.MetaKeyMARK, register1), setBits(nativeEndian32(kubeProxyMasqueradeMark)...),
		exprs{&expr.Meta{Key: expr.MetaKeyMARK, Register: register1, SourceRegister: true}})
	r.addChain("translate", slices.Concat(
		[]exprs{
			rule(f.loadPortKey(), notInSet(r.local), masquerade),
			rule(f.destinationPortIn(r.affinity), jump("translate_for_client")),
		},
		chooseAny,
	)...)
	r.addNATChain("nat", nftables.ChainHookPrerouting, priorityDeliver, rule(r.isToBeDelivered(), goTo("translate")))
}

// addAffinityChains adds the chain translate_for_client, which gives a client the endpoint that it had, if that is
// still there. Otherwise it chooses by a hash, so that a client keeps its pod even if no more can be remembered.
func (r steerRules) addAffinityChains(translate exprs) {
	f := r.f
	targetID := registerAt(f.clientKeySize())
	loadClientAndTargetID := rule(f.loadClientKey(), loadPriority(targetID))

	var remember []exprs
	for i, timeout := range affinityTimeouts {
		remember = append(remember,
			rule(f.destinationPortIn(r.byTimeout[i]), loadClientAndTargetID, updateMap(r.clients, targetID, timeout)))
	}
	// The chain after_nat needs the list's ID in the priority again.
	r.addChain("remember_client", append(remember, rule(r.loadAffinityTarget(), r.chooseTargets(), translate))...)

	choose := []exprs{
		rule(r.chooseClientsTarget(), r.loadAffinityTarget(), goTo("remember_client")),
		rule(loadClientAndTargetID, deleteFromMap(r.clients, targetID)),
		r.chooseTargets(),
	}
	const seed = firstSeed + hashAttempts // It differs from those that have brought the client to this node.
	for count := 1; count <= maxExactSlots+1; count++ {
		choose = append(choose, rule(
			priorityBitsAre(kindMask, targetsKind(count)),
			f.loadBucket(slotCount(count), seed, true), setPriorityFrom(r.affinitySlots), goTo("remember_client")))
	}
	r.addChain("translate_for_client", choose...)
}

func (r steerRules) isToBeDelivered() exprs {
	return rule(priorityBitsAre(kindTargetsMask, kindTargets), arrivedOn(r.InterfaceIndex))
}

// addBlockDetection adds the rules that notice when this node drops the connections that it delivers.
//
// A NetworkPolicy is applied before masquerading, so it sees the client's address if the pod is on this node, and
// another node's address otherwise. One that admits only the nodes would thus admit no steered connection. Such pods
// are left to kube-proxy: those for which new connections have kept coming for answerTime, while none has got through.
func (r steerRules) addBlockDetection() {
	f := r.f
	loadTarget := rule(f.loadDestination(), loadPort(destinationPort, registerAt(f.addressSize)))
	r.addChain("note_tried",
		// A traceroute ends on this node, which says nothing about the pod.
		rule(f.loadMessage(), compare(expr.CmpOpLte, []byte{1}), returnFromChain()),
		rule(loadTarget, notInSet(r.tried), loadTarget, addToSet(r.justTried)),
		rule(loadTarget, notInSet(r.justTried), loadTarget, notInSet(r.passed),
			loadPriority(register1), addToSet(r.blocked)),
		rule(loadTarget, addToSet(r.tried)))
	r.addChain("translated",
		append(forPossiblyOpeningPackets(isTranslated(), jump("note_tried")), clearPriority())...)
	r.addFilterChain("after_nat", nftables.ChainHookPrerouting, priorityAfterKubeProxy,
		rule(r.isToBeDelivered(), goTo("translated")))

	// Only a reply shows that a connection got through, since eBPF and Open vSwitch apply a policy after nftables.
	// But UDP need not have replies, and a reply in SCTP is harder to recognize.
	notePassed := rule(
		isNewConnection(), arrivedOn(r.InterfaceIndex), isTranslated(),
		loadMeta(expr.MetaKeyL4PROTO, register1), notEquals(unix.IPPROTO_TCP), loadTarget, addToSet(r.passed))
	isAnswer := rule(
		isProtocol(unix.IPPROTO_TCP),
		loadTransport(tcpFlags, 1, register1), maskRegister(register1, packet.SYN|packet.RST), notEquals(0),
		isReplyDirection(), isTranslated())
	noteAnswer := rule(
		loadHeader(f.source, f.addressSize, register1), loadPort(sourcePort, registerAt(f.addressSize)),
		addToSet(r.passed))
	// A connection from a pod to a cluster IP is neither masqueraded nor from the network, and proves nothing.
	const statusSNAT = 1 << 4 // IPS_SRC_NAT in linux/netfilter/nf_conntrack_common.h
	r.addFilterChain("forward", nftables.ChainHookForward, priorityLatest,
		rule(r.isTest(), drop()), // It gets this far only on a node whose Responder has no rules.
		notePassed,
		rule(isAnswer, connectionStatusHas(statusSNAT), noteAnswer),
		rule(isAnswer, leavesBy(r.InterfaceIndex), noteAnswer))
	r.addFilterChain("input", nftables.ChainHookInput, priorityLatest, notePassed)
	r.addFilterChain("output", nftables.ChainHookOutput, priorityLatest-1, rule(isAnswer, noteAnswer))
}
