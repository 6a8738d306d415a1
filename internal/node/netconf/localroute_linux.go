package netconf

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// loopback is the index of lo in every network namespace.
const loopback = 1

// ownRoute is a route of the table "local", where no program looks for the node's addresses or networks.
func ownRoute(owner Owner, kind int, to netip.Prefix) *netlink.Route {
	// The metric keeps it apart from the kernel's route for an address that another tool has bound.
	const metric = 2048
	return &netlink.Route{
		Table: unix.RT_TABLE_LOCAL, Type: kind, Scope: unix.RT_SCOPE_HOST, Priority: metric,
		Protocol: netlink.RouteProtocol(owner.protocol()), LinkIndex: loopback, Dst: netipx.PrefixIPNet(to),
	}
}

// LocalRoutes lists the addresses that reach this node's listeners through a route of berth vip.
func LocalRoutes() ([]netip.Addr, error) {
	var addrs []netip.Addr
	collect := func(route netlink.Route) bool {
		if to, ok := netipx.FromStdIPNet(route.Dst); ok {
			addrs = append(addrs, to.Addr())
		}
		return true
	}
	filter := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Protocol: netlink.RouteProtocol(VIP.protocol())}
	const by = netlink.RT_FILTER_TABLE | netlink.RT_FILTER_PROTOCOL
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, filter, by, collect)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list local routes: %w", err)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}

// AddLocalRoutes makes addresses reach this node's listeners, though no interface has them.
func AddLocalRoutes(addrs []netip.Addr) error {
	for _, addr := range addrs {
		err := netlink.RouteAdd(ownRoute(VIP, unix.RTN_LOCAL, netip.PrefixFrom(addr, addr.BitLen())))
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add a local route for %s: %w", addr, err)
		}
	}
	return nil
}

// RemoveLocalRoutes undoes AddLocalRoutes.
func RemoveLocalRoutes(addrs []netip.Addr) error {
	for _, addr := range addrs {
		err := netlink.RouteDel(ownRoute(VIP, unix.RTN_LOCAL, netip.PrefixFrom(addr, addr.BitLen())))
		if err != nil && !isGone(err) {
			return fmt.Errorf("remove the local route for %s: %w", addr, err)
		}
	}
	return nil
}

// SetLocalRoutes leaves berth vip with local routes for these addresses alone.
func SetLocalRoutes(addrs []netip.Addr) error {
	present, err := LocalRoutes()
	if err != nil {
		return err
	}
	unwanted := slices.DeleteFunc(present, func(addr netip.Addr) bool { return slices.Contains(addrs, addr) })
	return errors.Join(AddLocalRoutes(addrs), RemoveLocalRoutes(unwanted))
}

// vipSocket is an abstract socket, which belongs to the network namespace and ends with its process.
const vipSocket = "@berth-vip"

// MarkVIPRunning makes VIPRunning true until the returned function is called or the process ends.
func MarkVIPRunning() (unmark func()) {
	conn, err := net.ListenPacket("unixgram", vipSocket)
	if err != nil {
		return func() {} // another process has the name, so it is true already
	}
	return func() { _ = conn.Close() }
}

// VIPRunning is false if berth vip surely does not run on this node.
func VIPRunning() bool {
	conn, err := net.Dial("unixgram", vipSocket)
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, unix.ECONNREFUSED)
}
