package kube

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// NodeReportFromAPI converts a NodeReport. It returns nil if the node's agent has retired or has yet to start.
func NodeReportFromAPI(in *v1alpha1.NodeReport) *model.NodeReport {
	report := &in.Report
	inHandover := in.Annotations[model.AnnotationHandover] != ""
	// berth migrate creates an empty report before the agent first runs.
	isPlaceholder := report.Version == "" && inHandover
	if report.Retired || isPlaceholder {
		return nil
	}

	out := &model.NodeReport{
		Node:                in.Name,
		Interfaces:          collections.Map(report.Interfaces, InterfaceFromAPI),
		ProxyMode:           model.ProxyMode(report.Proxy.Mode),
		Forwarding:          report.Proxy.Forwarding,
		ForwardedPorts:      forwardedPortsFromAPI(report.ForwardedPorts),
		OmitsForwardedPorts: !report.ListsForwardedPorts,
		Held:                ipam.Expand(report.Held),
		Unanswered:          ipam.Expand(report.Unanswered),
		Advertised:          ipam.Expand(report.Advertised),
		ForeignMACs:         foreignMACsFromAPI(report.Foreign),
		APIAddresses:        parseValid(report.APIAddresses, ipam.ParseAddr),
		Listeners:           collections.Map(report.HostPorts, listenerFromAPI),
		Problems:            collections.Map(report.Problems, problemFromAPI),
		Handover:            inHandover,
		Steering:            collections.Map(report.Steering, steeringFromAPI),
		UnreachableNodes:    report.UnreachableNodes,
	}
	for _, session := range report.Sessions {
		out.Sessions = append(out.Sessions, sessionFromAPI(in.Name, session.Router, session.SessionState))
	}
	for _, reported := range report.DeliveryFaults {
		fault := deliveryFaultFromAPI(reported)
		if fault.Reason == model.FaultProbesFiltered {
			// Only the agent's probes are filtered, so these Services work but cannot be verified.
			services := slices.SortedFunc(maps.Keys(fault.Services), model.Key.Compare)
			out.UnverifiedServices = append(out.UnverifiedServices, services...)
		} else {
			out.DeliveryFaults = append(out.DeliveryFaults, fault)
		}
	}
	return out
}

// InterfaceFromAPI converts a network interface in a NodeReport. It skips values that do not parse.
func InterfaceFromAPI(in v1alpha1.Interface) model.Interface {
	return model.Interface{
		Name:               in.Name,
		MAC:                in.MAC,
		Up:                 in.Up,
		Wireless:           in.Wireless,
		Addresses:          parseValid(in.Addresses, netip.ParsePrefix),
		Subnets:            parseValid(in.Subnets, netip.ParsePrefix),
		Gateways:           parseValid(in.Gateways, netip.ParseAddr),
		TemporaryAddresses: parseValid(in.TemporaryAddresses, netip.ParseAddr),
		DefaultRoute:       in.DefaultRoute,
		StrictReversePath:  in.StrictReversePath,
	}
}

// InterfaceToAPI is the reverse of InterfaceFromAPI.
func InterfaceToAPI(in model.Interface) v1alpha1.Interface {
	return v1alpha1.Interface{
		Name:               in.Name,
		MAC:                in.MAC,
		Up:                 in.Up,
		Wireless:           in.Wireless,
		Addresses:          toStrings(in.Addresses),
		Subnets:            toStrings(in.Subnets),
		Gateways:           toStrings(in.Gateways),
		TemporaryAddresses: toStrings(in.TemporaryAddresses),
		DefaultRoute:       in.DefaultRoute,
		StrictReversePath:  in.StrictReversePath,
	}
}

func foreignMACsFromAPI(in []v1alpha1.ConflictingHost) map[netip.Addr]string {
	out := map[netip.Addr]string{}
	for _, host := range in {
		if addr, err := ipam.ParseAddr(host.Address); err == nil {
			out[addr] = host.MAC
		}
	}
	return out
}

func forwardedPortsFromAPI(in []v1alpha1.ForwardedPort) map[model.ForwardedPort]bool {
	out := map[model.ForwardedPort]bool{}
	for _, forwarded := range in {
		if addr, err := ipam.ParseAddr(forwarded.Address); err == nil {
			port := model.Port{Protocol: forwarded.Protocol, Number: forwarded.Port}
			out[model.ForwardedPort{Addr: addr, Port: port}] = true
		}
	}
	return out
}

func listenerFromAPI(in v1alpha1.HostPort) model.Listener {
	return model.Listener{
		Port:    model.Port{Protocol: in.Protocol, Number: in.Port},
		Addr:    parseSpecificAddr(in.Address),
		Process: in.Process,
	}
}

func problemFromAPI(in v1alpha1.Problem) model.Problem {
	return model.Problem{Reason: in.Reason, Message: in.Message, Interface: in.Interface}
}

func deliveryFaultFromAPI(in v1alpha1.DeliveryFault) model.DeliveryFault {
	out := model.DeliveryFault{
		Reason:    in.Reason,
		Message:   in.Message,
		Family:    model.Family(in.Family),
		Confirmed: in.Confirmed,
		Addresses: ipam.Expand(in.Addresses),
		Services:  map[model.Key]bool{},
	}
	for _, service := range in.Services {
		namespace, name, _ := strings.Cut(service, "/")
		out.Services[model.Key{Namespace: namespace, Name: name}] = true
	}
	return out
}

func steeringFromAPI(in v1alpha1.SteeringReport) model.SteeringReport {
	return model.SteeringReport{
		Interface: in.Interface,
		Family:    model.Family(in.Family),
		Reason:    in.Reason,
		Message:   in.Message,
		Peers:     in.Peers,
		Failed:    in.Failed,
		Down:      in.Down,
		Declined:  ipam.Expand(in.Declined),
	}
}
