package netconf

import "net/netip"

// Rules is all that berth asks of the node's packet filter.
type Rules struct {
	// Guarded addresses admit only their ports, and ICMP.
	Guarded []Guarded
	// Routed lists the guarded addresses that routers send here.
	Routed []Routed
	// Aggregates are advertised whole, and passed on to nobody.
	Aggregates []netip.Prefix
	// Silenced lists the addresses that only a Responder may answer for. The kernel would
	// answer for any that it takes for local, as under IPVS, on every node and interface.
	Silenced []netip.Addr
	// ARPSenders gives, by the name of an interface, the node's address to ask from in place of a silenced one.
	ARPSenders map[string]netip.Addr
	// Published lists the ports of node addresses that are behind NAT, and that kube-proxy serves.
	Published []Published
	// Forwarded lists the ports that kube-proxy serves only as node ports.
	Forwarded []Forwarded
	// Reserved lists the TCP ports of hosts that kube-proxy must not translate, whatever a Service says.
	Reserved []netip.AddrPort
}

// Port is a port and who may reach it.
type Port struct {
	Protocol uint8 // as in the IP header
	Number   uint16
	// Limited admits only Sources, which may be none.
	Limited bool
	Sources []netip.Prefix
}

// Guarded is a pool address and its Services' ports.
type Guarded struct {
	Addr  netip.Addr
	Ports []Port
	// MAC is where neighbours send the address's frames while this node holds it. It is zero if they never do.
	MAC [6]byte
}

// Routed is an address that the node advertises by BGP. With OnLink, a neighbour may hold it.
type Routed struct {
	Addr   netip.Addr
	OnLink bool
}

// Published hands a port of the node's Private address to kube-proxy's rule for the Public one.
type Published struct {
	Private, Public netip.Addr
	Port            Port
}

// Forwarded passes a port of some addresses on to a node port of this node.
type Forwarded struct {
	Addrs []netip.Addr
	Port  Port
	To    netip.AddrPort
}
