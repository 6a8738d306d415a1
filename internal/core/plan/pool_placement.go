package plan

import (
	"cmp"

	"berth.dev/berth/internal/core/model"
)

// A placement is the part of a Pool that says how and from which nodes its addresses are announced. When it is
// edited, a published address takes the new one only if it can go on serving with it, so that a typo in a Pool
// does not take Services down.

// viability is how well one protocol, layer 2 or BGP, can announce an address under a placement. Higher is better.
type viability int

const (
	// viabilityUnused means that the placement does not use the protocol.
	viabilityUnused viability = iota
	// viabilityImpossible means that no node, interface or router matches the placement.
	viabilityImpossible
	// viabilityDown means that the matching nodes, interfaces or BGP sessions do not work at the moment.
	viabilityDown
	viabilityWorking
)

// assessment is the viability of one protocol under a placement.
type assessment struct {
	viability viability
	// problem says why it is impossible or down.
	problem *finding
	// nodes are those that can announce the address, if it is working.
	nodes []*node
}

func (c *Cluster) assessL2(alloc *model.Allocation) assessment {
	if !alloc.L2 {
		return assessment{viability: viabilityUnused}
	}
	candidates, problem := c.checkL2Candidates(alloc)
	if problem != nil {
		return assessment{viability: viabilityImpossible, problem: problem}
	}
	if len(candidates.forwarding) == 0 {
		problem := failure(model.ReasonNoEligibleNode,
			"Pool %s allows only %s, where the node, its interface or kube-proxy is down.",
			alloc.Pool, listNodes(candidates.allowed)).
			withFix("Repair that, or correct the Pool.").
			aboutPool(alloc.Pool)
		return assessment{viability: viabilityDown, problem: problem}
	}
	return assessment{viability: viabilityWorking, nodes: candidates.forwarding}
}

func (c *Cluster) assessBGP(alloc *model.Allocation) assessment {
	if !alloc.BGP {
		return assessment{viability: viabilityUnused}
	}
	candidates := c.bgpCandidates(alloc)
	if candidates.misconfigured != nil {
		return assessment{viability: viabilityImpossible, problem: candidates.misconfigured}
	}
	if len(candidates.forwarding) == 0 {
		problem := failure(model.ReasonSessionDown,
			"No node that Pool %s allows has a BGP session that carries %s.", alloc.Pool, model.FamilyOf(alloc.Addr)).
			withFix("See why with: kubectl get bgprouters.berth.dev").
			aboutPool(alloc.Pool)
		return assessment{viability: viabilityDown, problem: problem}
	}
	return assessment{viability: viabilityWorking, nodes: candidates.forwarding}
}

// requireLocalEndpoints downgrades an assessment if a Service on the address has externalTrafficPolicy: Local and its
// pods are all on other nodes. A Service with no pods at all says nothing about the placement.
func (m *poolMethod) requireLocalEndpoints(alloc *model.Allocation, assessed assessment) assessment {
	if assessed.viability != viabilityWorking {
		return assessed
	}
	for _, svc := range m.sharing().allServices(alloc) {
		if !svc.Local {
			continue
		}
		m.dependOn(topicEndpoints(svc.Key))
		hasPodOn := func(nodes []*node) bool {
			return len(m.cluster.endpoints.nodesWithEndpoints(svc.Key, model.FamilyOf(alloc.Addr), nodes)) > 0
		}
		if hasPodOn(m.net.nodes) && !hasPodOn(assessed.nodes) {
			problem := failure(model.ReasonNoEndpoints,
				"Service %s has externalTrafficPolicy: Local, and no node that Pool %s allows has one of its pods.",
				svc.Key, alloc.Pool).
				withFix("Move a pod there, or correct the Pool.").
				aboutPool(alloc.Pool)
			return assessment{viability: viabilityDown, problem: problem}
		}
	}
	return assessed
}

// checkPlacementChange says why a published address must keep its placement instead of taking its Pool's.
func (m *poolMethod) checkPlacementChange(alloc *model.Allocation, p *pool) *finding {
	if !m.isPublished(alloc) || alloc.APIServer || p.hasPlacementOf(alloc) {
		return nil
	}
	if p.invalid != nil {
		return p.invalid
	}

	if p.BGP && isLayer2Only(alloc) {
		if conflict := m.sharing().checkSamePods(alloc); conflict != nil {
			return conflict
		}
	}

	m.dependOn(topicAnyNode)
	proposed := p.newAllocation(alloc.Addr)
	proposed.Services = alloc.Services
	oldL2 := m.requireLocalEndpoints(alloc, m.cluster.assessL2(alloc))
	oldBGP := m.requireLocalEndpoints(alloc, m.cluster.assessBGP(alloc))
	newL2 := m.requireLocalEndpoints(proposed, m.cluster.assessL2(proposed))
	newBGP := m.requireLocalEndpoints(proposed, m.cluster.assessBGP(proposed))

	oldBest := max(oldL2.viability, oldBGP.viability)
	newBest := max(newL2.viability, newBGP.viability)
	if oldBest == viabilityUnused {
		oldBest = viabilityWorking // Something other than berth routes the address.
	}

	switch {
	case newL2.problem != nil && newL2.viability < oldL2.viability:
		return newL2.problem
	case newBGP.problem != nil && newBGP.viability < oldBGP.viability:
		return newBGP.problem
	case newBest != viabilityWorking && newBest <= oldBest:
		// A placement that is down for a moment is not traded for one that may never work.
		return cmp.Or(newL2.problem, newBGP.problem)
	default:
		return nil
	}
}

// checkPlacementApplied returns a note if a published address is stuck on an earlier placement of its Pool.
func (m *poolMethod) checkPlacementApplied(alloc *model.Allocation) *finding {
	p := m.cluster.poolOf(alloc.Addr)
	if p == nil {
		return nil
	}
	problem := m.checkPlacementChange(alloc, p)
	if problem == nil {
		return nil
	}
	return note(model.ReasonPoolNotApplied,
		"%s is still announced as before, because the current settings of Pool %s would take it down.",
		alloc.Addr, p.Name).
		aboutPool(p.Name).
		followedBy(problem)
}

// checkPendingPlacement says what does not work under a Pool's placement, if published addresses are waiting for it.
func (c *Cluster) checkPendingPlacement(p *pool) *finding {
	if p.outdated == 0 {
		return nil
	}
	for _, r := range p.space.Ranges() {
		sample := p.newAllocation(r.From())
		if problem := cmp.Or(c.assessL2(sample).problem, c.assessBGP(sample).problem); problem != nil {
			return problem
		}
	}
	return nil
}
