package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// switchNamespace is the namespace that holds one bridge for each Network.
const switchNamespace namespace = "switch"

// clientName is the name of the host, and the namespace, in which the test process runs.
const clientName = "client"

// Each host has a number, which is the last part of its addresses.
const (
	routerNumber    = 1
	controlNumber   = 2
	firstNodeNumber = 11
	clientNumber    = 100
	lastHostNumber  = 199
)

// Network is one bridge and its subnets. The router has the first address of each.
type Network struct {
	Name       string
	IPv4, IPv6 netip.Prefix
}

// The lab's networks.
var (
	LAN     = Network{"lan", netip.MustParsePrefix("198.18.0.0/16"), netip.MustParsePrefix("2001:db8::/64")}
	Second  = Network{"second", netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:1::/64")}
	Outside = Network{"outside", netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8:2::/64")}
)

// addresses returns the addresses of a host number. The IPv6 address ends in the same digits as the IPv4 one, to be
// easy to read.
func (n Network) addresses(number int) (v4, v6 netip.Addr) {
	octets := n.IPv4.Addr().As4()
	octets[3] = byte(number)
	return netip.AddrFrom4(octets), netip.MustParseAddr(fmt.Sprintf("%s%d", n.IPv6.Addr(), number))
}

// prefixes returns the addresses of a host number, with the network's prefix lengths.
func (n Network) prefixes(number int) []netip.Prefix {
	v4, v6 := n.addresses(number)
	return []netip.Prefix{netip.PrefixFrom(v4, n.IPv4.Bits()), netip.PrefixFrom(v6, n.IPv6.Bits())}
}

// NIC is a host's interface on a network.
type NIC struct {
	Name      string
	MAC       net.HardwareAddr
	Network   Network
	Addresses []netip.Prefix
	host      *Host
}

// port is the name of the switch's end of the cable.
func (n *NIC) port() string { return n.host.Name + "." + n.Name }

func (n *NIC) connect() error {
	if err := switchNamespace.addVeth(n.Network.Name, n.port(), n.host.ns(), n.Name, n.MAC); err != nil {
		return err
	}
	return n.host.ns().do(func() error { return configureInterface(n.Name, n.Addresses...) })
}

func (n *NIC) disconnect() error { return switchNamespace.withInterface(n.port(), netlink.LinkDel) }

// AddNIC plugs the host into a network through a new interface (eth1, eth2, ...), until t ends. The interface gets
// the given addresses, if any.
func (h *Host) AddNIC(t T, network Network, addresses ...netip.Prefix) *NIC {
	t.Helper()
	h.requireOutsideGuest(t, "add a NIC")
	nic := h.newNIC(network, addresses)
	noError(t, nic.connect(), "plug in "+nic.port())
	t.Cleanup(func() {
		h.NICs = slices.DeleteFunc(h.NICs, func(n *NIC) bool { return n == nic })
		if !h.off.Load() {
			noError(t, nic.disconnect(), "remove "+nic.port())
		}
	})
	return nic
}

// AddressesOn returns the addresses that are reserved for this host on a network, for AddNIC.
func (h *Host) AddressesOn(network Network) []netip.Prefix { return network.prefixes(h.number) }

func (h *Host) newNIC(network Network, addresses []netip.Prefix) *NIC {
	nic := &NIC{
		Name:      fmt.Sprintf("eth%d", len(h.NICs)),
		MAC:       net.HardwareAddr{2, 0, 0, 0, byte(len(h.NICs)), byte(h.number)},
		Network:   network,
		Addresses: addresses,
		host:      h,
	}
	h.NICs = append(h.NICs, nic)
	return nic
}

// startNetwork creates the switch, the router and the client.
func (c *Cluster) startNetwork(t T) {
	noError(t, switchNamespace.create(), "create the switch (only one cluster can run at a time)")
	t.Cleanup(func() { noError(t, switchNamespace.remove(), "remove the switch") })
	err := switchNamespace.do(func() error {
		// With IPv6 on, the bridges would send packets of their own.
		err := sysctl("ipv6/conf/default/disable_ipv6", "1")
		return errors.Join(err, addBridge(LAN.Name, nil), addBridge(Second.Name, nil), addBridge(Outside.Name, nil))
	})
	noError(t, err, "create the bridges")

	c.Router = c.addHost(t, "router", routerNumber, LAN)
	c.Router.AddNIC(t, Second, c.Router.AddressesOn(Second)...)
	c.Router.AddNIC(t, Outside, c.Router.AddressesOn(Outside)...)
	noError(t, c.Router.ns().do(enableForwarding), "make the router forward")
	c.Client = c.addHost(t, clientName, clientNumber, LAN)
}

// NAT makes the router translate a public IPv4 address, such as 192.0.2.11, one to one to a private address, until
// undo is called or t ends. Reach the public address from a host on Outside.
func (c *Cluster) NAT(t T, public, private netip.Addr) (undo func()) {
	t.Helper()
	return c.Router.addTable(t, "ip", fmt.Sprintf(`
		chain inbound { type nat hook prerouting priority dstnat; ip daddr %[1]s dnat to %[2]s; }
		chain outbound { type nat hook postrouting priority srcnat; ip saddr %[2]s ip daddr %[3]s snat to %[1]s; }`,
		public, private, Outside.IPv4))
}

// RunOnSwitch runs a program in the switch's namespace, where each Network is a bridge with the same name.
func (c *Cluster) RunOnSwitch(t T, argv ...string) string {
	t.Helper()
	return c.Client.Run(t, append(switchNamespace.enter(), argv...)...)
}

// FramesSent counts the frames that the switch has received from the NIC since its host was powered on.
func (n *NIC) FramesSent(t T) (frames uint64) {
	t.Helper()
	err := switchNamespace.withInterface(n.port(), func(port netlink.Link) error {
		frames = port.Attrs().Statistics.RxPackets
		return nil
	})
	noError(t, err, "count the frames of "+n.port())
	return frames
}

// SwitchPort is the name of the switch's end of the NIC's cable.
func (n *NIC) SwitchPort() string { return n.port() }
