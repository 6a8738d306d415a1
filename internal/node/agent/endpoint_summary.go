package agent

import (
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/node/failover/election"
)

// maxOtherNodes limits endpointSummary.otherNodes. The delivery test only needs to know whether there are several.
const maxOtherNodes = 2

// endpointSummary describes a Service's endpoints in one family, as one node sees them.
// It covers only the endpoints that kube-proxy may use: those that are ready, or Terminating and still serving.
type endpointSummary struct {
	// priority says how well this node could serve the Service under externalTrafficPolicy: Local.
	// It is zero if no node has an endpoint.
	priority election.Priority
	// hash changes whenever the endpoints do, and localHash whenever those on this node do.
	hash, localHash uint64
	// localAddrs lists the endpoints on this node.
	localAddrs []netip.Addr
	// otherNodes names up to maxOtherNodes other nodes that have endpoints.
	otherNodes []string
	// udpEndpoints lists the UDP ports of all the endpoints.
	udpEndpoints []netip.AddrPort
}

// summarizeEndpoints summarizes the slices of one Service as the named node sees them.
func summarizeEndpoints(serviceSlices []endpointSlice, nodeName string) (summary endpointSummary) {
	for _, slice := range serviceSlices {
		summary.priority = max(summary.priority, slice.priorityOf(nodeName))
		for _, endpoint := range slice.endpoints {
			if endpoint.state != endpointNotServing {
				summary.addEndpoint(endpoint, slice, nodeName)
			}
		}
	}
	return summary
}

func (s *endpointSummary) addEndpoint(endpoint sliceEndpoint, slice endpointSlice, nodeName string) {
	endpointNode := endpoint.nodeName.Value()
	for _, handle := range slice.ports {
		port := handle.Value()
		target := netip.AddrPortFrom(endpoint.addr, port.number)
		if port.protocol == corev1.ProtocolUDP {
			s.udpEndpoints = append(s.udpEndpoints, target)
		}
		// A sum of hashes does not depend on the order of the endpoints, or on how they are spread over slices.
		hash := fnv.New64a()
		fmt.Fprint(hash, target, endpoint.state)
		s.hash += hash.Sum64()
		if endpointNode == nodeName {
			s.localHash += hash.Sum64()
		}
	}

	switch {
	case endpointNode == nodeName:
		s.localAddrs = append(s.localAddrs, endpoint.addr)
	case len(s.otherNodes) < maxOtherNodes && !slices.Contains(s.otherNodes, endpointNode):
		s.otherNodes = append(s.otherNodes, endpointNode)
	}
}

// priorityOf says how well a node could serve the slice's Service under externalTrafficPolicy: Local.
// It is zero if the slice has no endpoint that kube-proxy may use.
func (s endpointSlice) priorityOf(nodeName string) (priority election.Priority) {
	for _, endpoint := range s.endpoints {
		switch {
		case endpoint.state == endpointNotServing:
		case endpoint.nodeName.Value() != nodeName:
			priority = max(priority, election.PriorityNoEndpoints)
		case endpoint.state == endpointTerminating:
			priority = max(priority, election.PriorityDraining)
		default:
			return election.PriorityReady
		}
	}
	return priority
}
