package plan

import (
	"maps"
	"slices"

	"berth.dev/berth/internal/core/model"
)

// maxServicesPerAddress is the most Services that an Address object may list.
const maxServicesPerAddress = 1024

const steeringAllowsSharing = "Only a Pool with announce: [l2] and steering: Auto lets such Services share."

// sharing has the rules by which Services with the same share key use one Pool address.
type sharing struct{ *serviceContext }

func (s *serviceContext) sharing() sharing { return sharing{s} }

// otherServices returns the other Services on an allocation that still exist.
func (s sharing) otherServices(alloc *model.Allocation) []*service {
	var others []*service
	for _, use := range alloc.Services {
		if other := s.cluster.services.managed(use.Key); other != nil && use.Key != s.svc.Key {
			others = append(others, other)
		}
	}
	return others
}

// allServices returns otherServices and the Service itself.
func (s sharing) allServices(alloc *model.Allocation) []*service {
	return append(s.otherServices(alloc), s.svc)
}

// mayStay reports whether the Service may remain on an allocation with the others. A Service that changes its share
// key must leave. If all of them have changed it, the first one stays, along with those that have the same new key.
func (s sharing) mayStay(alloc *model.Allocation) bool {
	others := s.otherServices(alloc)
	if len(others) == 0 || s.hasShareKey(alloc.ShareKey) {
		return true
	}
	keepsOldKey := func(other *service) bool { return other.request.ShareKey == alloc.ShareKey }
	if alloc.ShareKey != "" && slices.ContainsFunc(others, keepsOldKey) {
		return false
	}
	isFirst := alloc.ServiceIndex(s.svc.Key) < alloc.ServiceIndex(others[0].Key)
	return isFirst || s.hasShareKey(others[0].request.ShareKey)
}

func (s sharing) hasShareKey(key string) bool { return key != "" && s.req.ShareKey == key }

// shouldJoinAnother reports whether the Service has been given a share key that another address already has.
func (s sharing) shouldJoinAnother(alloc *model.Allocation) bool {
	family := model.FamilyOf(alloc.Addr)
	hasNewKey := s.req.ShareKey != "" && s.req.ShareKey != alloc.ShareKey
	if !hasNewKey || s.req.ShareOptional || s.req.address(family).IsValid() {
		return false
	}
	return len(s.allocationsWithKey(family)) > 0
}

// allocationsWithKey returns the allocations that have the Service's share key and are visible to it.
func (s sharing) allocationsWithKey(family model.Family) []*model.Allocation {
	s.dependOn(topicShareKey(s.req.ShareKey))
	var allocations []*model.Allocation
	for _, addr := range sortedAddrs(s.cluster.allocations.byShareKey[s.req.ShareKey]) {
		alloc := s.cluster.allocations.byAddr[addr]
		if !s.isVisible(alloc, family) {
			continue
		}
		s.dependOn(topicAddress(addr))
		if !s.shouldReplace(alloc) {
			allocations = append(allocations, alloc)
		}
	}
	return allocations
}

// isVisible reports whether a share key can lead the Service to an allocation. Those of other namespaces are hidden
// unless the Pool says otherwise, because one tenant's choice of key must not affect another tenant.
func (s sharing) isVisible(alloc *model.Allocation, family model.Family) bool {
	if model.FamilyOf(alloc.Addr) != family || alloc.APIServer || !s.matchesRequest(alloc.Addr, alloc.Pool) {
		return false
	}
	if s.isInSameNamespace(alloc) {
		return true
	}
	p := s.cluster.poolOf(alloc.Addr)
	return p != nil && p.ShareAcrossNamespaces && s.cluster.checkPoolAccess(p, s.svc) == nil
}

// isInSameNamespace reports whether every Service on an allocation is in the Service's namespace.
func (s sharing) isInSameNamespace(alloc *model.Allocation) bool {
	for _, use := range alloc.Services {
		if use.Namespace != s.svc.Namespace {
			return false
		}
	}
	return true
}

// findAllocationToJoin returns the allocation that the Service's share key leads to, or says why it cannot join it.
// If both results are nil, the Service needs an address of its own.
func (s sharing) findAllocationToJoin(family model.Family) (*model.Allocation, *finding) {
	if s.req.ShareKey == "" {
		return nil, nil
	}

	var firstProblem *finding
	for _, alloc := range s.allocationsWithKey(family) {
		if s.isAllocatedTo(alloc) {
			continue
		}
		problem := s.checkJoin(alloc)
		if problem == nil && s.req.ShareOptional {
			// An address of its own works whether or not steering does.
			problem = s.checkSamePods(alloc)
		}
		if _, denied := s.poolOffering(alloc.Addr); denied != nil {
			problem = failure(model.ReasonCannotShare, "The share key %q leads to %s.", s.req.ShareKey, alloc.Addr).
				followedBy(denied)
		}
		if problem == nil {
			return alloc, nil
		}
		if firstProblem == nil && !s.req.ShareOptional {
			firstProblem = problem
		}
	}

	for _, addr := range sortedAddrs(s.cluster.reservations.byShareKey[s.req.ShareKey]) {
		reservation := s.cluster.reservations.byAddr[addr]
		if reservedFor(reservation) != s.svc.Key && s.isVisible(reservation, family) {
			return nil, s.waitForReservation(addr)
		}
	}
	return nil, firstProblem
}

// checkJoin says why the Service may not be added to an allocation.
func (s sharing) checkJoin(alloc *model.Allocation) *finding {
	if len(alloc.Services) == 0 {
		return nil
	}
	first := alloc.Services[0].Key
	hasOtherKey := func(other *service) bool { return other.request.ShareKey != s.req.ShareKey }
	p := s.cluster.poolOf(alloc.Addr)
	sharesAcrossNamespaces := p != nil && p.ShareAcrossNamespaces

	switch {
	case !s.hasShareKey(alloc.ShareKey) || slices.ContainsFunc(s.otherServices(alloc), hasOtherKey):
		return failure(model.ReasonAddressInUse, "Service %s has %s.", first, alloc.Addr).
			withFix("Ask for another address, or give both the same value of the annotation %s.", model.AnnotationShare)
	case !s.isInSameNamespace(alloc) && !sharesAcrossNamespaces:
		return failure(model.ReasonCannotShare, "Service %s has %s, and is in another namespace.", first, alloc.Addr).
			withFix("Set spec.shareAcrossNamespaces on Pool %s, or ask for another address.", alloc.Pool).
			aboutPool(alloc.Pool)
	case len(alloc.Services) >= maxServicesPerAddress:
		return failure(model.ReasonCannotShare,
			"%d Services already share %s, which is the limit.", maxServicesPerAddress, alloc.Addr).
			withFix("Use another share key.")
	}
	if conflict := s.checkPorts(alloc); conflict != nil {
		return conflict
	}
	problem := s.checkSamePods(alloc)
	if problem == nil || !isLayer2Only(alloc) || !alloc.Steers() {
		return problem
	}
	// A Service does not give up an address that works for one on which it may get no traffic.
	if s.wouldGiveUpAddress(alloc) && !s.steering(alloc).isInEffect() {
		return problem.withRemark("The Service moves there once that address is steered.")
	}
	return nil
}

// wouldGiveUpAddress reports whether joining an allocation would replace an address or a host name of the Service.
func (s sharing) wouldGiveUpAddress(alloc *model.Allocation) bool {
	if s.svc.statusHas(alloc.Addr) {
		return false
	}
	family := model.FamilyOf(alloc.Addr)
	isReplaced := func(entry model.Ingress) bool {
		return !entry.Addr.IsValid() || model.FamilyOf(entry.Addr) == family
	}
	return slices.ContainsFunc(s.svc.Ingress, isReplaced) ||
		slices.ContainsFunc(s.allocationsOfFamily(family), s.isPublished)
}

// checkPorts finds a port that the Service may not have on an address. Whoever had it first keeps it.
func (s sharing) checkPorts(alloc *model.Allocation) *finding {
	// `berth vip` may have taken over the address of a Service that did not ask to share it.
	if !s.usesAPIServerVIP(alloc) && s.cluster.isConfirmedAPIServerVIP(alloc.Addr) {
		for _, port := range s.svc.Ports {
			if conflict := s.apiServerVIP(alloc).checkReservedPort(port.Port); conflict != nil {
				return conflict
			}
		}
	}

	ownIndex := alloc.ServiceIndex(s.svc.Key)
	for i, use := range alloc.Services {
		if i == ownIndex {
			continue
		}
		other := s.cluster.services.byKey[use.Key]
		for _, port := range s.svc.Ports {
			// A port that the other Service has dropped is free, even while the allocation still lists it.
			otherHasIt := model.HasPort(use.Ports, port.Port) && (other == nil || model.HasPort(other.Ports, port.Port))
			if !otherHasIt {
				continue
			}
			hadItFirst := ownIndex >= 0 && ownIndex < i && model.HasPort(alloc.Services[ownIndex].Ports, port.Port)
			if !hadItFirst {
				return failure(model.ReasonCannotShare,
					"Service %s has port %s on %s.", use.Key, port.Port, alloc.Addr).
					withFix("Use another port, or stop sharing the address.")
			}
		}
	}
	return nil
}

// isLayer2Only reports whether all of an address's traffic arrives at an agent's node that holds it.
func isLayer2Only(alloc *model.Allocation) bool { return alloc.L2 && !alloc.BGP && !alloc.APIServer }

// checkSamePods enforces that the same nodes can serve all Services on an address. Only steering can do without that.
func (s sharing) checkSamePods(alloc *model.Allocation) *finding {
	for _, other := range s.otherServices(alloc) {
		if other.Local != s.svc.Local {
			return failure(model.ReasonCannotShare,
				"Service %s, on %s, has another externalTrafficPolicy.", other.Key, alloc.Addr).
				withFix("Give both the same, or stop sharing the address. " + steeringAllowsSharing)
		}
		if other.Local && !selectSamePods(other, s.svc) {
			return failure(model.ReasonCannotShare,
				"Service %s, on %s, selects other pods. With externalTrafficPolicy: Local, "+
					"one node must have the pods of both.", other.Key, alloc.Addr).
				withFix("Give both the same selector or externalTrafficPolicy: Cluster, or stop sharing the address. " +
					steeringAllowsSharing)
		}
	}
	return nil
}

func selectSamePods(a, b *service) bool {
	return a.Namespace == b.Namespace && len(a.Selector) > 0 && maps.Equal(a.Selector, b.Selector)
}
