package model

import (
	"net/netip"

	"go4.org/netipx"
)

// NodeReport is what the agent on one node observes. Each of its address sets may be nil.
type NodeReport struct {
	Node       string
	Interfaces []Interface
	// Listeners are the host's own listening sockets that other machines can reach.
	Listeners []Listener
	ProxyMode ProxyMode
	// Forwarding is true while kube-proxy, or its replacement, can pass traffic to Services.
	Forwarding bool
	// OmitsForwardedPorts is true for an agent of the first release, which forwards ports without reporting them.
	OmitsForwardedPorts bool
	// Held has the addresses that the node answers ARP or NDP for.
	Held *netipx.IPSet
	// Unanswered has the addresses that the node probed without getting an answer, and cannot take over itself.
	Unanswered *netipx.IPSet
	// ForeignMACs maps an allocated address to the MAC address of a host that answers for it, if that is not an agent
	// which this one can hear.
	ForeignMACs map[netip.Addr]string
	// APIAddresses are the virtual IPs that the agent sees `berth vip` announce.
	APIAddresses []netip.Addr
	Problems     []Problem
	Sessions     []BGPSession
	// Advertised has the addresses that the node advertises to at least one BGP router.
	Advertised *netipx.IPSet
	// ForwardedPorts has the ports that the agent forwards to node ports.
	ForwardedPorts map[ForwardedPort]bool
	DeliveryFaults []DeliveryFault
	// UnverifiedServices are the Services on node addresses that the node cannot probe, because something lets
	// clients through but drops its probes.
	UnverifiedServices []Key
	// Handover is true while `berth migrate` runs another load balancer with the same addresses.
	Handover bool
	// Steering is empty for an agent of an older release, and during a handover.
	Steering []SteeringReport
	// UnreachableNodes are the nodes whose pods the node avoids, because they have stopped answering.
	UnreachableNodes []string
}

// ForwardedPort is one port of a published address.
type ForwardedPort struct {
	Addr netip.Addr
	Port Port
}

// Listener is a port that is in use on a node.
type Listener struct {
	Port
	// Addr is zero for a listener on all addresses.
	Addr netip.Addr
	// Process is the name of the program, if known.
	Process string
}

// Problem is something wrong that an agent has found on its node.
type Problem struct {
	// Reason is a stable name for the cause, and Message gives the cause and the fix.
	Reason, Message string
	// Interface is set if only the addresses on that interface are affected.
	Interface string
}

// ProblemFilterFailed is the Problem.Reason of an agent that cannot write its nftables rules.
const ProblemFilterFailed = "FilterFailed"

// DeliveryFault is one reason why a node cannot deliver some Services' traffic to their pods.
type DeliveryFault struct {
	// Reason is one of the Fault constants, and Message gives the cause and the fix.
	Reason, Message string
	Family          Family
	// Confirmed is true once the fault has lasted long enough for the other nodes to have probed the same Services.
	Confirmed bool
	// Addresses has the affected Pool addresses. It may be nil.
	Addresses *netipx.IPSet
	// Services has the affected Services on node addresses.
	Services map[Key]bool
}

// The values of DeliveryFault.Reason. Package delivery diagnoses them.
const (
	FaultForwardingOff      = "ForwardingOff"
	FaultFirewall           = "Firewall"
	FaultNoRouteToPod       = "NoRouteToPod"
	FaultNoReply            = "NoReply"
	FaultNetworkUnavailable = "NetworkUnavailable"
	FaultNoProxyRule        = "NoProxyRule"
	FaultStaleProxyRules    = "StaleProxyRules"
	FaultAPIUnreachable     = "APIUnreachable"
	FaultNodeDeleted        = "NodeDeleted"
	// FaultProbesFiltered does not mean that delivery fails: clients get through although probes do not. It tells the
	// other nodes, whose probes fail too, that this node is no better than they are.
	FaultProbesFiltered = "ProbesFiltered"
)
