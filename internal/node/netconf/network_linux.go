package netconf

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"berth.dev/berth/internal/core/model"
)

// Network is a reading of the node's network at one moment.
type Network struct {
	// Interfaces lists the interfaces on which an address could be announced, sorted by name.
	Interfaces []Interface
	// NodeAddresses maps each of the node's own addresses to the name of its interface.
	// It leaves out the addresses that a service proxy binds for Services.
	NodeAddresses map[netip.Addr]string
	// APIAddresses lists the API server addresses that berth vip holds on this node.
	APIAddresses []netip.Addr
	// Proxy is the service proxy, if it can be recognized by an interface that it creates. Otherwise it is empty.
	Proxy model.ProxyMode
	// HasCilium is true if Cilium runs on the node, beside kube-proxy or in its place.
	HasCilium bool
	// ForwardsIPv6 is true if the kernel forwards IPv6 packets. For IPv4, each Interface has its own setting.
	ForwardsIPv6 bool
	// LimitsIPv6Routes is true if the kernel refuses IPv6 route lookups when a few thousand results are in use.
	LimitsIPv6Routes bool
}

// Interface is a network interface on which an address could be announced.
type Interface struct {
	model.Interface
	// Index is the kernel's number for the interface.
	Index int
	// LinkLocal lists the link-local addresses that are ready for use.
	LinkLocal []netip.Prefix
	// HasLinkLocalIPv6 is true if the interface has such an address, even one that is not ready yet.
	HasLinkLocalIPv6 bool
	// ForwardsIPv4 is true if the kernel forwards the IPv4 packets that arrive on the interface.
	ForwardsIPv4 bool
	// IPv6Enabled is false if the sysctl disable_ipv6 is set for the interface.
	IPv6Enabled bool
	// FairQueueOn names the interface, or one beneath it, if that has the queueing discipline fq.
	FairQueueOn string
	// BalancingBond names the interface, or one beneath it, if that is a bond whose members send from their own MACs.
	BalancingBond string
}

// InterfaceFor returns the interface on which addr would be announced, as [model.InterfaceFor] chooses it.
func (n Network) InterfaceFor(addr netip.Addr, names []string) (Interface, bool) {
	// This runs for every address. The buffer saves an allocation on nodes with few interfaces.
	var buffer [8]model.Interface
	candidates := buffer[:0]
	for _, iface := range n.Interfaces {
		candidates = append(candidates, iface.Interface)
	}
	chosen, found := model.InterfaceFor(addr, candidates, names)
	if !found {
		return Interface{}, false
	}
	i := slices.IndexFunc(n.Interfaces, func(iface Interface) bool { return iface.Name == chosen.Name })
	return n.Interfaces[i], true
}

// ARPSenders maps the name of each interface that uses ARP to its first IPv4 address, if it has one.
func (n Network) ARPSenders() map[string]netip.Addr {
	senders := map[string]netip.Addr{}
	for _, iface := range n.Interfaces {
		i := slices.IndexFunc(iface.Addresses, func(prefix netip.Prefix) bool { return prefix.Addr().Is4() })
		if i >= 0 && iface.MAC != "" {
			senders[iface.Name] = iface.Addresses[i].Addr()
		}
	}
	return senders
}

// CheckCanCarry returns an error if the kernel would discard the packets for addr that arrive on the interface.
func (i Interface) CheckCanCarry(addr netip.Addr) error {
	if addr.Is6() && !i.IPv6Enabled {
		return fmt.Errorf("IPv6 is switched off on %s: set disable_ipv6 to 0 for it", i.Name)
	}
	return nil
}

// HardwareAddr returns the interface's MAC, or zeros if it has none.
func (i Interface) HardwareAddr() (mac [6]byte) {
	parsed, _ := net.ParseMAC(i.MAC)
	copy(mac[:], parsed)
	return mac
}
