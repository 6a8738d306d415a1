package agent

import (
	"cmp"
	"net/netip"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/api/v1alpha1"
)

// endpointsKey identifies a Service's endpoints in one IP family, as in "default/web/IPv4".
type endpointsKey string

func newEndpointsKey(namespace, serviceName string, isIPv6 bool) endpointsKey {
	if isIPv6 {
		return endpointsKey(namespace + "/" + serviceName + "/IPv6")
	}
	return endpointsKey(namespace + "/" + serviceName + "/IPv4")
}

func endpointsKeyOf(slice *discoveryv1.EndpointSlice) endpointsKey {
	serviceName := slice.Labels[discoveryv1.LabelServiceName]
	return newEndpointsKey(slice.Namespace, serviceName, slice.AddressType == discoveryv1.AddressTypeIPv6)
}

// endpointState says whether kube-proxy may use an endpoint. A greater state is a better one.
// https://kubernetes.io/docs/concepts/services-networking/endpoint-slices/#conditions
type endpointState uint8

const (
	// endpointNotServing gets no new connections, but may still have old ones.
	endpointNotServing endpointState = iota
	// endpointTerminating is Terminating and still serving. It gets new connections only if no endpoint is ready.
	endpointTerminating
	endpointReady
)

func endpointStateOf(conditions discoveryv1.EndpointConditions) endpointState {
	switch {
	case ptr.Deref(conditions.Ready, true):
		return endpointReady
	case ptr.Deref(conditions.Serving, true) && ptr.Deref(conditions.Terminating, false):
		return endpointTerminating
	default:
		return endpointNotServing
	}
}

// endpointSlice is what the agent keeps of an EndpointSlice. It is never changed.
// Every agent has one for each slice in the cluster, so the values that slices have in common are interned.
type endpointSlice struct {
	key       endpointsKey
	ports     []unique.Handle[slicePort]
	endpoints []sliceEndpoint
}

// slicePort is a port on which all the endpoints of a slice listen.
type slicePort struct {
	name     string
	protocol corev1.Protocol
	number   uint16
}

type sliceEndpoint struct {
	addr netip.Addr
	// nodeName holds "" for an endpoint that is on no node.
	nodeName unique.Handle[string]
	state    endpointState
}

// endpointSliceFromAPI converts a slice. It reports false for one that has no endpoint with an IP address.
func endpointSliceFromAPI(object *discoveryv1.EndpointSlice) (endpointSlice, bool) {
	slice := endpointSlice{key: endpointsKeyOf(object), endpoints: make([]sliceEndpoint, 0, len(object.Endpoints))}
	for _, port := range object.Ports {
		if number := ptr.Deref(port.Port, 0); number != 0 {
			protocol := ptr.Deref(port.Protocol, corev1.ProtocolTCP)
			converted := slicePort{name: ptr.Deref(port.Name, ""), protocol: protocol, number: uint16(number)}
			slice.ports = append(slice.ports, unique.Make(converted))
		}
	}
	for _, endpoint := range object.Endpoints {
		if len(endpoint.Addresses) == 0 {
			continue
		}
		addr, err := netip.ParseAddr(endpoint.Addresses[0]) // kube-proxy uses only the first address.
		if err == nil {
			nodeName := unique.Make(ptr.Deref(endpoint.NodeName, ""))
			state := endpointStateOf(endpoint.Conditions)
			slice.endpoints = append(slice.endpoints, sliceEndpoint{addr, nodeName, state})
		}
	}
	return slice, len(slice.endpoints) > 0
}

// portEndpoint is an endpoint of one port of a Service.
type portEndpoint struct {
	target netip.AddrPort
	// nodeName is empty for an endpoint that is on no node.
	nodeName string
	state    endpointState
}

// endpointsOfPort lists the endpoints of a Service's port, sorted by target. Like kube-proxy, it matches ports by name
// and protocol. An endpoint that is in several slices, as it is while it moves between them, counts in its best state.
func endpointsOfPort(serviceSlices []endpointSlice, port v1alpha1.ServicePort) (endpoints []portEndpoint) {
	for _, slice := range serviceSlices {
		for _, handle := range slice.ports {
			candidate := handle.Value()
			if candidate.name != port.Name || string(candidate.protocol) != port.Protocol {
				continue
			}
			for _, endpoint := range slice.endpoints {
				target := netip.AddrPortFrom(endpoint.addr, candidate.number)
				endpoints = append(endpoints, portEndpoint{target, endpoint.nodeName.Value(), endpoint.state})
			}
		}
	}
	slices.SortFunc(endpoints, func(a, b portEndpoint) int {
		return cmp.Or(a.target.Compare(b.target), cmp.Compare(b.state, a.state), cmp.Compare(a.nodeName, b.nodeName))
	})
	return slices.CompactFunc(endpoints, func(a, b portEndpoint) bool { return a.target == b.target })
}
