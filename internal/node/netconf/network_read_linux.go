package netconf

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/core/model"
)

// proxyInterfaces maps the interfaces that service proxies create to their proxy.
// IPVS and kube-router bind every Service's address to theirs.
var proxyInterfaces = map[string]model.ProxyMode{
	"kube-ipvs0":    model.ProxyIPVS,
	"kube-dummy-if": model.ProxyKubeRouter,
	"bpfin.cali":    model.ProxyCalicoEBPF,
}

// ciliumInterface exists wherever Cilium runs, whether or not it replaces kube-proxy.
const ciliumInterface = "cilium_host"

// podInterfacePrefixes begin the names that the common CNI plugins give to the host's end of a pod's interface.
var podInterfacePrefixes = []string{
	"veth", "cali", "lxc", "tap", "eni", "azv", "gke", "kube-", "cilium_", "bpfin.", "bpfout.",
}

// maxSubnets limits how many directly connected subnets are listed for one interface.
const maxSubnets = 64

// ReadNetwork reads the node's interfaces, addresses and routes from the kernel.
func ReadNetwork() (Network, error) {
	links, err := listLinks()
	if err != nil {
		return Network{}, err
	}
	addresses, err := listAddresses()
	if err != nil {
		return Network{}, err
	}
	apiAddresses, err := LocalRoutes()
	if err != nil {
		return Network{}, err
	}
	network := Network{
		NodeAddresses: map[netip.Addr]string{},
		APIAddresses:  apiAddresses,
		ForwardsIPv6:  readSysctl("ipv6/conf/all/forwarding", 0) != 0,
		// The default was 4,096 until Linux 6.3 and its backports lifted the limit.
		LimitsIPv6Routes: readSysctl("ipv6/route/max_size", math.MaxInt32) < 1<<18,
	}

	byIndex := map[int]*Interface{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = newInterface(link.Attrs())
		network.detectProxy(link.Attrs().Name)
	}
	for _, address := range addresses {
		iface := byIndex[address.interfaceIndex]
		if iface != nil && !proxyInterfaces[iface.Name].BindsAddresses() {
			network.addAddress(iface, address)
		}
	}
	if err := addRoutes(byIndex); err != nil {
		return Network{}, err
	}

	stack := newLinkStack(links)
	for _, link := range links {
		iface := byIndex[link.Attrs().Index]
		if canAnnounceOn(link, iface) {
			iface.readSettings()
			stack.describe(iface, link)
			network.Interfaces = append(network.Interfaces, *iface)
		}
	}
	slices.SortFunc(network.Interfaces, func(a, b Interface) int { return strings.Compare(a.Name, b.Name) })
	return network, nil
}

func listLinks() ([]netlink.Link, error) {
	links, err := netlink.LinkList()
	for attempts := 1; errors.Is(err, netlink.ErrDumpInterrupted) && attempts < maxDumpAttempts; attempts++ {
		links, err = netlink.LinkList()
	}
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	return links, nil
}

func newInterface(attrs *netlink.LinkAttrs) *Interface {
	const upWithCarrier = unix.IFF_UP | unix.IFF_LOWER_UP
	iface := &Interface{Index: attrs.Index}
	iface.Name = attrs.Name
	iface.Up = attrs.RawFlags&(upWithCarrier|unix.IFF_DORMANT) == upWithCarrier

	usesARP := attrs.EncapType == "ether" && len(attrs.HardwareAddr) == 6 && attrs.RawFlags&unix.IFF_NOARP == 0
	if usesARP {
		iface.MAC = attrs.HardwareAddr.String()
	}
	return iface
}

// detectProxy records what the existence of an interface says about the node's service proxy.
func (n *Network) detectProxy(interfaceName string) {
	if proxy, found := proxyInterfaces[interfaceName]; found {
		n.Proxy = proxy
	}
	if interfaceName == ciliumInterface {
		n.HasCilium = true
	}
}

// addAddress records an address of an interface under what it is: berth vip's, link-local, or the node's own.
func (n *Network) addAddress(iface *Interface, address interfaceAddress) {
	addr := address.prefix.Addr()
	switch {
	case address.legacyOwner == VIP && !address.isAnchor() && !slices.Contains(n.APIAddresses, addr):
		n.APIAddresses = append(n.APIAddresses, addr)
	case address.legacyOwner != 0 || addr.IsLoopback() || address.duplicate:
		// Other machines do not know the node by such an address.
	case addr.IsLinkLocalUnicast():
		iface.HasLinkLocalIPv6 = iface.HasLinkLocalIPv6 || addr.Is6()
		if address.usable {
			iface.LinkLocal = append(iface.LinkLocal, address.prefix)
		}
	default:
		n.NodeAddresses[addr] = iface.Name
		iface.Addresses = append(iface.Addresses, address.prefix)
		if address.temporary {
			iface.TemporaryAddresses = append(iface.TemporaryAddresses, addr)
		}
		if !address.prefix.IsSingleIP() {
			iface.addSubnet(address.prefix.Masked())
		}
	}
}

func (i *Interface) addSubnet(subnet netip.Prefix) {
	if len(i.Subnets) < maxSubnets && !slices.Contains(i.Subnets, subnet) {
		i.Subnets = append(i.Subnets, subnet)
	}
}

// addRoutes reads the main routing table, and adds default gateways and connected subnets to their interfaces.
func addRoutes(byIndex map[int]*Interface) error {
	addRoute := func(route netlink.Route) bool {
		if route.Type != unix.RTN_UNICAST || route.Dst == nil {
			return true
		}
		destination, _ := netipx.FromStdIPNet(route.Dst)
		addNextHop(byIndex[route.LinkIndex], destination, route.Gw)
		for _, hop := range route.MultiPath {
			addNextHop(byIndex[hop.LinkIndex], destination, hop.Gw)
		}
		return true
	}
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{}, 0, addRoute)
	// An interrupted list is good enough, because the change that interrupted it causes another reading.
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list routes: %w", err)
	}
	return nil
}

func addNextHop(iface *Interface, destination netip.Prefix, via net.IP) {
	if iface == nil || !destination.IsValid() {
		return
	}
	gateway, hasGateway := netipx.FromStdIP(via)
	switch {
	case destination.Bits() == 0:
		iface.DefaultRoute = true
		if hasGateway && !slices.Contains(iface.Gateways, gateway) {
			iface.Gateways = append(iface.Gateways, gateway)
		}
	case !hasGateway && destination.Addr().IsGlobalUnicast():
		iface.addSubnet(destination)
	}
}

// canAnnounceOn reports whether an address could ever be announced on an interface. That rules out loopback, the
// members of bonds and bridges, and the interfaces of pods.
func canAnnounceOn(link netlink.Link, iface *Interface) bool {
	attrs := link.Attrs()
	_, inVRF := attrs.Slave.(*netlink.VrfSlave)
	isMember := attrs.MasterIndex != 0 && !inVRF
	if attrs.Flags&net.FlagLoopback != 0 || isMember {
		return false
	}
	if len(iface.Addresses) > 0 {
		return true
	}
	return iface.MAC != "" && !isPodInterface(iface.Name)
}

func isPodInterface(name string) bool {
	for _, prefix := range podInterfacePrefixes {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// readSettings fills in what only /proc/sys and /sys know about the interface.
// https://docs.kernel.org/networking/ip-sysctl.html
func (i *Interface) readSettings() {
	// The kernel uses the greater of the interface's own rp_filter and the one for all interfaces.
	const strict = 1
	rpFilter := max(readSysctl("ipv4/conf/all/rp_filter", 0), readSysctl("ipv4/conf/"+i.Name+"/rp_filter", 0))
	i.StrictReversePath = rpFilter == strict
	i.ForwardsIPv4 = readSysctl("ipv4/conf/"+i.Name+"/forwarding", 1) != 0
	i.IPv6Enabled = readSysctl("ipv6/conf/"+i.Name+"/disable_ipv6", 1) == 0

	_, err := os.Stat("/sys/class/net/" + i.Name + "/phy80211")
	i.Wireless = err == nil
}

// readSysctl returns a number under /proc/sys/net, or the fallback if it cannot be read.
func readSysctl(name string, fallback int) int {
	contents, _ := os.ReadFile("/proc/sys/net/" + name)
	value, err := strconv.Atoi(strings.TrimSpace(string(contents)))
	if err != nil {
		return fallback
	}
	return value
}
