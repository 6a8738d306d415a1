// Package agent is berth's daemon on each node. It holds pool addresses, keeps
// the rules that they and node addresses need, and reports what it sees.
package agent

import (
	"net/netip"

	"berth.dev/berth/internal/api/v1alpha1"
	"berth.dev/berth/internal/elect"
)

// cluster is all that the agent needs from the API. It is saved, so that the agent can do without the API.
type cluster struct {
	// Group tells this cluster's agents from another's on the same link.
	Group uint32 `json:"group"`
	// APIService is the cluster IP and port of the API, by which forwarding can be tested.
	APIService string   `json:"apiService,omitempty"`
	APIServers []string `json:"apiServers,omitempty"`

	Node         node                       `json:"node"`
	Addresses    []v1alpha1.AddressSpec     `json:"addresses,omitempty"`
	NodeServices []v1alpha1.NodeServiceSpec `json:"nodeServices,omitempty"`
	// Backends says how well this node serves each Service with policy Local. One with no endpoint anywhere is absent.
	Backends map[string]elect.Fitness `json:"backends,omitempty"`
	Retire   bool                     `json:"retire,omitempty"`
}

// node is what the agent needs of its Node.
type node struct {
	UID    string            `json:"uid"`
	Labels map[string]string `json:"labels,omitempty"`
	// Address is where kube-proxy serves health checks.
	Address string `json:"address,omitempty"`
}

// backendKey names one family of a Service's endpoints.
func backendKey(namespace, name string, ipv6 bool) string {
	if ipv6 {
		return namespace + "/" + name + "/IPv6"
	}
	return namespace + "/" + name + "/IPv4"
}

// localUses calls visit for each Service with policy Local on a pool address.
func localUses(addresses []v1alpha1.AddressSpec, visit func(key string, use v1alpha1.ServiceUse)) {
	for _, address := range addresses {
		for _, use := range address.Services {
			if use.Local {
				addr, _ := netip.ParseAddr(address.Address)
				visit(backendKey(use.Namespace, use.Name, addr.Is6()), use)
			}
		}
	}
}
