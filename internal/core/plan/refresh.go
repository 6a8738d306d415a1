package plan

import (
	"cmp"
	"reflect"
	"slices"

	"berth.dev/berth/internal/core/model"
)

// The agents translate a Service's connections ahead of kube-proxy, by its entry in an Address or a NodeService. So
// whatever restricts those connections must reach the entry even while the Service's method refuses it, or waits.

// refreshAllocations updates every allocation that still lists the Service after the Decision.
func (d decider) refreshAllocations() {
	for _, alloc := range d.cluster.Allocations(d.svc.Key) {
		hasAddr := func(other model.Allocation) bool { return other.Addr == alloc.Addr }
		if slices.ContainsFunc(d.decision.Releases, hasAddr) {
			continue
		}
		if i := slices.IndexFunc(d.decision.Allocations, hasAddr); i >= 0 {
			d.decision.Allocations[i] = d.refreshedAllocation(d.decision.Allocations[i])
			continue
		}
		if refreshed := d.refreshedAllocation(*alloc); !reflect.DeepEqual(&refreshed, alloc) {
			d.decision.Allocations = append(d.decision.Allocations, refreshed)
		}
	}
}

func (d decider) refreshedAllocation(alloc model.Allocation) model.Allocation {
	i := alloc.ServiceIndex(d.svc.Key)
	if i < 0 {
		return alloc
	}
	alloc.Services = slices.Clone(alloc.Services)
	alloc.Services[i] = d.refreshedServiceUse(alloc.Services[i])
	alloc.SteeringOff = alloc.SteeringOff || d.poolTurnsSteeringOff(&alloc)
	return alloc
}

// poolTurnsSteeringOff also asks an invalid Pool, because steering may be turned off for doing harm.
func (d decider) poolTurnsSteeringOff(alloc *model.Allocation) bool {
	if isFromCloud(alloc) {
		return false
	}
	p := d.cluster.poolOf(alloc.Addr)
	if p == nil || p.invalid != nil {
		// The mistake may be in the Pool's addresses.
		p = cmp.Or(d.cluster.poolNamed(alloc.Pool), p)
	}
	return p != nil && p.SteeringOff
}

// refreshNodeService updates the Service's NodeService, unless the Decision releases it.
func (d decider) refreshNodeService() {
	nodeService := cmp.Or(d.decision.NodeService, d.nodeService())
	if nodeService == nil || d.decision.ReleaseNodeService != nil {
		return
	}
	refreshed := *nodeService
	refreshed.ServiceUse = d.refreshedServiceUse(nodeService.ServiceUse)
	if !reflect.DeepEqual(&refreshed, nodeService) {
		d.decision.NodeService = &refreshed
	}
}

// refreshedServiceUse gives an entry the Service's source ranges, policy and affinity. It adds no port.
func (d decider) refreshedServiceUse(previous model.ServiceUse) model.ServiceUse {
	use := d.updatedServiceUse(previous)
	use.UID = previous.UID
	// The limit is on ports times ranges, so new ranges are not combined with ports that the Service has dropped.
	ports := previous.Ports
	if !slices.Equal(use.SourceRanges, previous.SourceRanges) {
		ports = intersectPorts(ports, d.svc.Ports)
	}
	use.Ports = ports
	if previous.SessionAffinity == "" {
		// Those ports have no names, so the agents must not steer them.
		use.SessionAffinity = ""
		use.AffinitySeconds = 0
	}
	return use
}
