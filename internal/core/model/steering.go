package model

import "go4.org/netipx"

// SteeringReport is the state of steering on one interface of a node, for one IP family.
type SteeringReport struct {
	Interface string
	Family    Family
	// Reason is one of the Steering constants if the node cannot steer there at all. Message then gives the cause and
	// the fix.
	Reason, Message string
	// Peers are the other nodes that the node's test packets have reached.
	Peers []string
	// Failed are the nodes whose agents it hears, and that its test packets do not reach.
	Failed []string
	// Down are those of Peers that do not answer now.
	Down []string
	// Declined has the addresses for which the node takes no new connections. It may be nil.
	Declined *netipx.IPSet
}

// The values of SteeringReport.Reason.
const (
	// SteeringEBPF means that an eBPF data plane takes packets before nftables sees them.
	SteeringEBPF = "EBPF"
	// SteeringWireless means that the interface is Wi-Fi.
	SteeringWireless = "Wireless"
	// SteeringPortSecurity means that a cloud's network drops a packet whose source address is not the sender's.
	SteeringPortSecurity = "PortSecurity"
	// SteeringNoNodeAddress means that the node has no address of the IP family on the interface.
	SteeringNoNodeAddress = "NoNodeAddress"
	// SteeringUnsupported means that the kernel refused the rules.
	SteeringUnsupported = "Unsupported"
)
