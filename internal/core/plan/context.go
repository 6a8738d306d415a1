package plan

import (
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/internal/core/model"
)

// serviceContext is what every part of one Service's decision shares: the Service, read access to the cluster,
// and a record of what the decision has depended on so far. It never modifies an object.
type serviceContext struct {
	cluster *Cluster
	net     *network
	svc     *service
	// req is a copy of the Service's request, which a decision may narrow.
	req Request
	// now is zero in a preview.
	now time.Time

	topics       []Topic
	requeueAfter time.Duration
}

func (c *Cluster) newServiceContext(svc *service, now time.Time) *serviceContext {
	return &serviceContext{cluster: c, net: c.network(), svc: svc, req: svc.request, now: now}
}

// dependOn records that the Service must be decided again when a change affects one of the topics.
func (s *serviceContext) dependOn(topics ...Topic) {
	// A share key can lead to many addresses, so only the latest Topics are searched for a duplicate.
	const searched = 8
	for _, topic := range topics {
		latest := s.topics[max(0, len(s.topics)-searched):]
		if !slices.Contains(latest, topic) {
			s.topics = append(s.topics, topic)
		}
	}
}

// requeueWithin records that the Service must be decided again after at most delay.
func (s *serviceContext) requeueWithin(delay time.Duration) {
	if s.requeueAfter == 0 || delay < s.requeueAfter {
		s.requeueAfter = delay
	}
}

// isWithin reports whether less than period has passed since start. If so, the Service is requeued for the end of
// the period. The delay is capped at period, in case start comes from a clock that runs ahead.
func (s *serviceContext) isWithin(period time.Duration, start time.Time) bool {
	remaining := start.Add(period).Sub(s.now)
	if start.IsZero() || remaining <= 0 {
		return false
	}
	s.requeueWithin(min(remaining, period))
	return true
}

// nodeService returns the Service's NodeService, or nil.
func (s *serviceContext) nodeService() *model.NodeService {
	return s.cluster.nodeServices.byKey[s.svc.Key]
}

// poolAllocations returns the Service's allocations, except for addresses that came from a cloud.
func (s *serviceContext) poolAllocations() []*model.Allocation {
	return slices.DeleteFunc(s.cluster.Allocations(s.svc.Key), isFromCloud)
}

// isAllocatedTo reports whether an allocation lists the Service.
func (s *serviceContext) isAllocatedTo(alloc *model.Allocation) bool {
	return alloc.ServiceIndex(s.svc.Key) >= 0
}

// isPublished reports whether clients may already know an allocation's address, so that it must not be replaced.
func (s *serviceContext) isPublished(alloc *model.Allocation) bool {
	return alloc.Published || s.svc.statusHas(alloc.Addr)
}

// isNodeAddress reports whether an address belongs to a node, or to one that has just left the cluster and is
// still in the Service's NodeService.
func (s *serviceContext) isNodeAddress(addr netip.Addr) bool {
	if s.net.nodeAddrs[addr] && s.cluster.allocations.byAddr[addr] == nil {
		return true
	}
	nodeService := s.nodeService()
	hasAddr := func(address model.NodeAddress) bool { return address.Addr == addr }
	return nodeService != nil && slices.ContainsFunc(nodeService.Addresses, hasAddr)
}

func (s *serviceContext) statusHasNodeAddress() bool {
	return slices.ContainsFunc(ingressAddrs(s.svc.Ingress), s.isNodeAddress)
}

// withEndpoints returns those of nodes that have an endpoint of the Service in an IP family.
func (s *serviceContext) withEndpoints(family model.Family, nodes []*node) []*node {
	return s.cluster.endpoints.nodesWithEndpoints(s.svc.Key, family, nodes)
}

// endpointNodes returns the nodes that have a ready or a terminating endpoint of the Service in an IP family.
func (s *serviceContext) endpointNodes(family model.Family) []*node {
	names := slices.Concat(s.cluster.endpoints.nodeNames(s.svc.Key, family))
	for _, name := range names {
		if findNode(s.net.nodes, name) == nil {
			s.dependOn(topicNode(name)) // The watch may deliver the Node later.
		}
	}
	return nodesNamed(s.net.nodes, names)
}

// serviceUse returns the Service's entry for an Address or a NodeService, which is what the agents act on.
func (s *serviceContext) serviceUse() model.ServiceUse {
	use := model.ServiceUse{
		Key:                 s.svc.Key,
		UID:                 s.svc.UID,
		Ports:               s.svc.Ports,
		Local:               s.svc.Local,
		HealthCheckNodePort: s.svc.HealthCheckNodePort,
		SessionAffinity:     model.AffinityNone,
	}
	if s.svc.ClientAffinity {
		use.SessionAffinity = model.AffinityClientIP
		use.AffinitySeconds = s.svc.AffinitySeconds
	}
	for _, prefix := range s.req.SourceRanges {
		use.SourceRanges = append(use.SourceRanges, prefix.String())
	}
	return use
}

// updatedServiceUse is serviceUse for a Service that already has an entry. If its source ranges cannot be read in
// full, the previous ones stay in force. So do the previous ports, because the limit is on ports times ranges.
func (s *serviceContext) updatedServiceUse(previous model.ServiceUse) model.ServiceUse {
	use := s.serviceUse()
	if s.req.SourceRangesIncomplete && len(previous.SourceRanges) > 0 {
		use.Ports = previous.Ports
		use.SourceRanges = previous.SourceRanges
		if previous.SessionAffinity == "" {
			use.SessionAffinity = "" // Those ports have no names, so the agents must not steer them.
		}
	}
	return use
}
