package agent

import (
	"net/netip"
	"sync"

	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

// fakeSteerKernel has the IPv4 steering table of eth0, and ignores all others.
type fakeSteerKernel struct {
	mu sync.Mutex
	fakeSteerState
}

type fakeSteerState struct {
	// plan is nil if there is no table.
	plan    *steering.Plan
	down    map[steering.Node]bool
	changed []netip.Addr
	blocked []netip.AddrPort
	refusal error
	// isOutdated is true after a refused change.
	isOutdated bool
}

// with calls fn while no other goroutine uses the state.
func (k *fakeSteerKernel) with(fn func(*fakeSteerState)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	fn(&k.fakeSteerState)
}

func (k *fakeSteerKernel) newTable(name string, family steering.Family) steerTable {
	if name != "eth0" || family != steering.IPv4 {
		return &fakeSteerKernel{}
	}
	return k
}

func (k *fakeSteerKernel) newCommands(string) steerCommands { return k }
func (k *fakeSteerKernel) looseTCP() bool                   { return true }
func (k *fakeSteerKernel) hasPortSecurity() bool            { return false }

func (k *fakeSteerKernel) interfaces() []string {
	if k.Verify() {
		return []string{"eth0"}
	}
	return nil
}

func (k *fakeSteerKernel) Apply(_ netconf.SteerSettings, plan steering.Plan) (netconf.SteerChange, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.isOutdated = k.refusal != nil
	if k.isOutdated {
		return netconf.SteerUnchanged, k.refusal
	}
	k.plan = &plan
	return netconf.SteerRewritten, nil
}

func (k *fakeSteerKernel) Verify() (isCurrent bool) {
	k.with(func(s *fakeSteerState) { isCurrent = s.plan != nil && !s.isOutdated })
	return isCurrent
}

func (k *fakeSteerKernel) Delete() error {
	k.with(func(s *fakeSteerState) { s.plan = nil })
	return nil
}

func (k *fakeSteerKernel) SteeredAddresses() (addrs []netip.Addr) {
	for _, route := range k.routes() {
		addrs = append(addrs, route.Addr())
	}
	return addrs
}

func (k *fakeSteerKernel) routes() (routes []steering.Route) {
	k.with(func(s *fakeSteerState) {
		if s.plan != nil {
			routes = s.plan.Routes
		}
	})
	return routes
}

func (k *fakeSteerKernel) BlockedTargets() (targets []netip.AddrPort) {
	k.with(func(s *fakeSteerState) { targets = s.blocked })
	return targets
}

func (k *fakeSteerKernel) SetDown(family steering.Family, node steering.Node, isDown bool) {
	k.with(func(s *fakeSteerState) {
		if s.down == nil {
			s.down = map[steering.Node]bool{}
		}
		if family == steering.IPv4 {
			s.down[node] = isDown
		}
	})
}

func (k *fakeSteerKernel) AddressChanged(addr netip.Addr) {
	k.with(func(s *fakeSteerState) { s.changed = append(s.changed, addr) })
}

func (k *fakeSteerKernel) Invalidate()                             {}
func (k *fakeSteerKernel) Renew(steering.Family)                   {}
func (k *fakeSteerKernel) AllChanged(steering.Family)              {}
func (k *fakeSteerKernel) SendTest(steering.Family, steering.Node) {}
func (k *fakeSteerKernel) Close()                                  {}
