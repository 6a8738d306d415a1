package agent

import (
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

// segmentInputs is everything that steering on one interface depends on.
type segmentInputs struct {
	inputs
	served servedServices
	iface  netconf.Interface
	// allocations lists the layer-2 addresses of the interface, in order.
	allocations []*allocation
	peers       []steering.Peer
	// previous is the last decision, or what an earlier run has left of it.
	previous segmentDecision
	// blocked holds the endpoints on this node that steered connections have lately failed to reach.
	blocked map[netip.AddrPort]bool
	// hasHeld is true if the node has held an address on the interface.
	hasHeld bool
	// portSecurity is true if the firmware names a cloud that checks source addresses.
	portSecurity bool
	// refusals holds, for each family, why the kernel has refused the rules.
	refusals [len(steering.Families)]error
}

// segmentDecision is the desired state of steering on one interface.
type segmentDecision struct {
	advertisement steering.Advertisement
	families      [len(steering.Families)]familyDecision
}

type familyDecision struct {
	// isWanted is true if an address is to be steered. reason and message then say why none can be, or are empty.
	isWanted        bool
	reason, message string
	// plan has no peers if the node needs no table.
	plan    steering.Plan
	planner *steering.Planner
	// routed has a key for the address of each route. Its value is false if kube-proxy gets some new connections.
	routed map[netip.Addr]bool
	// hasEndpoints is true if a route has an endpoint on this node, in any state.
	hasEndpoints bool
	// declined lists the addresses for which the node has ready pods, and takes no new connections.
	declined []netip.Addr
	// servedPods counts the pods on this node that take the steered connections of each Service.
	servedPods []servedPods
}

type servedPods struct {
	addr    netip.Addr
	service *v1alpha1.ServiceUse
	count   int
}

// layer2Allocations groups the addresses that the node may hold by the name of their interface, each group in order.
func (in inputs) layer2Allocations() map[string][]*allocation {
	byInterface := map[string][]*allocation{}
	for _, a := range in.cluster.Allocations {
		if !a.byLayer2 || !in.isPoolAddress(a) {
			continue
		}
		if iface, found := in.network.InterfaceFor(a.addr, a.Interfaces); found {
			byInterface[iface.Name] = append(byInterface[iface.Name], a)
		}
	}
	for _, allocations := range byInterface {
		slices.SortFunc(allocations, func(a, b *allocation) int { return a.addr.Compare(b.addr) })
	}
	return byInterface
}

// decideSegment is a pure function.
func decideSegment(in segmentInputs) (d segmentDecision) {
	d.advertisement = in.advertisement()
	for _, family := range steering.Families {
		decided := &d.families[family]
		decided.isWanted = slices.ContainsFunc(in.allocations, func(a *allocation) bool {
			return steering.FamilyOf(a.addr) == family && in.shouldSteer(a)
		})
		nextHop := in.nextHop(family)
		decided.reason, decided.message = in.obstacle(family, nextHop)
		hasOldFlows := slices.ContainsFunc(in.allocations, func(a *allocation) bool { return in.wasRouted(family, a) })
		if decided.reason == "" && (decided.isWanted || hasOldFlows) {
			d.advertisement.NextHops[family] = nextHop
			in.planFamily(family, &d)
		}
	}
	return d
}

// shouldSteer reports whether new connections to an address are to be steered.
func (in inputs) shouldSteer(a *allocation) bool {
	// An older controller writes neither the affinity nor the ports' names.
	isIncomplete := slices.ContainsFunc(a.services, func(s service) bool { return s.SessionAffinity == "" })
	// A migration can be rolled back, and the other load balancer would not find steered connections.
	return a.Steering != v1alpha1.SteeringOff && !isIncomplete && in.cluster.Handover == ""
}

// wasRouted reports whether an address may have steered connections. They are found for as long as it exists.
func (in segmentInputs) wasRouted(family steering.Family, a *allocation) bool {
	_, found := in.previous.families[family].routed[a.addr]
	return found
}

// advertisement returns what the node says of itself, but for the parts that depend on each family's plan.
func (in segmentInputs) advertisement() steering.Advertisement {
	var addrs []netip.Addr
	faulty := map[netip.Addr]bool{}
	unselected := map[netip.Addr]bool{}
	for _, a := range in.allocations {
		addrs = append(addrs, a.addr)
		if !in.proxy.Forwarding || in.filterFailed || in.deliveryFaultOf(a).Confirmed || in.isBlocked(a) {
			faulty[a.addr] = true
		}
		if !in.isSelected(a) {
			unselected[a.addr] = true
		}
	}
	return steering.Advertisement{
		Name:       in.nodeName,
		Excluded:   in.isExcluded(),
		Faulty:     steering.CoverRuns(addrs, faulty),
		Unselected: steering.CoverRuns(addrs, unselected),
		Absent:     in.absentRanges(),
	}
}

// isBlocked reports whether the node should decline an address because of a blocked endpoint. It does not if a Service
// there has externalTrafficPolicy: Local, since kube-proxy on the holder could not stand in for that one.
func (in segmentInputs) isBlocked(a *allocation) bool {
	if len(in.blocked) == 0 || a.hasLocalService() {
		return false
	}
	isBlocked := func(endpoint portEndpoint) bool {
		return endpoint.state == endpointReady && in.blocked[endpoint.target]
	}
	for _, s := range a.services {
		for _, port := range s.Ports {
			if slices.ContainsFunc(in.served.portEndpoints(s, port, a.addr), isBlocked) {
				return true
			}
		}
	}
	return false
}

// absentRanges covers the layer-2 addresses that the node has on another interface, or on none.
func (in segmentInputs) absentRanges() []netipx.IPRange {
	absent := map[netip.Addr]bool{}
	for _, a := range in.cluster.Allocations {
		if a.byLayer2 && !a.APIServer {
			absent[a.addr] = true
		}
	}
	addrs := slices.SortedFunc(maps.Keys(absent), netip.Addr.Compare)
	for _, a := range in.allocations {
		delete(absent, a.addr)
	}
	return steering.CoverRuns(addrs, absent)
}

// nextHop returns the address by which other nodes on the segment reach this one, or the zero Addr.
func (in segmentInputs) nextHop(family steering.Family) netip.Addr {
	// A link-local IPv6 address is reachable whatever prefixes the other nodes have.
	candidates := in.iface.Addresses
	if family == steering.IPv6 {
		candidates = slices.Concat(in.iface.LinkLocal, in.iface.Addresses)
	}
	var best netip.Addr
	for _, own := range candidates {
		if steering.FamilyOf(own.Addr()) != family || slices.Contains(in.iface.TemporaryAddresses, own.Addr()) {
			continue
		}
		if !best.IsValid() || (family == steering.IPv4 && in.cluster.Node.hasInternalIP(own)) {
			best = own.Addr()
		}
	}
	if !best.IsValid() {
		// An address goes missing for a moment when its lease is renewed, or the carrier returns.
		return in.previous.advertisement.NextHops[family]
	}
	return best
}

// obstacle returns why the node cannot steer in a family, with a message that gives the cause and the fix.
func (in segmentInputs) obstacle(family steering.Family, nextHop netip.Addr) (reason, message string) {
	const orTurnOff = "set steering: Off on the Pool"
	isFromCloud := func(a *allocation) bool { return a.Pool == model.CloudPoolName }
	switch {
	case in.proxyMode().UsesEBPF():
		return model.SteeringEBPF, string(in.proxyMode()) + " takes the Services' packets before nftables sees them. " +
			"Use kube-proxy, or " + orTurnOff + "."
	case in.iface.Wireless:
		return model.SteeringWireless, in.iface.Name + " is Wi-Fi, which would carry each steered packet twice. " +
			"Use a cable, or " + orTurnOff + "."
	case in.portSecurity || slices.ContainsFunc(in.allocations, isFromCloud):
		// An address from the cloud has no Pool to turn steering off in.
		return model.SteeringPortSecurity, "The cloud's network drops a packet that a node sends with a client's " +
			"address. Use the cloud's load balancer if connections must survive."
	case in.iface.BalancingBond != "":
		return model.SteeringUnsupported, in.iface.BalancingBond +
			" sends from several MAC addresses, so other nodes " +
			"would not recognize this one. Use the bonding mode 802.3ad or active-backup, or " + orTurnOff + "."
	case in.iface.FairQueueOn != "":
		// The kernel keeps the time of arrival on a duplicated packet, and fq takes that for when to send it.
		return model.SteeringUnsupported, in.iface.FairQueueOn + " has the queueing discipline fq, which drops " +
			"steered packets while any program timestamps packets. Use fq_codel, or " + orTurnOff + "."
	case family == steering.IPv6 && in.network.LimitsIPv6Routes:
		// Each steered packet has a route of its own, which is freed a little later.
		return model.SteeringUnsupported, "Steering would use up the kernel's IPv6 routes. " +
			"Run: sysctl -w net.ipv6.route.max_size=2147483647"
	case !nextHop.IsValid():
		return model.SteeringNoNodeAddress, "The node has no " + string(modelFamily(family)) + " address on " +
			in.iface.Name + " for other nodes to send to. Give it one, or " + orTurnOff + "."
	case family == steering.IPv6 && in.iface.Up && !in.iface.HasLinkLocalIPv6 && !nextHop.IsLinkLocalUnicast():
		// The kernel needs one to find the other nodes' MAC addresses.
		return model.SteeringNoNodeAddress, "The node has no link-local IPv6 address on " + in.iface.Name +
			". Give it one, or " + orTurnOff + "."
	case in.refusals[family] != nil:
		cause := firstLine(in.refusals[family])
		cause = cause[:min(len(cause), maxMessageLength/2)]
		return model.SteeringUnsupported, "The kernel refuses the rules: " + cause + ". Use Linux 5.4 or later " +
			"with the modules nft_dup_ipv4, nft_dup_ipv6, nft_hash, nft_numgen and nft_limit."
	default:
		return "", ""
	}
}

func modelFamily(family steering.Family) model.Family {
	if family == steering.IPv6 {
		return model.IPv6
	}
	return model.IPv4
}

// planFamily fills in the plan of one family.
func (in segmentInputs) planFamily(family steering.Family, d *segmentDecision) {
	decided := &d.families[family]
	for _, peer := range in.peers {
		if peer.NextHops[family].IsValid() {
			decided.plan.Peers = append(decided.plan.Peers, peer)
		}
	}
	self := steering.Peer{Advertisement: d.advertisement, ID: election.NodeID(in.nodeName)}
	decided.planner = steering.NewPlanner(self, decided.plan.Peers, family, in.previous.families[family].planner)
	decided.routed = map[netip.Addr]bool{}

	for _, a := range in.allocations {
		if steering.FamilyOf(a.addr) != family {
			continue
		}
		decided.plan.PoolAddresses = append(decided.plan.PoolAddresses, a.addr)
		if decided.planner.HasPeers() && (in.shouldSteer(a) || in.wasRouted(family, a)) {
			in.addRoutes(decided, a)
		}
	}
	// Flows outlast the endpoints and the addresses that brought them here.
	if decided.isWanted && (decided.hasEndpoints || in.hasHeld || in.previous.advertisement.MayHaveFlows) {
		d.advertisement.MayHaveFlows = true
	}
}

// addRoutes adds a route for each port of an address.
func (in segmentInputs) addRoutes(d *familyDecision, a *allocation) {
	plan := d.planner.SearchOnlyRoute
	if in.shouldSteer(a) {
		plan = d.planner.Route
	}
	isOwn := func(endpoint steering.Endpoint) bool { return endpoint.NodeName == in.nodeName }
	reachesAll := true
	declines := false
	for _, s := range a.services {
		pods := 0
		for _, port := range s.Ports {
			endpoints := in.steeredEndpoints(s, port, a.addr)
			route := plan(steering.Port{
				AddrPort: netip.AddrPortFrom(a.addr, uint16(port.Port)),
				Protocol: protocolNumbers[port.Protocol],
				Local:    s.Local,
				Affinity: s.affinityTimeout(),
			}, endpoints)
			d.plan.Routes = append(d.plan.Routes, route)

			d.hasEndpoints = d.hasEndpoints || slices.ContainsFunc(endpoints, isOwn)
			pods = max(pods, len(route.Targets))
			declines = declines || route.Declined
			if !s.Local && len(endpoints) > 0 && route.Table.UsesKubeProxy() {
				reachesAll = false
			}
		}
		if pods > 0 {
			d.servedPods = append(d.servedPods, servedPods{addr: a.addr, service: s.ServiceUse, count: pods})
		}
	}
	d.routed[a.addr] = reachesAll
	if declines {
		d.declined = append(d.declined, a.addr)
	}
}

func (in segmentInputs) steeredEndpoints(s service, port v1alpha1.ServicePort, addr netip.Addr) []steering.Endpoint {
	var endpoints []steering.Endpoint
	for _, endpoint := range in.served.portEndpoints(s, port, addr) {
		endpoints = append(endpoints, steering.Endpoint{
			Target:      endpoint.target,
			NodeName:    endpoint.nodeName,
			Ready:       endpoint.state == endpointReady,
			Terminating: endpoint.state == endpointTerminating,
		})
	}
	return endpoints
}
