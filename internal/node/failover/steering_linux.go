package failover

import (
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/steering"
)

// InterfaceSteerer is the agent's steering on one interface, as the election there needs it.
// A worker calls it between two probes, so no method may wait for long.
type InterfaceSteerer interface {
	// Advertisement returns what to tell the other nodes, or nil. It returns the same pointer until that changes.
	Advertisement() *steering.Advertisement
	// Peers returns what SetPeers was last given, by this process or an earlier one.
	Peers() []steering.Peer
	// SetPeers is called whenever the peers change. When it returns, those that are down get no new connections.
	SetPeers(peers []steering.Peer)
	// TookAddresses is called when the node adopts addresses, and before it announces those that it takes.
	TookAddresses()
	// SendTest sends a test packet to a peer.
	SendTest(family steering.Family, node steering.Node)
}

// SteerWith makes the Engine find and test the other nodes that steer. It must be called before Apply.
func (e *Engine) SteerWith(steerer func(interfaceName string) InterfaceSteerer) { e.steerer = steerer }

func (w *worker) updateAdvertisement(now election.Time) {
	if w.steerer == nil {
		return
	}
	if own := w.steerer.Advertisement(); own != nil && own != w.advertised {
		w.advertised = own
		w.machine.Advertise(now, *own)
	}
}

func (w *worker) informSteerer(membersChanged, tookAddresses bool) {
	if w.steerer == nil {
		return
	}
	if membersChanged {
		w.steerer.SetPeers(w.machine.Members())
	}
	if tookAddresses {
		w.steerer.TookAddresses()
	}
}
