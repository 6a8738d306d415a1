package netconf

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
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
	targetID := registerAt(f.clientKeySize())
	loadClientAndTargetID := rule(f.loadClientKey(), loadPriority(targetID))
	translateForClient := rule(
		r.loadAffinityTarget(), loadClientAndTargetID, updateMap(r.clients, targetID), r.chooseTargets(), translate)

	var chooseAny []exprs
	chooseForClient := []exprs{
		rule(r.chooseClientsTarget(), translateForClient),
		rule(loadClientAndTargetID, deleteFromMap(r.clients, targetID)),
	}
	for count := 1; count <= maxExactSlots+1; count++ {
		loadSlot := rule(
			priorityBitsAre(kindMask, targetsKind(count)),
			loadPriority(register1), loadRandom(0, slotCount(count), registerAt(4)))
		chooseAny = append(chooseAny, rule(loadSlot, lookUpMap(r.slots, registerAt(r.targetOffset())), translate))
		chooseForClient = append(chooseForClient,
			rule(r.chooseTargets(), loadSlot, setPriorityFrom(r.affinitySlots), translateForClient))
	}
	// If no more clients can be remembered, the flow gets any endpoint.
	r.addChain("translate_for_client", append(chooseForClient, r.chooseTargets())...)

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

func (r steerRules) isToBeDelivered() exprs {
	return rule(priorityBitsAre(kindTargetsMask, kindTargets), arrivedOn(r.InterfaceIndex))
}

// addBlockDetection adds the rules that notice when this node drops the connections that it delivers.
//
// A NetworkPolicy is applied before masquerading, so it sees the client's address if the pod is on this node, and
// another node's address otherwise. One that admits only the nodes would thus admit no steered connection. Such pods
// are left to kube-proxy. Each CPU is tracked apart, because another one may be between the two hooks at any moment.
func (r steerRules) addBlockDetection() {
	f := r.f
	loadKey := rule(
		f.loadDestination(), loadPort(destinationPort, registerAt(f.addressSize)),
		loadMeta(expr.MetaKeyCPU, registerAt(f.addressSize+4)))
	r.addChain("note_tried",
		rule(loadKey, inSet(r.tried), loadKey, notInSet(r.passed), loadPriority(register1), addToSet(r.blocked)),
		rule(loadKey, addToSet(r.tried)))
	r.addChain("translated",
		append(forPossiblyOpeningPackets(isTranslated(), jump("note_tried")), clearPriority())...)
	r.addFilterChain("after_nat", nftables.ChainHookPrerouting, priorityAfterKubeProxy,
		rule(r.isToBeDelivered(), goTo("translated")))

	notePassed := rule(isNewConnection(), arrivedOn(r.InterfaceIndex), isTranslated(), loadKey, addToSet(r.passed))
	r.addFilterChain("forward", nftables.ChainHookForward, priorityLatest, notePassed)
	r.addFilterChain("input", nftables.ChainHookInput, priorityLatest, notePassed)
}
