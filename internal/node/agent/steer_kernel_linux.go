package agent

import (
	"net/netip"

	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

// steerKernel is everything that the steerer needs from the node, so that its tests can use a fake.
type steerKernel interface {
	newTable(interfaceName string, family steering.Family) steerTable
	newCommands(interfaceName string) steerCommands
	// interfaces lists those that have a steering table.
	interfaces() []string
	looseTCP() bool
	hasPortSecurity() bool
}

// steerTable is implemented by [netconf.SteerTable].
type steerTable interface {
	Apply(settings netconf.SteerSettings, plan steering.Plan) (netconf.SteerChange, error)
	Verify() bool
	Invalidate()
	Delete() error
	SteeredAddresses() []netip.Addr
	BlockedTargets() []netip.AddrPort
}

// steerCommands is implemented by [netconf.SteerCommands].
type steerCommands interface {
	Renew(family steering.Family)
	SetDown(family steering.Family, node steering.Node, isDown bool)
	AddressChanged(addr netip.Addr)
	AllChanged(family steering.Family)
	SendTest(family steering.Family, node steering.Node)
	Close()
}

type linuxSteerKernel struct{}

func (linuxSteerKernel) newTable(interfaceName string, family steering.Family) steerTable {
	return netconf.NewSteerTable(interfaceName, family)
}

func (linuxSteerKernel) newCommands(interfaceName string) steerCommands {
	return netconf.NewSteerCommands(interfaceName)
}

func (linuxSteerKernel) interfaces() []string  { return netconf.SteeredInterfaces() }
func (linuxSteerKernel) looseTCP() bool        { return netconf.LooseTCP() }
func (linuxSteerKernel) hasPortSecurity() bool { return failover.FirmwareImpliesPortSecurity() }
