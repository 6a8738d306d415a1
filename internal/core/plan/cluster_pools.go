package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// pool is a Pool that has been parsed and validated.
type pool struct {
	*model.Pool
	space ipam.Space
	// invalid says why the Pool cannot be used. It is nil for a valid Pool.
	invalid *finding

	// used counts the Pool's allocations.
	used int64
	// outdated counts the published allocations that still have an earlier placement than the Pool's.
	outdated int64
	// clusterAddrs has the cluster IPs and pod IPs that fall within the Pool.
	clusterAddrs set[netip.Addr]
}

// count adjusts the Pool's counters by delta if an allocation, which may be nil, belongs to it.
func (p *pool) count(alloc *model.Allocation, delta int64) {
	if alloc == nil || !p.space.Contains(alloc.Addr) {
		return
	}
	// An invalid Pool may overlap a valid one, whose allocations it must not count.
	if p.invalid != nil && alloc.Pool != p.Name {
		return
	}
	p.used += delta
	if alloc.Published && !p.hasPlacementOf(alloc) {
		p.outdated += delta
	}
}

// newAllocation returns an allocation of one of the Pool's addresses, with no Service on it yet.
func (p *pool) newAllocation(addr netip.Addr) *model.Allocation {
	return &model.Allocation{Addr: addr, Pool: p.Name, Placement: p.Placement}
}

// hasPlacementOf reports whether an allocation is announced as the Pool currently says, steering aside.
func (p *pool) hasPlacementOf(alloc *model.Allocation) bool {
	placement := alloc.Placement
	placement.SteeringOff = p.SteeringOff
	return reflect.DeepEqual(placement, p.Placement)
}

// isRestricted reports whether the Pool is limited to some namespaces or Services.
func (p *pool) isRestricted() bool {
	return len(p.Namespaces) > 0 || len(p.NamespaceSelectors) > 0 || len(p.ServiceSelectors) > 0
}

// SetPool stores a Pool.
func (c *Cluster) SetPool(name string, value *model.Pool) []Topic {
	old := storeOrDelete(c.pools, name, value)
	if old == nil && value != nil {
		c.restoreConflictingMACs(value.Status)
	}
	if old != nil && value != nil && isSamePoolSpec(*old, *value) && wasAccepted(old) == wasAccepted(value) {
		return []Topic{TopicPoolStatus}
	}
	c.poolsCache = nil
	return []Topic{topicAll, TopicPoolStatus}
}

// restoreConflictingMACs reads back the conflicts in a Pool's status, so that they survive a controller restart.
func (c *Cluster) restoreConflictingMACs(status model.PoolStatus) {
	for _, skipped := range status.Skipped {
		if mac, ok := strings.CutPrefix(skipped.Owner, conflictOwnerPrefix); ok {
			c.addresses.conflictingMACs[skipped.Addr] = mac
		}
	}
}

func isSamePoolSpec(a, b model.Pool) bool {
	a.ResourceVersion = b.ResourceVersion
	a.Status = b.Status
	return reflect.DeepEqual(a, b)
}

// wasAccepted reports whether a Pool's status says that its current spec is valid and overlaps no other Pool.
func wasAccepted(p *model.Pool) bool {
	switch p.Status.Condition.Reason {
	case "", model.ReasonPoolsOverlap, model.ReasonInvalidPool, model.ReasonUnsupported:
		return false
	default:
		return p.Status.Generation == p.Generation
	}
}

// orderedPools returns all Pools, invalid ones included, in the order in which a Service tries them.
func (c *Cluster) orderedPools() []*pool {
	if c.poolsCache != nil || len(c.pools) == 0 {
		return c.poolsCache
	}

	var pools []*pool
	for _, value := range slices.SortedFunc(maps.Values(c.pools), compareOverlapPrecedence) {
		p := parsePool(value, pools)
		for _, alloc := range c.allocations.byAddr {
			p.count(alloc, 1)
		}
		p.clusterAddrs = c.clusterAddrsIn(p.space)
		pools = append(pools, p)
	}
	slices.SortFunc(pools, compareAllocationOrder)
	c.poolsCache = pools
	return pools
}

// compareOverlapPrecedence decides which of two overlapping Pools stays valid: the one created or edited earlier.
func compareOverlapPrecedence(a, b *model.Pool) int {
	return cmp.Or(
		trueFirst(wasAccepted(a), wasAccepted(b)),
		a.Created.Compare(b.Created),
		cmp.Compare(a.Name, b.Name),
	)
}

// compareAllocationOrder sorts Pools by descending priority, then restricted ones first, then by name.
func compareAllocationOrder(a, b *pool) int {
	return cmp.Or(
		cmp.Compare(b.Priority, a.Priority),
		trueFirst(a.isRestricted(), b.isRestricted()),
		cmp.Compare(a.Name, b.Name),
	)
}

// poolNamed returns the Pool with a name, or nil.
func (c *Cluster) poolNamed(name string) *pool {
	for _, p := range c.orderedPools() {
		if p.Name == name {
			return p
		}
	}
	return nil
}

// poolOf returns the Pool that contains an address, or nil. It returns an invalid Pool only if no valid one does.
func (c *Cluster) poolOf(addr netip.Addr) *pool {
	var found *pool
	for _, p := range c.orderedPools() {
		if p.space.Contains(addr) && (found == nil || p.invalid == nil) {
			found = p
		}
	}
	return found
}

// checkPoolAccess returns a failure if a Pool's namespaces or selectors exclude a Service.
func (c *Cluster) checkPoolAccess(p *pool, svc *service) *finding {
	if !c.poolAllowsNamespace(p, svc.Namespace) {
		return failure(model.ReasonPoolNotAllowed, "Pool %s does not allow namespace %s.", p.Name, svc.Namespace).
			withFix("Add it to the Pool's spec.namespaces, or use another Pool.").
			aboutPool(p.Name)
	}
	if !p.ServiceSelectors.Match(svc.Labels) {
		return failure(model.ReasonPoolNotAllowed, "Pool %s does not allow this Service.", p.Name).
			withFix("Label it to match the Pool's spec.serviceSelectors, or use another Pool.").
			aboutPool(p.Name)
	}
	return nil
}

func (c *Cluster) poolAllowsNamespace(p *pool, namespace string) bool {
	if slices.Contains(p.Namespaces, namespace) {
		return true
	}
	if len(p.NamespaceSelectors) == 0 {
		return len(p.Namespaces) == 0
	}
	labels, known := c.namespaceLabels[namespace]
	return known && p.NamespaceSelectors.Match(labels)
}
