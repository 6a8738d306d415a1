package plan

import (
	"slices"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

// l2Health works out from the agents' reports whether some node answers ARP or NDP for an address, and if not, why.
type l2Health struct {
	*serviceContext
	alloc  *model.Allocation
	family model.Family
}

func (s *serviceContext) l2Health(alloc *model.Allocation) l2Health {
	return l2Health{serviceContext: s, alloc: alloc, family: model.FamilyOf(alloc.Addr)}
}

// checkAnnounced keeps a new address out of the status until a node holds it and no other host answers for it.
func (h l2Health) checkAnnounced() *finding {
	if conflict := h.checkOtherHost(); conflict != nil {
		return conflict
	}
	if len(h.cluster.holdersOf(h.alloc.Addr)) == 0 {
		return h.explainNoHolder()
	}
	return nil
}

// findings returns what is wrong with a published address.
func (h l2Health) findings() []*finding {
	if conflict := h.checkOtherHost(); conflict != nil {
		return []*finding{conflict}
	}
	holders := collections.Filter(h.cluster.holdersOf(h.alloc.Addr), (*node).isReachable)
	if len(holders) == 0 {
		return []*finding{h.explainNoHolder()}
	}

	findings := []*finding{
		h.checkAgentsRun(h.alloc.Addr, holders),
		h.checkHolderAnswers(holders),
		h.checkOtherProgram(h.net.agents),
	}
	if h.svc.Local {
		findings = append(findings, h.steering(h.alloc).checkLocalEndpoints())
	}
	findings = append(findings,
		h.cluster.checkDelivery(h.alloc.Addr, holders),
		h.net.firstProblem(holders, h.interfaceName),
		h.checkInterface(holders[0]),
	)
	if !slices.ContainsFunc(holders, (*node).isIncluded) && !h.hasIncludedCandidate() {
		findings = append(findings, excludedNodesUsed())
	}
	return findings
}

func (h l2Health) interfaceName(n *node) string {
	iface, _ := n.interfaceFor(h.alloc)
	return iface.Name
}

// explainNoHolder says why no reachable node holds the address.
func (h l2Health) explainNoHolder() *finding {
	candidates, problem := h.cluster.checkL2Candidates(h.alloc)
	if problem != nil {
		return problem
	}
	if conflict := h.checkOtherProgram(candidates.allowed); conflict != nil {
		return conflict
	}

	switch {
	case len(candidates.reachable) == 0:
		return h.unanswered("the nodes that could hold it (%s) have stopped reporting", candidates.allowed).
			withFix("Bring one back.")
	case len(candidates.linkUp) == 0:
		return h.unanswered("its interface is down on %s", candidates.reachable).withFix("Bring the interface up.")
	case len(candidates.forwarding) == 0:
		return h.unanswered("kube-proxy does not forward on %s", candidates.linkUp).withFix("Start or repair it.")
	default:
		return h.explainNoTakeover(candidates.forwarding)
	}
}

// explainNoTakeover says why none of the nodes that look able to hold the address has taken it.
func (h l2Health) explainNoTakeover(candidates []*node) *finding {
	addr := h.alloc.Addr
	unreachableHolders := collections.Filter(h.cluster.holdersOf(addr), func(n *node) bool { return n.Unreachable })
	if len(unreachableHolders) > 0 {
		return failure(model.ReasonUnanswered,
			"Node %s last reported holding %s, and has stopped reporting. "+
				"No other node has taken the address, so that node may still answer for it with outdated rules.",
			listNodes(unreachableHolders), addr).
			withFix("Check the node and its connection to the API server, or shut it down.").
			asTransient()
	}
	if problem := h.net.firstProblem(candidates, h.interfaceName); problem != nil {
		return failure(model.ReasonUnanswered, "No node answers for %s.", addr).followedBy(problem).asTransient()
	}
	if h.svc.Local && len(h.withEndpoints(h.family, candidates)) == 0 {
		return noLocalEndpoints(h.family)
	}
	if faults := h.cluster.faultsForAddress(addr, candidates); len(faults) > 0 {
		return notDelivered(addr.String(), faults)
	}
	if h.isPublished(h.alloc) {
		return h.unanswered("none of %s has taken it", candidates).
			withFix("Check that their agents run, and read their logs.")
	}
	return notAnnouncedYet(addr)
}

// unanswered returns a transient failure. causeFormat has one %s, for the nodes.
func (h l2Health) unanswered(causeFormat string, nodes []*node) *finding {
	return failure(model.ReasonUnanswered, "No node answers for %s: "+causeFormat+".", h.alloc.Addr, listNodes(nodes)).
		asTransient()
}

// checkOtherHost finds a host outside the cluster that answers for the address.
func (h l2Health) checkOtherHost() *finding {
	mac := h.conflictingMAC(h.alloc.Addr)
	if mac == "" {
		return nil
	}
	return failure(model.ReasonAddressConflict, "Another host (%s) answers for %s.", mac, h.alloc.Addr).
		withFix("Give that host a different address, or ask for another with the annotation %s.",
			model.AnnotationAddresses)
}

// checkOtherProgram finds a node of the cluster that answers for the address although its agent does not hold it.
// Only what the observers report counts.
func (h l2Health) checkOtherProgram(observers []*node) *finding {
	addr := h.alloc.Addr
	for _, reporter := range h.cluster.nodesReporting(addr) {
		mac := reporter.report.ForeignMACs[addr]
		if mac == "" || reporter.Unreachable || findNode(observers, reporter.Name) == nil {
			continue
		}
		if answering := h.net.nodeByMAC[mac]; answering != nil && !answering.holds(addr) {
			return failure(model.ReasonAddressConflict,
				"Node %s answers for %s from %s, but not through berth.", answering.Name, addr, mac).
				withFix("Stop the MetalLB speaker, kube-vip or keepalived there, " +
					"or remove the address from its interface.").
				asTransient()
		}
	}
	return nil
}

// checkHolderAnswers finds a node that has probed the address and got no answer. That outweighs the holder's own
// report, which stays in the API after the holder has died.
func (h l2Health) checkHolderAnswers(holders []*node) *finding {
	for _, n := range h.cluster.nodesReporting(h.alloc.Addr) {
		if n.isReachable() && containsAddr(n.report.Unanswered, h.alloc.Addr) {
			return failure(model.ReasonUnanswered,
				"Node %s gets no answer for %s and cannot take it over, though %s last reported holding it.",
				n.Name, h.alloc.Addr, listNodes(holders)).
				withFix("Check that node and its network connection.").
				asTransient()
		}
	}
	return nil
}

// checkInterface warns about settings of the holder's interface that keep some clients from getting an answer.
func (h l2Health) checkInterface(holder *node) *finding {
	addr := h.alloc.Addr
	iface, _ := holder.interfaceFor(h.alloc)
	repliesLeaveElsewhere := !iface.DefaultRoute && slices.ContainsFunc(holder.report.Interfaces, hasDefaultRoute)
	switch {
	case addr.Is4() && iface.StrictReversePath && repliesLeaveElsewhere:
		// https://www.rfc-editor.org/rfc/rfc3704#section-2.2
		return note(model.ReasonAsymmetricRoute,
			"Node %s has %s on %s and its default route on another interface, "+
				"so strict reverse-path filtering drops clients from other subnets.", holder.Name, addr, iface.Name).
			withFix("On each node run: sysctl -w net/ipv4/conf/%[1]s/rp_filter=2. "+
				"If replies must leave by %[1]s, add a policy route: "+
				"iptables -t mangle -A PREROUTING -m conntrack --ctdir REPLY --ctorigdst %[2]s "+
				"-j MARK --or-mark 0x10; "+
				"ip rule add fwmark 0x10/0x10 table 77; "+
				"ip route add default via ROUTER dev %[1]s table 77", iface.Name, addr)
	case iface.Wireless:
		return note(model.ReasonWirelessLink,
			"Node %s has %s on the wireless interface %s, where some adapters and access points drop a second address.",
			holder.Name, addr, iface.Name).
			withFix("If clients get no answer, use a wired interface or set the annotation %s to node.",
				model.AnnotationMethod)
	default:
		return nil
	}
}

// hasIncludedCandidate reports whether a node that is not excluded from load balancers could take the address over.
func (h l2Health) hasIncludedCandidate() bool {
	h.dependOn(topicAnyNode)
	nodes := h.cluster.l2Candidates(h.alloc).allowed
	if h.svc.Local {
		nodes = h.withEndpoints(h.family, nodes)
	}
	return slices.ContainsFunc(nodes, func(n *node) bool {
		return n.isIncluded() && n.isReachable() && n.isForwarding()
	})
}
