package plan

import (
	"reflect"
	"slices"

	"berth.dev/berth/internal/core/model"
)

// poolMethod gives a Service one address from a Pool for each of its IP families.
//
// That takes several Decisions. The first creates an Address object for the address that the allocator has
// picked. The agents then probe the address, and one of them announces it. Only when that agent's report has
// arrived does a later Decision publish the address in the Service's status.
type poolMethod struct {
	*serviceContext
	decision *Decision
	result   outcome
}

func newPoolMethod(s *serviceContext, decision *Decision) *poolMethod {
	return &poolMethod{serviceContext: s, decision: decision}
}

// familyChoice is the address that a Service should get in one IP family.
type familyChoice struct {
	family model.Family
	// alloc meets the Service's request. It is nil if no address does.
	alloc *model.Allocation
	// blocker says why there is no address, or why it cannot be published yet. It is nil if it can.
	blocker *finding
}

func (c familyChoice) hasAddress() bool { return c.alloc != nil }

func (c familyChoice) isPublishable() bool { return c.blocker == nil }

func (m *poolMethod) run() outcome {
	choices := m.chooseAddresses()
	feasible := m.hasRequiredFamilies(choices, familyChoice.hasAddress)
	m.result.satisfied = m.hasRequiredFamilies(choices, familyChoice.isPublishable)
	if !feasible {
		m.decision.Refused = true
	}

	for _, choice := range choices {
		// Allocating one half of a dual-stack pair that cannot be completed would only waste an address.
		if !feasible && choice.hasAddress() {
			isInUse := m.isAllocatedTo(choice.alloc) && m.isPublished(choice.alloc)
			if !isInUse {
				choice = familyChoice{family: choice.family}
			}
		}
		m.applyChoice(choice)
	}

	hasNothingYet := !m.result.satisfied && len(m.poolAllocations()) == 0
	if hasNothingYet || m.wouldDropUnallocatedAddress() {
		m.result.ingress = m.svc.Ingress
	}
	return m.result
}

// keepExisting keeps the addresses that the Service has up to date, whatever it asks for.
func (m *poolMethod) keepExisting() outcome {
	if len(m.poolAllocations()) == 0 {
		return outcome{ingress: m.svc.Ingress}
	}
	for _, family := range m.svc.Families {
		if alloc := m.allocationInUse(family); alloc != nil {
			m.keepAndPublish(alloc)
		}
	}
	return m.result
}

func (m *poolMethod) chooseAddresses() []familyChoice {
	allocator := allocator{serviceContext: m.serviceContext, decision: m.decision}
	var choices []familyChoice
	for _, family := range m.svc.Families {
		alloc, blocker := allocator.choose(family)
		if alloc != nil {
			blocker = m.checkPublishable(alloc)
			// Do not allocate an address that the data plane would never let the Service publish.
			if !m.isAllocatedTo(alloc) && m.checkDataPlane(alloc) != nil {
				alloc = nil
			}
		}
		choices = append(choices, familyChoice{family: family, alloc: alloc, blocker: blocker})
	}
	return choices
}

// hasRequiredFamilies reports whether enough of the choices are ok. A PreferDualStack Service can do without one
// family, unless it asks for an address in that family or is in the middle of replacing one.
func (m *poolMethod) hasRequiredFamilies(choices []familyChoice, ok func(familyChoice) bool) bool {
	if !slices.ContainsFunc(choices, ok) {
		return false
	}
	for _, choice := range choices {
		if ok(choice) {
			continue
		}
		if !m.svc.PreferDualStack || m.req.address(choice.family).IsValid() {
			return false
		}
		if choice.hasAddress() && m.allocationInUse(choice.family) != nil {
			return false
		}
	}
	return true
}

// checkPublishable says what keeps a chosen address out of the Service's status for now.
func (m *poolMethod) checkPublishable(alloc *model.Allocation) *finding {
	m.dependOn(topicAddress(alloc.Addr))
	if problem := m.checkSafeInStatus(alloc); problem != nil {
		return problem
	}

	switch {
	case !m.isAllocatedTo(alloc):
		// An allocation counts only once the watch has delivered it, because by then the watch has also delivered
		// every earlier allocation of the Service.
		return m.explainNewAllocation(alloc)
	case m.usesAPIServerVIP(alloc):
		return m.apiServerVIP(alloc).checkAgentsForward()
	case m.isPublished(alloc):
		return nil
	case alloc.L2:
		return m.l2Health(alloc).checkAnnounced()
	case alloc.BGP:
		return m.bgpHealth(alloc).checkAdvertised()
	default:
		return nil // berth announces nothing, so there is nothing to wait for.
	}
}

// explainNewAllocation says what a Service waits for while it is being added to an allocation.
func (m *poolMethod) explainNewAllocation(alloc *model.Allocation) *finding {
	if alloc.L2 && !m.svc.statusHas(alloc.Addr) && !m.requestsAPIServerVIP(alloc.Addr) {
		if _, problem := m.cluster.checkL2Candidates(m.updatedAllocation(alloc)); problem != nil {
			m.decision.Refused = true
			return problem
		}
	}
	return notAnnouncedYet(alloc.Addr)
}

// checkSafeInStatus says what harm the nodes' service proxy would do if an address were in the Service's status.
func (m *poolMethod) checkSafeInStatus(alloc *model.Allocation) *finding {
	if conflict := m.sharing().checkPorts(alloc); conflict != nil {
		return conflict
	}
	return m.checkDataPlane(alloc)
}

func (m *poolMethod) checkDataPlane(alloc *model.Allocation) *finding {
	if m.usesAPIServerVIP(alloc) {
		return m.apiServerVIP(alloc).plan().refusal
	}
	return m.dataPlane().checkPoolSourceRanges(model.FamilyOf(alloc.Addr))
}

// applyChoice adds one family's writes, ingress and findings to the result.
func (m *poolMethod) applyChoice(choice familyChoice) {
	// Until the whole request is met, the Service goes on using the address that it has.
	var inUse *model.Allocation
	if !m.result.satisfied {
		inUse = m.allocationInUse(choice.family)
	}
	choseAddressInUse := inUse != nil && choice.hasAddress() && inUse.Addr == choice.alloc.Addr

	if choice.hasAddress() {
		m.decision.Target = append(m.decision.Target, choice.alloc.Addr)
		publish := choseAddressInUse || (m.result.satisfied && choice.isPublishable())
		if !publish {
			m.keep(choice.alloc, false)
		} else if m.keepAndPublish(choice.alloc) {
			m.result.findings = append(m.result.findings, m.poolAddressHealth(choice.alloc)...)
		}
	}
	if inUse != nil && !choseAddressInUse {
		m.keepAndPublish(inUse)
	}

	problem := choice.blocker
	if problem != nil && m.result.satisfied {
		problem = familyMissing(choice.family, choice.blocker)
		problem.transient = choice.blocker.transient
	}
	m.result.findings = append(m.result.findings, problem)
}

// keepAndPublish keeps an allocation and adds its address to the ingress. It reports whether that was safe.
func (m *poolMethod) keepAndPublish(alloc *model.Allocation) bool {
	if !m.keep(alloc, true) {
		return false
	}
	proxyMode := m.usesAPIServerVIP(alloc) && m.apiServerVIP(alloc).usesProxyMode()
	m.result.ingress = append(m.result.ingress, model.Ingress{Addr: alloc.Addr, Proxy: proxyMode})
	return true
}

// keep keeps an address allocated to the Service, and writes the allocation if it has changed. It reports whether
// the address is safe in the status. One that is not still belongs to the Service.
func (m *poolMethod) keep(alloc *model.Allocation, publish bool) (safe bool) {
	m.result.keptAddrs = append(m.result.keptAddrs, alloc.Addr)
	if m.checkSafeInStatus(alloc) != nil {
		if stopped := withoutForwarding(alloc, m.svc.Key); stopped != nil {
			m.decision.Allocations = append(m.decision.Allocations, *stopped)
		}
		return false
	}

	updated := m.updatedAllocation(alloc)
	updated.Published = publish || m.isPublished(alloc)
	entersStatus := publish && !m.svc.statusHas(alloc.Addr)
	if entersStatus {
		updated.Fence = m.svc.ResourceVersion
	}
	if entersStatus || !reflect.DeepEqual(updated, alloc) {
		m.decision.Allocations = append(m.decision.Allocations, *updated)
	}
	return true
}

// updatedAllocation returns a copy of an allocation that reflects the current Service, Pool and options.
func (m *poolMethod) updatedAllocation(alloc *model.Allocation) *model.Allocation {
	updated := *alloc
	updated.NeverOnExcludedNodes = m.cluster.options.StrictExclusion
	updated.APIServer = m.usesAPIServerVIP(alloc)

	updated.Services = slices.Clone(alloc.Services)
	if !m.isAllocatedTo(alloc) {
		updated.Services = append(updated.Services, m.serviceUse())
	}
	use := &updated.Services[updated.ServiceIndex(m.svc.Key)]
	*use = m.updatedServiceUse(*use)
	if updated.APIServer {
		use.Ports = intersectPorts(use.Ports, m.apiServerVIP(alloc).plan().ports)
	}

	if m.sharing().mayStay(&updated) && !m.sharing().shouldJoinAnother(alloc) {
		updated.ShareKey = m.req.ShareKey
	}

	if p := m.cluster.poolOf(alloc.Addr); p != nil && p.invalid == nil {
		if m.checkPlacementChange(alloc, p) == nil {
			updated.Placement = p.Placement
		}
		// Steering may be turned off because it does harm, so that never waits for the rest of a placement.
		updated.SteeringOff = p.SteeringOff
		// If the address has moved to another Pool, the old name stays for as long as a Service asks for it.
		// Otherwise a new Pool of that name would make the Service change its address.
		asksForOldPool := func(svc *service) bool { return svc.request.Pool == alloc.Pool }
		if alloc.Pool == "" || !slices.ContainsFunc(m.sharing().allServices(alloc), asksForOldPool) {
			updated.Pool = p.Name
		}
	}
	return &updated
}

// allocationInUse returns the published allocation that the Service goes on using in a family while it waits for
// another address, or nil.
func (m *poolMethod) allocationInUse(family model.Family) *model.Allocation {
	for _, alloc := range m.allocationsOfFamily(family) {
		inUse := m.svc.statusHas(alloc.Addr) || (alloc.Published && m.sharing().mayStay(alloc))
		if inUse && m.currentMethod() == model.MethodPool && m.req.allowsScopeOf(alloc.Addr) {
			return alloc
		}
	}
	return nil
}

// wouldDropUnallocatedAddress reports whether the result lacks an address that must stay in the status although
// it has no allocation: one that is being adopted, or whose allocation the watch has not delivered yet.
func (m *poolMethod) wouldDropUnallocatedAddress() bool {
	for _, family := range m.svc.Families {
		unallocated := m.adoptableAddress(family)
		if !unallocated.IsValid() {
			continue
		}
		replacement := firstOfFamily(ingressAddrs(m.result.ingress), family)
		writtenByBerth := m.svc.IngressManager == model.FieldManager
		if replacement != unallocated && (writtenByBerth || !replacement.IsValid()) {
			return true
		}
	}
	return false
}
