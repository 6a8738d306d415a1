package reachability

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// MaxNodes limits how many nodes are monitored. It keeps the probes from filling the kernel's neighbor table.
const MaxNodes = 256

// protocolUDP is UDP's number in the IP header.
const protocolUDP = 17

// Destination is where a packet is going.
type Destination struct {
	// Protocol is the IP protocol number.
	Protocol uint8          `json:"protocol"`
	AddrPort netip.AddrPort `json:"address"`
}

// Port is a destination whose connections kube-proxy spreads over the endpoints of several nodes.
// It is saved in a file, so its JSON names must not change.
type Port struct {
	Destination
	// Restricted is true if only clients in Sources are allowed.
	Restricted bool           `json:"restricted,omitempty"`
	Sources    []netip.Prefix `json:"sources,omitempty"`
	// ClientAffinity is true for sessionAffinity: ClientIP.
	ClientAffinity bool       `json:"affinity,omitempty"`
	Endpoints      []Endpoint `json:"endpoints"`
}

// Endpoint is an endpoint of a Port.
type Endpoint struct {
	Target netip.AddrPort `json:"target"`
	// NodeName is empty for an endpoint that is on no node.
	NodeName string `json:"node,omitempty"`
	// An endpoint that is Serving and not Ready is Terminating.
	Ready   bool `json:"ready,omitempty"`
	Serving bool `json:"serving,omitempty"`
}

// SpansNodes reports whether the loss of a node could leave the Port with an endpoint, as well as take one away.
func (p Port) SpansNodes() bool {
	return slices.ContainsFunc(p.Endpoints, func(e Endpoint) bool { return e.NodeName != p.Endpoints[0].NodeName })
}

// NodesToMonitor names the nodes other than self that have endpoints. If they are too many, it names the MaxNodes that
// have the most.
func NodesToMonitor(ports []Port, self string) []string {
	counts := map[string]int{}
	for _, port := range ports {
		for _, endpoint := range port.Endpoints {
			counts[endpoint.NodeName]++
		}
	}
	delete(counts, self)
	delete(counts, "")
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	return names[:min(len(names), MaxNodes)]
}

// Override is a Port whose new connections berth translates in place of kube-proxy.
type Override struct {
	Port
	// Targets lists the endpoints that get the connections. It is never empty.
	Targets []netip.AddrPort
	// Avoided lists the endpoints on nodes that are down.
	Avoided []netip.AddrPort
}

// Overrides returns an Override for each port that has an endpoint on a node that is down, and a usable one elsewhere.
//
// An endpoint that is no longer ready counts too. kube-proxy may learn of that change seconds after the agent does.
func Overrides(ports []Port, down []string) (overrides []Override) {
	if len(down) == 0 {
		return nil
	}
	for _, port := range ports {
		var avoided, ready, terminating []netip.AddrPort
		for _, endpoint := range port.Endpoints {
			switch {
			case slices.Contains(down, endpoint.NodeName):
				avoided = append(avoided, endpoint.Target)
			case endpoint.Ready:
				ready = append(ready, endpoint.Target)
			case endpoint.Serving:
				terminating = append(terminating, endpoint.Target)
			}
		}
		targets := ready
		if len(targets) == 0 {
			targets = terminating
		}
		if len(avoided) > 0 && len(targets) > 0 {
			overrides = append(overrides, Override{Port: port, Targets: targets, Avoided: avoided})
		}
	}
	return overrides
}

// AbandonedEndpoints returns the endpoints whose flows must be translated again once the overrides have changed: those
// that are newly avoided, and the former targets of UDP ports that have stopped serving. kube-proxy deletes the flows
// of the latter too, but it may do so while the old overrides still lead there.
func AbandonedEndpoints(before, after []Override) map[Destination]bool {
	previous := map[Destination]Override{}
	for _, override := range before {
		previous[override.Destination] = override
	}
	abandoned := map[Destination]bool{}
	for _, override := range after {
		old := previous[override.Destination]
		for _, target := range override.Avoided {
			if !slices.Contains(old.Avoided, target) {
				abandoned[Destination{override.Protocol, target}] = true
			}
		}
		for _, target := range old.Targets {
			if override.Protocol == protocolUDP && !override.isServedBy(target) {
				abandoned[Destination{override.Protocol, target}] = true
			}
		}
	}
	return abandoned
}

func (p Port) isServedBy(target netip.AddrPort) bool {
	return slices.ContainsFunc(p.Endpoints, func(e Endpoint) bool { return e.Target == target && e.Serving })
}
