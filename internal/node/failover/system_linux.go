package failover

import (
	"net/netip"
	"sync"
	"time"

	"berth.dev/berth/internal/detect"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/netconf"
)

// socket is the packet socket of one interface. packet.Socket implements it, and describes each method.
type socket interface {
	Send(from packet.Interface, frame election.Frame) error
	Receive(handle func(election.Frame)) bool
	Wait(deadline time.Time, interrupted func() bool, handle func(election.Frame)) error
	Interrupt()
	SetResponder(mac election.MAC, holds func(netip.Addr) bool) error
	Close() error
}

// kernelResponder is the nftables rules that answer for addresses on one interface.
// netconf.Responder implements it, and describes each method.
type kernelResponder interface {
	Install(interfaceIndex int, mac [6]byte, addrs []netip.Addr) error
	Intact() bool
	Add(addrs []netip.Addr) error
	Remove(addrs []netip.Addr) error
	Uninstall() error
	Close()
}

// announcementFilter is the nftables rules that drop outgoing announcements on one interface.
// netconf.AnnouncementFilter implements it, and describes each method.
type announcementFilter interface {
	Apply(addrs []netip.Addr) error
	Restore() error
}

// localRoutes are the routes that deliver held addresses to the node's own listeners.
type localRoutes interface {
	addLocalRoutes(addrs []netip.Addr) error
	removeLocalRoutes(addrs []netip.Addr) error
	setLocalRoutes(addrs []netip.Addr) error
}

// multicastGroups are the node's memberships in the solicited-node groups of held IPv6 addresses.
type multicastGroups interface {
	joinGroups(interfaceIndex int, addrs []netip.Addr) error
	leaveGroups(interfaceIndex int, addrs []netip.Addr) error
	joinedGroups() (map[int][]netip.Addr, error)
}

// leftovers are what an earlier process with the same owner has left in the kernel.
type leftovers interface {
	responderAddresses() map[string][]netip.Addr
	legacyBindings() (map[int][]netip.Addr, error)
	removeLegacyBindings() error
	removeAnnouncementFilters() error
}

// system is everything that this package needs from the node.
type system interface {
	openSocket(interfaceIndex int) (socket, error)
	newKernelResponder(interfaceName string) kernelResponder
	newAnnouncementFilter(interfaceName string) announcementFilter
	isOpenStack() bool
	localRoutes
	multicastGroups
	leftovers
}

// linuxSystem is the real system, as one owner uses it. Package netconf describes the functions that it calls.
type linuxSystem struct{ owner netconf.Owner }

func (linuxSystem) openSocket(interfaceIndex int) (socket, error) {
	s, err := packet.Open(interfaceIndex)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s linuxSystem) newKernelResponder(interfaceName string) kernelResponder {
	return netconf.NewResponder(s.owner, interfaceName)
}

func (s linuxSystem) newAnnouncementFilter(interfaceName string) announcementFilter {
	return netconf.NewAnnouncementFilter(s.owner, interfaceName)
}

// firmwareNamesOpenStack reads the firmware only once, since it cannot change.
var firmwareNamesOpenStack = sync.OnceValue(func() bool { return detect.IsOpenStack(netconf.DMI()) })

// FirmwareImpliesPortSecurity reports whether the node is in a cloud whose network checks source addresses.
func FirmwareImpliesPortSecurity() bool { return firmwareNamesOpenStack() }

func (linuxSystem) isOpenStack() bool { return firmwareNamesOpenStack() }

func (linuxSystem) addLocalRoutes(addrs []netip.Addr) error { return netconf.AddLocalRoutes(addrs) }

func (linuxSystem) removeLocalRoutes(addrs []netip.Addr) error {
	return netconf.RemoveLocalRoutes(addrs)
}

func (linuxSystem) setLocalRoutes(addrs []netip.Addr) error { return netconf.SetLocalRoutes(addrs) }

func (s linuxSystem) joinGroups(interfaceIndex int, addrs []netip.Addr) error {
	return netconf.JoinSolicitedNodeGroups(s.owner, interfaceIndex, addrs)
}

func (s linuxSystem) leaveGroups(interfaceIndex int, addrs []netip.Addr) error {
	return netconf.LeaveSolicitedNodeGroups(s.owner, interfaceIndex, addrs)
}

func (s linuxSystem) joinedGroups() (map[int][]netip.Addr, error) {
	return netconf.JoinedSolicitedNodeGroups(s.owner)
}

func (s linuxSystem) responderAddresses() map[string][]netip.Addr {
	return netconf.ResponderAddresses(s.owner)
}

func (s linuxSystem) legacyBindings() (map[int][]netip.Addr, error) {
	return netconf.LegacyBindings(s.owner)
}

func (s linuxSystem) removeLegacyBindings() error { return netconf.RemoveLegacyBindings(s.owner) }

func (s linuxSystem) removeAnnouncementFilters() error {
	return netconf.RemoveAnnouncementFilters(s.owner)
}
