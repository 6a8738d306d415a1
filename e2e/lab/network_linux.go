package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

const switchName namespace = "switch"

const clientName = "client"

// The last number of each host's addresses.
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

// addresses are those of host number n. The IPv6 one ends in the same digits, to be easy to read.
func (w Network) addresses(n int) (v4, v6 netip.Addr) {
	four := w.IPv4.Addr().As4()
	four[3] = byte(n)
	return netip.AddrFrom4(four), netip.MustParseAddr(fmt.Sprintf("%s%d", w.IPv6.Addr(), n))
}

func (w Network) prefixes(n int) []netip.Prefix {
	v4, v6 := w.addresses(n)
	return []netip.Prefix{netip.PrefixFrom(v4, w.IPv4.Bits()), netip.PrefixFrom(v6, w.IPv6.Bits())}
}

// NIC is a host's link to a network.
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
	if err := switchName.cable(n.Network.Name, n.port(), n.host.ns(), n.Name, n.MAC); err != nil {
		return err
	}
	return n.host.ns().do(func() error { return configureLink(n.Name, n.Addresses...) })
}

func (n *NIC) disconnect() error { return switchName.onLink(n.port(), netlink.LinkDel) }

// AddNIC plugs the host into a network by its next link (eth1, eth2, ...), with the given addresses or none.
func (h *Host) AddNIC(t T, network Network, addresses ...netip.Prefix) *NIC {
	t.Helper()
	h.needNative(t, "add a NIC")
	nic := h.newNIC(network, addresses)
	must(t, nic.connect(), "plug in "+nic.port())
	t.Cleanup(func() {
		h.NICs = slices.DeleteFunc(h.NICs, func(n *NIC) bool { return n == nic })
		if !h.off.Load() {
			must(t, nic.disconnect(), "remove "+nic.port())
		}
	})
	return nic
}

// AddressesOn returns the addresses that are kept for this host on a network, for AddNIC.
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

func (c *Cluster) startNetwork(t T) {
	must(t, switchName.create(), "create the switch (only one cluster can run at a time)")
	t.Cleanup(func() { must(t, switchName.remove(), "remove the switch") })
	must(t, switchName.do(func() error {
		// A switch says nothing of its own.
		err := sysctl("ipv6/conf/default/disable_ipv6", "1")
		return errors.Join(err, addBridge(LAN.Name, nil), addBridge(Second.Name, nil), addBridge(Outside.Name, nil))
	}), "create the bridges")

	c.Router = c.addHost(t, "router", routerNumber, LAN)
	c.Router.AddNIC(t, Second, c.Router.AddressesOn(Second)...)
	c.Router.AddNIC(t, Outside, c.Router.AddressesOn(Outside)...)
	must(t, c.Router.ns().do(enableForwarding), "make the router forward")
	c.Client = c.addHost(t, clientName, clientNumber, LAN)
}

// NAT has the router map a public IPv4 address, such as 192.0.2.11, one to one to a private one.
// Reach it from a host on Outside.
func (c *Cluster) NAT(t T, public, private netip.Addr) (undo func()) {
	t.Helper()
	return c.Router.addTable(t, "ip", fmt.Sprintf(`
		chain inbound { type nat hook prerouting priority dstnat; ip daddr %[1]s dnat to %[2]s; }
		chain outbound { type nat hook postrouting priority srcnat; ip saddr %[2]s ip daddr %[3]s snat to %[1]s; }`,
		public, private, Outside.IPv4))
}
