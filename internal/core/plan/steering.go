package plan

import (
	"slices"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

// steering works out from the agents' reports where the holder of a layer 2 address sends one Service's connections.
type steering struct {
	*serviceContext
	alloc  *model.Allocation
	family model.Family
}

func (s *serviceContext) steering(alloc *model.Allocation) steering {
	return steering{serviceContext: s, alloc: alloc, family: model.FamilyOf(alloc.Addr)}
}

// reportOf returns what a node reports about steering on its interface for the address, or nil.
func (s steering) reportOf(n *node) *model.SteeringReport {
	if n.report == nil || len(n.report.Steering) == 0 {
		return nil
	}
	iface, _ := n.interfaceFor(s.alloc)
	for i := range n.report.Steering {
		if report := &n.report.Steering[i]; report.Interface == iface.Name && report.Family == s.family {
			return report
		}
	}
	return nil
}

// holders returns the reachable nodes that hold the address. A dead holder's report stays until Kubernetes notices,
// so a holder that another finds down is left out, unless that leaves none.
func (s steering) holders() []*node {
	holders := collections.Filter(s.cluster.holdersOf(s.alloc.Addr), (*node).isReachable)
	answering := collections.Filter(holders, func(n *node) bool {
		return !slices.ContainsFunc(holders, func(other *node) bool { return s.findsDown(other, n) })
	})
	if len(answering) == 0 {
		return holders
	}
	return answering
}

// isInEffect reports whether the address's holder steers to other nodes, or has no other to steer to.
func (s steering) isInEffect() bool {
	if len(s.net.nodes) == 1 {
		return true
	}
	holders := s.holders()
	return len(holders) > 0 && !slices.ContainsFunc(holders, func(holder *node) bool {
		report := s.reportOf(holder)
		return report == nil || report.Reason != "" || len(report.Peers) == 0
	})
}

// findsDown reports whether an observer has stopped getting answers from one of its peers.
func (s steering) findsDown(observer, peer *node) bool {
	report := s.reportOf(observer)
	return report != nil && slices.Contains(report.Down, peer.Name)
}

// hasSteeringFields reports whether the Service's entry in the Address has what the agents need in order to steer.
func (s steering) hasSteeringFields() bool {
	i := s.alloc.ServiceIndex(s.svc.Key)
	return i >= 0 && s.alloc.Services[i].SessionAffinity != ""
}

// steersTo reports whether a holder steers the Service to another node, provided that this node answers.
func (s steering) steersTo(holder, peer *node) bool {
	if !s.alloc.Steers() || !s.hasSteeringFields() {
		return false
	}
	report := s.reportOf(holder)
	return report != nil && report.Reason == "" && slices.Contains(report.Peers, peer.Name)
}

// declines reports whether a node takes no new connections for the address.
func (s steering) declines(n *node) bool {
	s.dependOn(topicNode(n.Name))
	report := s.reportOf(n)
	return report != nil && containsAddr(report.Declined, s.alloc.Addr)
}

// targets returns the nodes whose endpoints get the new connections that arrive at a holder.
func (s steering) targets(holder *node) []*node {
	willing := collections.Filter(s.endpointNodes(s.family), func(n *node) bool {
		if n != holder && !s.steersTo(holder, n) {
			// Only kube-proxy on the holder leads there, and under Local it does not.
			return !s.svc.Local
		}
		return !s.declines(n) && !s.findsDown(holder, n)
	})
	if targets := s.withEndpoints(s.family, willing); len(targets) > 0 {
		return targets
	}
	// kube-proxy on the holder gets every connection.
	if s.svc.Local {
		return s.withEndpoints(s.family, []*node{holder})
	}
	return s.withEndpoints(s.family, s.net.nodes)
}

// checkLocalEndpoints is for a Service with externalTrafficPolicy: Local. It needs an endpoint on the holder, or on a
// node that the holder steers to.
func (s steering) checkLocalEndpoints() *finding {
	holders := s.holders()
	if slices.ContainsFunc(holders, func(holder *node) bool { return len(s.targets(holder)) > 0 }) {
		return nil
	}
	// An address of one Service moves to its pods. A shared one may have no node that suits all of its Services.
	if len(s.alloc.Services) < 2 || len(s.endpointNodes(s.family)) == 0 {
		return noLocalEndpoints(s.family)
	}

	problem := failure(model.ReasonNoEndpoints,
		"externalTrafficPolicy is Local, and node %s, which holds the shared address %s, "+
			"has no ready endpoint of this Service and cannot steer to one.", holders[0].Name, s.alloc.Addr)
	if limit := s.limitAt(holders[0]); limit != nil {
		problem = problem.withRemark(limit.Cause)
	}
	return problem.
		withFix("Run the pods of all Services on the address on the same nodes, " +
			"set externalTrafficPolicy to Cluster, or stop sharing the address.").
		asTransient()
}
