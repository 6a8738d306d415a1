package agent

import (
	"cmp"
	"net/netip"
	"slices"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/node/reachability"
)

// steeredFunc reports whether steering delivers all new connections to a layer-2 address, and kube-proxy none.
type steeredFunc func(addr netip.Addr) bool

// proxiedPorts collects the destinations whose connections kube-proxy may send from this node to the pods of another.
type proxiedPorts struct {
	// in has no allocations or NodeServices. served has those.
	in        inputs
	served    servedServices
	isSteered steeredFunc
	ports     []reachability.Port
}

// decideProxiedPorts returns the ports that the loss of another node would affect, in order. It is a pure function.
func decideProxiedPorts(in inputs, served servedServices, isSteered steeredFunc) []reachability.Port {
	// An eBPF data plane takes the packets before nftables sees them.
	if !in.proxy.Forwarding || in.proxyMode().UsesEBPF() || in.filterFailed {
		return nil
	}
	p := proxiedPorts{in: in, served: served, isSteered: isSteered}
	for _, a := range served.allocations {
		for _, svc := range a.services {
			for _, port := range svc.Ports {
				p.addAllocation(a, svc, port)
			}
		}
	}
	for _, n := range served.nodeServices {
		for _, address := range n.addresses {
			for _, port := range n.service.Ports {
				p.addNodeAddress(n, address, port)
			}
		}
	}
	compare := func(a, b reachability.Port) int {
		return cmp.Or(a.AddrPort.Compare(b.AddrPort), cmp.Compare(a.Protocol, b.Protocol))
	}
	slices.SortStableFunc(p.ports, compare)
	return slices.CompactFunc(p.ports, func(a, b reachability.Port) bool { return compare(a, b) == 0 })
}

// addAllocation has the cases of decision.addAllocation.
func (p *proxiedPorts) addAllocation(a *allocation, svc service, port v1alpha1.ServicePort) {
	switch {
	case !a.addr.IsGlobalUnicast():
	case a.APIServer:
		p.addNodePort(a.addr, p.in.uplinkAddress(a.addr), svc, port)
	case !a.Published || (!a.byLayer2 && !a.byBGP):
	case slices.Contains(p.in.apiAddresses, a.addr) || p.in.isNodesOwnAddress(a):
	case !a.byLayer2 || !p.isSteered(a.addr):
		p.add(netip.AddrPortFrom(a.addr, uint16(port.Port)), svc, port, svc.hasSourceRanges())
	}
}

func (p *proxiedPorts) addNodeAddress(n *nodeService, address nodeAddress, port v1alpha1.ServicePort) {
	switch {
	case address.nodeName != p.in.nodeName:
	case n.Forward:
		p.addNodePort(address.published, address.local, n.service, port)
	case !p.in.hostKeepsPort(address.local, n.service, port, n.PodPorts):
		// Behind NAT, the firewall has rewritten the destination to the published address.
		p.add(netip.AddrPortFrom(address.published, uint16(port.Port)), n.service, port, n.service.hasSourceRanges())
	}
}

// addNodePort adds the node port to which the firewall forwards a port of addr. The firewall has checked the source
// ranges by then.
func (p *proxiedPorts) addNodePort(addr, fallback netip.Addr, svc service, port v1alpha1.ServicePort) {
	nodeAddr := cmp.Or(p.in.cluster.Node.nodePortAddress(addr), fallback)
	if nodeAddr.IsValid() && port.NodePort != 0 {
		p.add(netip.AddrPortFrom(nodeAddr, uint16(port.NodePort)), svc, port, false)
	}
}

func (p *proxiedPorts) add(to netip.AddrPort, svc service, port v1alpha1.ServicePort, restricted bool) {
	// Without SessionAffinity, an older controller wrote the object, and the port's name is unknown.
	if svc.Local || svc.SessionAffinity == "" {
		return
	}
	added := reachability.Port{
		Destination:    reachability.Destination{Protocol: protocolNumbers[port.Protocol], AddrPort: to},
		ClientAffinity: svc.SessionAffinity == v1alpha1.SessionAffinityClientIP,
	}
	if restricted {
		added.Restricted = true
		added.Sources = svc.sourcePrefixes
	}
	endpoints := p.served.portEndpoints(svc, port, to.Addr())
	added.Endpoints = make([]reachability.Endpoint, 0, len(endpoints))
	for _, e := range endpoints {
		added.Endpoints = append(added.Endpoints, reachability.Endpoint{
			Target:   e.target,
			NodeName: e.nodeName,
			Ready:    e.state == endpointReady,
			Serving:  e.state != endpointNotServing,
		})
	}
	if added.SpansNodes() {
		p.ports = append(p.ports, added)
	}
}

// probeAddress returns the first of another node's InternalIPs in a family that this node has too, or the zero Addr.
func probeAddress(own nodeInfo, internalIPs []netip.Addr) netip.Addr {
	for _, addr := range internalIPs {
		if own.nodePortAddress(addr).IsValid() {
			return addr
		}
	}
	return netip.Addr{}
}
