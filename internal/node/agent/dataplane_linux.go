package agent

import (
	"context"
	"net/netip"

	"berth.dev/berth/internal/bgpconfig"
	"berth.dev/berth/internal/node/bgp"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/reachability"
)

// The agent's loop changes the node's network through these interfaces, so that its tests can use fakes and need no
// privileges. The methods are documented on the types that implement them.

// failoverEngine elects the holders of layer-2 addresses, and answers for those that this node holds.
// It is implemented by [failover.Engine].
type failoverEngine interface {
	Apply(network netconf.Network, desired failover.Desired) error
	ApplyDelta(before, after failover.Desired) bool
	View() failover.View
	Changed() <-chan struct{}
	RestoreRules()
	RestoreRoutesAndGroups()
	Close()
}

// firewall keeps the node's packet filter. It is implemented by [netconf.Firewall].
type firewall interface {
	Apply(rules netconf.Rules) (filterErr, arpErr error)
	ApplyDelta(before, after netconf.Rules) bool
	Verify() bool
	Restore()
}

// bgpSpeaker keeps the sessions with BGP routers, and sends them routes. It is implemented by [bgp.Speaker].
type bgpSpeaker interface {
	Run(ctx context.Context)
	Configure(configs []bgpconfig.Config)
	Set(addr netip.Addr, routes []bgp.Route) bool
	SetNetwork(network netconf.Network)
	SetHandover(on bool)
	Reserve(router, localAddress string)
	Statuses() []bgp.Status
	Advertised() []netip.Addr
}

// deliveryProber tests that the node can deliver traffic to pods. It is implemented by prober.
type deliveryProber interface {
	run(ctx context.Context)
	configure(config proberConfig)
	latestResult() proberResult
	resultChanged() <-chan struct{}
	restoreRules()
}

// pinger probes other nodes. It is implemented by [netconf.Pinger].
type pinger interface {
	Ping(addr netip.Addr) error
	Replies() []netip.Addr
	Close()
}

// overrider translates some ports' connections in place of kube-proxy. It is implemented by [netconf.Overrider].
type overrider interface {
	Apply(overrides []reachability.Override) error
	Invalidate()
	Close()
}
