package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

// maxIndexedAddrs is the most addresses of one NodeReport that are indexed. A report with more is searched on every
// lookup instead: few real reports are that large, and a compromised node could list any number.
const maxIndexedAddrs = 256

// reportIndex holds the agents' NodeReports. Its sets contain node names.
type reportIndex struct {
	byNode map[string]*model.NodeReport
	// byAddr finds the nodes whose report mentions an address, except for those in unindexed.
	byAddr Index[netip.Addr, string]
	// unindexed has the nodes whose report mentions more than maxIndexedAddrs addresses.
	unindexed set[string]
	// withFaults has the nodes that report a delivery fault.
	withFaults set[string]
}

func newReportIndex() reportIndex {
	return reportIndex{
		byNode:     map[string]*model.NodeReport{},
		byAddr:     Index[netip.Addr, string]{},
		unindexed:  set[string]{},
		withFaults: set[string]{},
	}
}

// hasSeveralNodes reports whether more than one node has an agent.
func (x *reportIndex) hasSeveralNodes() bool { return len(x.byNode) > 1 }

// indexAddrs adds the addresses that a report mentions to the index, or removes them.
func (x *reportIndex) indexAddrs(nodeName string, report *model.NodeReport, present bool) {
	addrs := slices.Collect(maps.Keys(report.ForeignMACs))
	for _, r := range append(rangesOf(report.Held), rangesOf(report.Unanswered)...) {
		for addr := r.From(); r.Contains(addr) && len(addrs) <= maxIndexedAddrs; addr = addr.Next() {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) > maxIndexedAddrs {
		x.unindexed.update(nodeName, present)
		return
	}
	for _, addr := range addrs {
		x.byAddr.Set(addr, nodeName, present)
	}
}

// nodesReporting returns the nodes that hold an address, get no answer for it, or see another host answer for it.
func (c *Cluster) nodesReporting(addr netip.Addr) []*node {
	var nodes []*node
	for _, candidates := range []set[string]{c.reports.byAddr[addr], c.reports.unindexed} {
		for name := range candidates {
			if n := findNode(c.network().agents, name); n != nil && n.mentions(addr) {
				nodes = append(nodes, n)
			}
		}
	}
	slices.SortFunc(nodes, compareNodeNames)
	return nodes
}

// holdersOf returns the nodes that report answering ARP or NDP for an address, even if they are now unreachable.
func (c *Cluster) holdersOf(addr netip.Addr) []*node {
	return collections.Filter(c.nodesReporting(addr), func(n *node) bool { return n.holds(addr) })
}

// Holders returns the names of the nodes that report holding an address, or advertising it by BGP.
func (c *Cluster) Holders(addr netip.Addr) []string {
	var names []string
	for _, n := range c.network().agents {
		if n.holds(addr) || containsAddr(n.report.Advertised, addr) {
			names = append(names, n.Name)
		}
	}
	return names
}

// SetNode stores a Node.
func (c *Cluster) SetNode(name string, value *model.Node) []Topic {
	old := storeOrDelete(c.nodes, name, value)
	if reflect.DeepEqual(old, value) {
		return nil
	}
	report := c.reports.byNode[name]
	topics := c.invalidateNetwork()
	return slices.Concat(topics, c.topicsOfNode(old, report), c.topicsOfNode(value, report))
}

// SetReport stores a NodeReport.
func (c *Cluster) SetReport(name string, report *model.NodeReport) []Topic {
	hadSeveralNodes := c.reports.hasSeveralNodes()
	old := storeOrDelete(c.reports.byNode, name, report)
	before := cmp.Or(old, &model.NodeReport{})
	after := cmp.Or(report, &model.NodeReport{})
	c.reports.indexAddrs(name, before, false)
	c.reports.indexAddrs(name, after, true)
	c.reports.withFaults.update(name, len(after.DeliveryFaults) > 0)

	topics := c.updateConflictingMACs(before, after)
	topics = append(topics, listenerChanges(before.Listeners, after.Listeners)...)
	for _, forwarded := range changedKeys(before.ForwardedPorts, after.ForwardedPorts) {
		topics = append(topics, topicPort(forwarded.Port))
	}
	topics = append(topics, c.faultChanges(before.DeliveryFaults, after.DeliveryFaults)...)
	if hadSeveralNodes != c.reports.hasSeveralNodes() {
		topics = append(topics, topicAll)
	}
	if !reflect.DeepEqual(before.Steering, after.Steering) {
		topics = append(topics, topicAnyNode, topicNode(name))
		topics = append(topics, c.allocationTopics(after.Held)...)
	}

	if old == nil || report == nil || !reflect.DeepEqual(nodeWidePart(*old), nodeWidePart(*report)) {
		topics = append(topics, c.invalidateNetwork()...)
		return slices.Concat(topics, c.topicsOfNode(c.nodes[name], old), c.topicsOfNode(c.nodes[name], report))
	}

	// Only single addresses, ports or peers have changed, as on every failover. The cached network stays valid.
	if c.networkCache != nil {
		if n := findNode(c.networkCache.agents, name); n != nil {
			n.report = report
		}
	}
	return slices.Concat(topics,
		c.allocationTopics(changedAddrs(before.Held, after.Held)),
		c.allocationTopics(changedAddrs(before.Unanswered, after.Unanswered)),
		c.allocationTopics(changedAddrs(before.Advertised, after.Advertised)),
	)
}

// nodeWidePart returns a report without the fields that concern single addresses, ports or peers.
func nodeWidePart(report model.NodeReport) model.NodeReport {
	report.Held = nil
	report.Unanswered = nil
	report.Advertised = nil
	report.ForeignMACs = nil
	report.Listeners = nil
	report.ForwardedPorts = nil
	report.DeliveryFaults = nil
	report.Steering = nil
	report.UnreachableNodes = nil
	return report
}

// topicsOfNode returns every Topic that one version of a node and its report can affect. It must also reach the
// Services in a steady state, which do not depend on topicAnyNode. Both arguments may be nil.
func (c *Cluster) topicsOfNode(value *model.Node, report *model.NodeReport) []Topic {
	if value == nil {
		return nil
	}
	// A network of only this node shows what it contributes to the real one.
	contribution := newNetwork()
	contribution.addNode(&node{Node: value, report: report})
	report = cmp.Or(report, &model.NodeReport{})

	// A problem on a node appears in the condition of every Service whose address it advertises.
	if len(report.Problems) > 0 && len(rangesOf(report.Advertised)) > 0 {
		return []Topic{topicAll}
	}

	topics := []Topic{topicAnyNode, topicNode(value.Name)}
	topics = append(topics, c.allocationTopics(report.Held)...)
	topics = append(topics, c.allocationTopics(report.Unanswered)...)
	addrs := slices.Concat(sortedAddrs(contribution.owners), report.APIAddresses, sortedAddrs(report.ForeignMACs))
	for _, addr := range addrs {
		topics = append(topics, topicAddress(addr))
	}
	if len(contribution.ebpfNodes) > 0 {
		topics = append(topics, topicDataPlane)
	}
	return append(topics, c.faultChanges(nil, report.DeliveryFaults)...)
}

// updateConflictingMACs remembers the hosts outside the cluster that answer for unpublished addresses. It forgets
// one when a node holds that address without a conflict.
func (c *Cluster) updateConflictingMACs(before, after *model.NodeReport) []Topic {
	var topics []Topic
	for addr := range c.addresses.conflictingMACs {
		heldWithoutConflict := containsAddr(after.Held, addr) && after.ForeignMACs[addr] == ""
		if heldWithoutConflict && c.allocations.byAddr[addr] != nil {
			delete(c.addresses.conflictingMACs, addr)
			topics = append(topics, TopicPoolStatus)
		}
	}
	if maps.Equal(before.ForeignMACs, after.ForeignMACs) {
		return topics
	}

	for addr := range before.ForeignMACs {
		topics = append(topics, topicAddress(addr))
	}
	for addr, mac := range after.ForeignMACs {
		alloc := c.allocations.byAddr[addr]
		if alloc != nil && !alloc.Published && c.network().nodeByMAC[mac] == nil {
			c.addresses.conflictingMACs[addr] = mac
		}
		topics = append(topics, topicAddress(addr))
	}
	return append(topics, TopicPoolStatus)
}

// listenerChanges returns the Topics of the ports on which a listener has appeared or disappeared.
func listenerChanges(before, after []model.Listener) []Topic {
	if slices.Equal(before, after) {
		return nil
	}
	added := map[model.Listener]int{}
	for _, listener := range before {
		added[listener]--
	}
	for _, listener := range after {
		added[listener]++
	}

	var topics []Topic
	for listener, count := range added {
		if count != 0 {
			topics = append(topics, topicPort(listener.Port))
		}
	}
	return topics
}

// faultChanges returns the Topics of only those addresses and Services for which a node's delivery faults differ.
func (c *Cluster) faultChanges(before, after []model.DeliveryFault) []Topic {
	var topics []Topic
	for i := range max(len(before), len(after)) {
		old := faultAt(before, i)
		updated := faultAt(after, i)
		sameCause := old.Reason == updated.Reason && old.Message == updated.Message &&
			old.Family == updated.Family && old.Confirmed == updated.Confirmed
		if sameCause {
			topics = append(topics, c.faultScopeChanges(old, updated)...)
		} else {
			topics = append(topics, c.faultScopeChanges(old, model.DeliveryFault{})...)
			topics = append(topics, c.faultScopeChanges(model.DeliveryFault{}, updated)...)
		}
	}
	return topics
}

// faultScopeChanges returns the Topics of the addresses and Services that only one of two faults affects.
func (c *Cluster) faultScopeChanges(a, b model.DeliveryFault) []Topic {
	topics := c.allocationTopics(changedAddrs(a.Addresses, b.Addresses))
	for _, key := range changedKeys(a.Services, b.Services) {
		if c.services.managed(key) != nil {
			topics = append(topics, topicService(key))
		}
	}
	return topics
}

func faultAt(faults []model.DeliveryFault, i int) model.DeliveryFault {
	if i >= len(faults) {
		return model.DeliveryFault{}
	}
	return faults[i]
}
