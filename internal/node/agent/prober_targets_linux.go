package agent

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/delivery"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
)

// probeTargets lists what this node must be able to deliver.
func (s servedServices) probeTargets() (targets []delivery.Target) {
	add := func(key delivery.Key, services []service, viaNodePort bool) {
		if target := s.probeTarget(key, services, viaNodePort); len(target.Ports) > 0 {
			targets = append(targets, target)
		}
	}
	for _, a := range s.allocations {
		// kube-proxy has no rule for an address until it is published in a Service's status.
		if a.Published && !a.APIServer && (a.byLayer2 || a.byBGP) {
			add(delivery.Key{Addr: a.addr}, a.services, false)
		}
	}
	for _, n := range s.nodeServices {
		for _, address := range n.addresses {
			if address.nodeName == s.nodeName {
				add(n.deliveryKey(address), []service{n.service}, true)
			}
		}
	}
	return targets
}

// probeTarget describes how to probe the Services on one address.
// The result has no ports if none of them has an endpoint that this node could reach.
func (s servedServices) probeTarget(key delivery.Key, services []service, viaNodePort bool) delivery.Target {
	target := delivery.Target{Key: key}
	for _, svc := range services {
		endpoints := summarizeEndpoints(s.endpoints[svc.endpointsKey(key.Addr)], s.nodeName)
		switch {
		case svc.Local && endpoints.priority > election.PriorityNoEndpoints:
			target.Local = true
			target.EndpointsHash += endpoints.localHash
		case !svc.Local && endpoints.priority != 0:
			target.EndpointsHash += endpoints.hash
			if len(endpoints.otherNodes) > 1 {
				target.LocalEndpoints = append(target.LocalEndpoints, endpoints.localAddrs...)
			}
		default:
			continue
		}
		// Source ranges would block a probe, and they do not apply to node ports.
		target.Ports = append(target.Ports, s.probePorts(key.Addr, svc, viaNodePort || svc.hasSourceRanges())...)
	}

	// TCP is preferred, because only a TCP probe gets an answer from the pod.
	isTCP := func(port delivery.Port) bool { return port.Protocol == unix.IPPROTO_TCP }
	if slices.ContainsFunc(target.Ports, isTCP) {
		target.Ports = slices.DeleteFunc(target.Ports, func(port delivery.Port) bool { return !isTCP(port) })
	}
	return target
}

// probePorts returns where to send the probe for each port of a Service: to the address, or to the node port.
func (s servedServices) probePorts(addr netip.Addr, svc service, viaNodePort bool) (ports []delivery.Port) {
	for _, port := range svc.Ports {
		to := netip.AddrPortFrom(addr, uint16(port.Port))
		if viaNodePort {
			to = netip.AddrPortFrom(s.node.nodePortAddress(addr), uint16(port.NodePort))
		}
		if to.IsValid() && to.Port() != 0 {
			protocol := protocolNumbers[port.Protocol]
			ports = append(ports, delivery.Port{Protocol: protocol, Number: uint16(port.Port), To: to})
		}
	}
	return ports
}

// udpEndpoints returns the endpoints of the UDP ports whose packets the agent rewrites. kube-proxy cleans up stale
// flows too, but it would look for these under another address or port.
func (s servedServices) udpEndpoints() netconf.UDPEndpoints {
	byPort := netconf.UDPEndpoints{}
	add := func(addr netip.Addr, svc service) {
		for _, port := range svc.Ports {
			if port.Protocol == "UDP" {
				endpoints := summarizeEndpoints(s.endpoints[svc.endpointsKey(addr)], s.nodeName).udpEndpoints
				slices.SortFunc(endpoints, netip.AddrPort.Compare)
				byPort[netip.AddrPortFrom(addr, uint16(port.Port))] = endpoints
			}
		}
	}
	for _, a := range s.allocations {
		if !a.APIServer {
			continue
		}
		for _, svc := range a.services {
			add(a.addr, svc)
		}
	}
	for _, n := range s.nodeServices {
		for _, address := range n.addresses {
			if address.nodeName == s.nodeName && (n.Forward || address.isBehindNAT()) {
				add(address.local, n.service)
			}
			if n.Forward && address.isBehindNAT() {
				add(address.published, n.service)
			}
		}
	}
	return byPort
}
