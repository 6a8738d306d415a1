package agent

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
)

// decision is the desired state of the node, and what deciding it has turned up for the NodeReport.
type decision struct {
	// layer2 lists the addresses in whose elections the node takes part.
	layer2 failover.Desired
	rules  netconf.Rules
	// routed lists the allocations that are announced by BGP. The advertiser decides which this node advertises.
	routed []*allocation

	// ownAddressConflicts lists the allocated addresses that are the node's own. The node leaves them alone.
	ownAddressConflicts []v1alpha1.ConflictingHost
	// interfaceErrors says, by interface name, why the kernel would discard the packets of an address there.
	interfaceErrors map[string]error
	// forwardedPorts lists the ports that the rules forward to node ports.
	forwardedPorts []v1alpha1.ForwardedPort

	// approvedPorts holds the TCP ports that the controller has given to Services on node addresses.
	approvedPorts map[netip.AddrPort]bool
	// hostAddresses holds the addresses on which hosts' ports are protected from kube-proxy.
	hostAddresses map[netip.Addr]bool
}

// needsFullReconcile reports whether the decision has a part that reconcileDelta does not apply: something for the
// NodeReport, or the reserved ports of berth vip's address.
func (d decision) needsFullReconcile() bool {
	return len(d.ownAddressConflicts) > 0 || len(d.interfaceErrors) > 0 || len(d.rules.ReservedPorts) > 0
}

// decide returns the desired state of the node. It is a pure function.
func decide(in inputs) decision {
	d := decision{
		layer2: failover.Desired{
			Self:      election.Sender{Group: in.cluster.Group, ID: election.NodeID(in.nodeName)},
			Priority:  in.adjustForNodeHealth(election.PriorityReady),
			Handover:  in.cluster.Handover != "",
			Addresses: map[int][]election.VirtualAddress{},
		},
		interfaceErrors: map[string]error{},
		approvedPorts:   approvedPorts(in.cluster.NodeServices),
		hostAddresses:   map[netip.Addr]bool{},
	}
	if in.proxyMode().BindsAddresses() {
		d.rules.ARPSenders = in.network.ARPSenders()
	}

	for _, a := range in.cluster.Allocations {
		d.addAllocation(in, a)
	}
	for _, addr := range in.removedPoolAddresses {
		d.rules.PoolAddresses = append(d.rules.PoolAddresses, netconf.PoolAddress{Addr: addr})
		d.rules.SuppressARP = append(d.rules.SuppressARP, addr)
	}
	for _, n := range in.cluster.NodeServices {
		d.addNodeService(in, n)
	}
	for addr, isOwn := range in.removedNodeAddresses {
		d.reserveHostPorts(in, addr, isOwn)
	}
	return d
}

func (d *decision) addAllocation(in inputs, a *allocation) {
	switch {
	case !a.addr.IsGlobalUnicast():
		// Such an address cannot be announced.
	case a.APIServer:
		d.addAPIAddress(in, a)
	case in.isPoolAddress(a):
		d.addPoolAddress(in, a)
	case !a.byLayer2 && !a.byBGP:
		// Something else routes the address.
	case slices.Contains(in.apiAddresses, a.addr):
		// berth vip has the address, although the controller has not marked it so.
	default:
		d.addOwnAddressConflict(in, a)
	}
}

// isPoolAddress reports whether an allocation is one that the agents filter and announce.
func (in inputs) isPoolAddress(a *allocation) bool {
	belongsToVIP := a.APIServer || slices.Contains(in.apiAddresses, a.addr)
	return a.addr.IsGlobalUnicast() && (a.byLayer2 || a.byBGP) && !belongsToVIP && !in.isNodesOwnAddress(a)
}

// isNodesOwnAddress reports whether an allocated address is one of the node's own.
func (in inputs) isNodesOwnAddress(a *allocation) bool {
	if _, onInterface := in.network.NodeAddresses[a.addr]; !onInterface {
		return false
	}
	// During a migration from a load balancer that binds addresses, such as kube-vip, that one has put it there.
	if in.cluster.Handover == model.HandoverBound {
		return a.Address == in.cluster.Node.Address
	}
	return true
}

func (d *decision) addOwnAddressConflict(in inputs, a *allocation) {
	conflict := v1alpha1.ConflictingHost{Address: a.Address}
	interfaceName := in.network.NodeAddresses[a.addr]
	if iface, found := in.network.InterfaceFor(a.addr, []string{interfaceName}); found {
		conflict.MAC = iface.MAC
	}
	d.ownAddressConflicts = append(d.ownAddressConflicts, conflict)
}

// addPoolAddress filters an address, and announces it in the ways that its allocation asks for.
func (d *decision) addPoolAddress(in inputs, a *allocation) {
	filtered := netconf.PoolAddress{Addr: a.addr}
	for _, s := range a.services {
		for _, port := range s.Ports {
			filtered.AllowedPorts = append(filtered.AllowedPorts, firewallPort(s, port))
		}
	}
	if a.byLayer2 {
		if iface, found := in.network.InterfaceFor(a.addr, a.Interfaces); found {
			filtered.MAC = iface.HardwareAddr()
			d.addToElection(in, a, iface)
		}
	}
	d.rules.PoolAddresses = append(d.rules.PoolAddresses, filtered)

	if a.byBGP {
		d.addRouted(a)
	}
	if in.shouldSuppressARP(a.addr) {
		d.rules.SuppressARP = append(d.rules.SuppressARP, a.addr)
	}
}

// shouldSuppressARP reports whether the kernel must be kept from answering ARP and NDP for a pool address.
//
// During a migration the other load balancer must still be heard, or every node would find the address free. It may
// answer through the kernel, and its socket for NDP is behind the filter. So only an IPv4 address that nothing but the
// service proxy has bound is suppressed then.
func (in inputs) shouldSuppressARP(addr netip.Addr) bool {
	if in.cluster.Handover == "" {
		return true
	}
	return in.proxyMode().BindsAddresses() && addr.Is4() && in.network.NodeAddresses[addr] == ""
}

// protocolNumbers maps the protocols of Service ports to their numbers in the IP header.
var protocolNumbers = map[string]uint8{"TCP": unix.IPPROTO_TCP, "UDP": unix.IPPROTO_UDP, "SCTP": unix.IPPROTO_SCTP}

// firewallPort returns one of a Service's ports, with the clients that may reach it.
func firewallPort(s service, port v1alpha1.ServicePort) netconf.Port {
	return netconf.Port{
		Protocol:   protocolNumbers[port.Protocol],
		Number:     uint16(port.Port),
		Restricted: s.hasSourceRanges(),
		Sources:    s.sourcePrefixes,
	}
}
