package plan

import (
	"net/netip"

	"berth.dev/berth/internal/core/model"
)

// poolAddressHealth returns what is wrong with a published Pool address, or worth knowing about it.
func (m *poolMethod) poolAddressHealth(alloc *model.Allocation) []*finding {
	family := model.FamilyOf(alloc.Addr)
	var findings []*finding
	if !isLayer2Only(alloc) {
		// With one holder, l2Health can tell exactly which of the Services get no traffic.
		findings = append(findings, m.sharing().checkSamePods(alloc))
	}
	findings = append(findings, m.announcementHealth(alloc)...)
	if m.svc.Local {
		findings = append(findings, m.checkHasEndpoints(family))
	}
	findings = append(findings, m.checkPlacementApplied(alloc), m.checkClusterConflict(alloc.Addr))
	if !m.usesAPIServerVIP(alloc) {
		findings = append(findings, m.dataPlane().checkUnconfirmedEBPF(family))
	}

	if m.cluster.poolOf(alloc.Addr) == nil {
		outside := note(model.ReasonOutsidePool,
			"%s is no longer in any Pool, and the Service keeps it.", alloc.Addr).
			withFix("Put it back in a Pool, or get another with: %s", m.moveCommand())
		findings = append(findings, outside)
	}
	if !alloc.L2 && !alloc.BGP && !alloc.APIServer {
		unannounced := note(model.ReasonAllocated,
			"Pool %s announces nothing, so your network must route %s to the nodes.", alloc.Pool, alloc.Addr).
			withFix("For berth to announce it, set the Pool's spec.announce to [l2].").
			aboutPool(alloc.Pool)
		findings = append(findings, unannounced)
	}
	return findings
}

// announcementHealth checks whatever announces an address: `berth vip`, or the agents by layer 2 and by BGP.
func (m *poolMethod) announcementHealth(alloc *model.Allocation) []*finding {
	heldByVIP := m.net.apiVIPs[alloc.Addr]
	if alloc.APIServer {
		if heldByVIP {
			return m.apiServerVIP(alloc).findings()
		}
		missing := failure(model.ReasonUnanswered, "No agent sees berth vip announce %s.", alloc.Addr).
			withFix("Start berth vip on the control-plane nodes, or ask for another address.").
			asTransient()
		return []*finding{missing}
	}

	var findings []*finding
	if heldByVIP {
		conflict := failure(model.ReasonAddressConflict, "berth vip now serves %s for the API server.", alloc.Addr).
			withFix("Ask for that address, or another, with the annotation %s.", model.AnnotationAddresses)
		findings = append(findings, conflict)
	} else if alloc.L2 {
		findings = m.l2Health(alloc).findings()
	}
	if alloc.BGP {
		findings = append(findings, m.bgpHealth(alloc).findings()...)
	}
	return findings
}

// checkHasEndpoints is for a Service with externalTrafficPolicy: Local, which needs a pod on some node.
func (m *poolMethod) checkHasEndpoints(family model.Family) *finding {
	nodes := m.withEndpoints(family, m.net.nodes)
	if len(nodes) == 0 {
		return noLocalEndpoints(family)
	}
	// The answer stays the same for as long as this one node exists.
	m.dependOn(topicNode(nodes[0].Name))
	return nil
}

// checkClusterConflict reports a published address that Kubernetes has assigned too. The Service keeps it anyway.
func (m *poolMethod) checkClusterConflict(addr netip.Addr) *finding {
	user := m.cluster.inClusterUser(addr)
	if user == "" {
		return nil
	}
	return failure(model.ReasonAddressConflict, "%s also belongs to %s.", addr, user).
		withFix("Remove the cluster's Service and pod networks from the Pool, then run: %s", m.moveCommand())
}

func (m *poolMethod) moveCommand() string {
	return "berth move svc/" + m.svc.Name + " -n " + m.svc.Namespace
}
