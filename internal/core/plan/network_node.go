package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// node is a Node together with its agent's report. Every []*node in this package is sorted by name.
type node struct {
	*model.Node
	// report is nil if the agent has written none. Most methods need one, so call them on network.agents.
	report *model.NodeReport
	// annotatedAddrs is the parsed berth.dev/external-address annotation, and annotationError says why it is invalid.
	annotatedAddrs  []netip.Addr
	annotationError error
}

func compareNodeNames(a, b *node) int { return cmp.Compare(a.Name, b.Name) }

// findNode returns the node with a name, or nil.
func findNode(nodes []*node, name string) *node {
	i, found := slices.BinarySearchFunc(nodes, name, func(n *node, name string) int {
		return cmp.Compare(n.Name, name)
	})
	if !found {
		return nil
	}
	return nodes[i]
}

// nodesNamed returns those of nodes whose names are listed.
func nodesNamed(nodes []*node, names []string) []*node {
	var found []*node
	for _, name := range names {
		if n := findNode(nodes, name); n != nil {
			found = append(found, n)
		}
	}
	slices.SortFunc(found, compareNodeNames)
	return slices.Compact(found)
}

func namesOf(nodes []*node) []string {
	return collections.Map(nodes, func(n *node) string { return n.Name })
}

// isIncluded reports whether the node's labels do not exclude it from load balancers.
func (n *node) isIncluded() bool { return !model.IsExcludedFromLoadBalancers(n.Labels) }

func (n *node) isReachable() bool { return !n.Unreachable }

// isForwarding reports whether kube-proxy, or its replacement, is ready to pass traffic to Services.
func (n *node) isForwarding() bool { return n.report.Forwarding }

// holds reports whether the node says that it answers ARP or NDP for an address.
func (n *node) holds(addr netip.Addr) bool { return containsAddr(n.report.Held, addr) }

// advertises reports whether the node is reachable and says that it advertises an address by BGP.
func (n *node) advertises(addr netip.Addr) bool {
	return n.isReachable() && containsAddr(n.report.Advertised, addr)
}

// avoids reports whether the node keeps new connections from another node's pods, because that node does not answer.
func (n *node) avoids(other *node) bool {
	return slices.Contains(n.report.UnreachableNodes, other.Name)
}

// mentions reports whether the node holds an address, gets no answer for it, or sees another host answer for it.
func (n *node) mentions(addr netip.Addr) bool {
	return n.holds(addr) || containsAddr(n.report.Unanswered, addr) || n.report.ForeignMACs[addr] != ""
}

// forwardsPorts reports whether the node's agent forwards all of these ports of an address to their node ports.
func (n *node) forwardsPorts(addr netip.Addr, ports []model.ServicePort) bool {
	for _, port := range ports {
		if !n.report.ForwardedPorts[model.ForwardedPort{Addr: addr, Port: port.Port}] {
			return false
		}
	}
	return true
}

// interfaceFor returns the interface on which the node would announce an address.
func (n *node) interfaceFor(alloc *model.Allocation) (model.Interface, bool) {
	return model.InterfaceFor(alloc.Addr, n.report.Interfaces, alloc.Interfaces)
}

// sessionWith returns the state of the node's BGP session with a router.
func (n *node) sessionWith(router string) model.BGPSession {
	if n.Unreachable {
		return model.BGPSession{
			Node:    n.Name,
			Router:  router,
			State:   model.SessionNodeDown,
			Message: "The node has stopped reporting: bring it back, or delete it.",
		}
	}
	for _, session := range n.report.Sessions {
		if session.Router == router {
			return session
		}
	}
	return model.BGPSession{Node: n.Name, Router: router, State: model.SessionConnecting}
}

// allAddrs returns the node's addresses from its status, its annotation and its interfaces.
func (n *node) allAddrs() []netip.Addr {
	return slices.Concat(n.InternalIPs, n.ExternalIPs, n.annotatedAddrs, n.interfaceAddrs())
}

// interfaceAddrs returns the addresses on the node's interfaces. It returns nil if the node has no report.
func (n *node) interfaceAddrs() []netip.Addr {
	if n.report == nil {
		return nil
	}
	return addrsOfInterfaces(n.report.Interfaces)
}

// defaultRouteAddrs returns the addresses on the interfaces that have a default route.
func (n *node) defaultRouteAddrs() []netip.Addr {
	return addrsOfInterfaces(collections.Filter(n.report.Interfaces, hasDefaultRoute))
}

// isTemporaryAddr reports whether one of the node's addresses is deprecated, or is an IPv6 privacy address.
// https://www.rfc-editor.org/rfc/rfc8981
func (n *node) isTemporaryAddr(addr netip.Addr) bool {
	return slices.ContainsFunc(n.report.Interfaces, func(iface model.Interface) bool {
		return slices.Contains(iface.TemporaryAddresses, addr)
	})
}

func hasDefaultRoute(iface model.Interface) bool { return iface.DefaultRoute }

func addrsOfInterfaces(interfaces []model.Interface) []netip.Addr {
	var addrs []netip.Addr
	for _, iface := range interfaces {
		for _, prefix := range iface.Addresses {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

// parseAddrList parses addresses that are separated by commas or spaces. One invalid address spoils the list.
func parseAddrList(text string) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for _, item := range splitList(text) {
		addr, err := ipam.ParseAddr(item)
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}
