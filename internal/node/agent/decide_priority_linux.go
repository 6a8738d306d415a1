package agent

import (
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/delivery"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
)

// addToElection enters the node in the election for a layer-2 address, with the priority that it deserves.
func (d *decision) addToElection(in inputs, a *allocation, iface netconf.Interface) {
	if a.Pool == model.CloudPoolName {
		d.layer2.PortSecurity = true
	}
	entry := election.VirtualAddress{Addr: a.addr, Priority: in.priorityFor(a)}
	if a.FailoverTimeout != nil {
		entry.FailoverTimeout = a.FailoverTimeout.Duration
	}

	if err := iface.CheckCanCarry(a.addr); err != nil && entry.Priority != election.PriorityIneligible {
		entry.Priority = election.PriorityIneligible
		d.interfaceErrors[iface.Name] = err
	}
	// Without its filter, the node would let in the clients that the source ranges exclude.
	if in.filterFailed && a.hasSourceRanges() {
		entry.Priority = election.PriorityIneligible
	}

	// A node that has lost the API serves from what it last knew. That ranks below a node that is up to date, and
	// above one that cannot deliver.
	limitForFault(&entry, in.delivery.API, in.adjustForNodeHealth(election.PriorityDraining))
	limitForFault(&entry, in.deliveryFaultOf(a), election.PriorityDeliveryFailed)
	if in.delivery.Unverified {
		limitClaim(&entry, election.PriorityDeliveryFailed)
	}
	d.layer2.Addresses[iface.Index] = append(d.layer2.Addresses[iface.Index], entry)
}

// limitForFault limits the priority with which a node claims an address as soon as it suspects a fault, and the
// priority with which it keeps holding one once the fault is confirmed.
func limitForFault(entry *election.VirtualAddress, fault delivery.Fault, limit election.Priority) {
	// If Services with different pods share the address, this may be the priority of every node.
	if entry.Priority == election.PriorityNoEndpoints {
		limit = min(limit, entry.Priority.Demoted())
	}
	if fault.Reason != "" {
		limitClaim(entry, limit)
	}
	if fault.Confirmed {
		entry.Priority = min(entry.Priority, limit)
	}
}

func limitClaim(entry *election.VirtualAddress, limit election.Priority) {
	if entry.MaxClaimPriority == 0 || limit < entry.MaxClaimPriority {
		entry.MaxClaimPriority = limit
	}
}

func (in inputs) deliveryFaultOf(a *allocation) delivery.Fault {
	return in.delivery.FaultFor(delivery.Key{Addr: a.addr}, a.hasLocalService())
}

// priorityFor returns how well this node can serve an address, before delivery faults are taken into account.
func (in inputs) priorityFor(a *allocation) election.Priority {
	if !in.isSelected(a) {
		return election.PriorityIneligible
	}

	// If Services share the address, the one that this node serves worst decides.
	// A Service with externalTrafficPolicy: Local that has no endpoint on any node does not count.
	lowest := election.PriorityReady
	anyServiceCounts := false
	for _, s := range a.services {
		if !s.Local {
			anyServiceCounts = true
		} else if priority, found := in.cluster.EndpointPriorities[s.endpointsKey(a.addr)]; found {
			anyServiceCounts = true
			lowest = min(lowest, priority)
		}
	}
	if !anyServiceCounts {
		lowest = election.PriorityNoEndpoints
	}
	return in.adjustForNodeHealth(lowest)
}

// isSelected reports whether the node may announce an address at all.
func (in inputs) isSelected(a *allocation) bool {
	nodeLabels := in.cluster.Node.Labels
	isBarred := a.NeverOnExcludedNodes && model.IsExcludedFromLoadBalancers(nodeLabels)
	return !isBarred && matchesAnySelector(a.NodeSelectors, nodeLabels)
}

// isExcluded reports whether load balancers are asked to avoid the node.
func (in inputs) isExcluded() bool {
	return model.IsExcludedFromLoadBalancers(in.cluster.Node.Labels) || in.proxy.Ineligible
}

// adjustForNodeHealth lowers a priority for the conditions that affect every address on the node.
func (in inputs) adjustForNodeHealth(priority election.Priority) election.Priority {
	switch {
	case !in.proxy.Forwarding:
		return election.PriorityNotForwarding
	case in.isExcluded():
		return priority.Demoted()
	default:
		return priority
	}
}
