package plan

import (
	"slices"
	"strings"
	"time"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

// Serving says where a Service's new connections go. `berth status` and `berth doctor` both show it. It changes
// whenever a node fails, so it is not part of the Service's condition.
type Serving struct {
	// Nodes names the nodes whose endpoints get new connections.
	Nodes []string
	// Down names the nodes that have stopped answering the agents, although Kubernetes still lists their endpoints.
	Down []string
	// Limit is nil unless connections would break if the Service's layer 2 address moved.
	Limit *SteeringLimit
}

// Serving returns where a Service's new connections go, over all the addresses in its status.
func (c *Cluster) Serving(key model.Key) Serving {
	svc := c.services.managed(key)
	if svc == nil || len(svc.Ingress) == 0 {
		return Serving{}
	}
	s := c.newServiceContext(svc, time.Time{})

	var targets, down []*node
	for _, family := range svc.Families {
		for _, paths := range s.pathsOf(family) {
			targets = append(targets, paths.targets...)
			down = append(down, paths.down...)
		}
	}
	serving := Serving{
		Nodes: collections.SortedUnique(namesOf(collections.Filter(targets, (*node).isReachable))),
		Down:  collections.SortedUnique(namesOf(collections.Filter(down, (*node).isReachable))),
		Limit: s.steeringLimit(svc.Ingress),
	}
	// Only the controller knows whether an inferred limit has lasted.
	if l := serving.Limit; l != nil && l.Inferred && !strings.Contains(svc.Condition.Message, l.Cause) {
		serving.Limit = nil
	}
	return serving
}

// paths is what becomes of the connections that enter the cluster in one way.
type paths struct {
	// targets get new connections, and down would if they answered.
	targets, down []*node
}

// pathsOf returns an entry for each way in which the Service's traffic of one IP family enters the cluster.
func (s *serviceContext) pathsOf(family model.Family) []paths {
	addr := firstOfFamily(ingressAddrs(s.svc.Ingress), family)
	alloc := s.cluster.allocations.byAddr[addr]
	switch {
	case !addr.IsValid() && len(ingressAddrs(s.svc.Ingress)) > 0:
		return nil
	case alloc == nil && s.nodeService() != nil:
		return []paths{s.pathsThrough(family, s.publishedNodes(family))}
	case alloc == nil || alloc.APIServer || (!alloc.L2 && !alloc.BGP):
		// Something other than the agents chooses the node.
		return []paths{s.pathsThrough(family, s.net.agents)}
	}

	var all []paths
	if alloc.L2 {
		for _, holder := range s.steering(alloc).holders() {
			all = append(all, s.steering(alloc).pathsFrom(holder))
		}
	}
	if alloc.BGP {
		all = append(all, s.pathsThrough(family, s.bgpHealth(alloc).advertisersAmong(s.net.agents)))
	}
	return all
}

// publishedNodes returns the nodes whose own address of an IP family is in the Service's status.
func (s *serviceContext) publishedNodes(family model.Family) []*node {
	var names []string
	for _, address := range s.nodeService().Addresses {
		if model.FamilyOf(address.Addr) == family && s.svc.statusHas(address.Addr) {
			names = append(names, address.Node)
		}
	}
	return nodesNamed(s.net.agents, names)
}

// pathsThrough is for traffic that kube-proxy delivers from the nodes at which it enters.
func (s *serviceContext) pathsThrough(family model.Family, entries []*node) paths {
	entries = collections.Filter(entries, (*node).isReachable)
	if len(entries) == 0 {
		return paths{}
	}
	candidates := s.net.nodes
	if s.svc.Local {
		candidates = entries
	}

	// The report of a node that is down may be out of date, so only the others are asked.
	suspected := map[string]bool{}
	for _, n := range entries {
		for _, name := range n.report.UnreachableNodes {
			suspected[name] = true
		}
	}
	observers := collections.Filter(entries, func(n *node) bool { return !suspected[n.Name] })

	var result paths
	for _, n := range s.withEndpoints(family, candidates) {
		stillUses := func(observer *node) bool { return !observer.avoids(n) }
		if len(observers) == 0 || slices.ContainsFunc(observers, stillUses) {
			result.targets = append(result.targets, n)
		} else {
			result.down = append(result.down, n)
		}
	}
	return result
}

// pathsFrom is for traffic that arrives at the holder of a layer 2 address.
func (s steering) pathsFrom(holder *node) paths {
	isDown := func(n *node) bool { return s.findsDown(holder, n) || holder.avoids(n) }
	return paths{
		targets: slices.DeleteFunc(s.targets(holder), isDown),
		down:    collections.Filter(s.withEndpoints(s.family, s.net.nodes), isDown),
	}
}
