package election

import (
	"net/netip"
	"slices"
	"time"
)

// A node that takes the addresses of a silent holder may itself be the one that is cut off. So it asks a witness,
// which is a host that clients depend on. If the witness answers and the old holder still does not, the takeover is
// confirmed: clients have followed this node, and it keeps the addresses when the old holder returns.
//
// The witness is the gateway. Without one, it is any host that is not a node. If no such host is known either,
// it is another node that finds the same holder down.

// maxWitnesses is how many hosts stand in for a missing gateway. There are several, because any of them may have left.
const maxWitnesses = 4

// witness is a host that has recently sent ARP or NDP for an address of its own.
type witness struct {
	mac     MAC
	addr    netip.Addr
	heardAt Time
}

// takeover is a group of addresses that were taken from one holder, and that are waiting to be confirmed.
type takeover struct {
	from      *peer
	addresses map[netip.Addr]*address
	// due is when to take the next step. It is never until a witness has been heard.
	due Time
	// probed is true once the old holder has been asked again, after a witness was heard.
	probed bool
}

type takeoverState struct {
	// witnesses lists the most recently heard first. It is not kept up to date while there is a gateway.
	witnesses []witness
	// witnessedAt is when a witness was last heard, and askedAt when the witnesses were last probed.
	witnessedAt, askedAt Time
	pending              []*takeover
}

// noteWitness handles a frame that may come from a witness.
func (m *Machine) noteWitness(frame Frame) {
	switch {
	case m.hasGateway():
		if frame.Kind != Announcement || frame.Addr != m.config.Gateway {
			return
		}
	case frame.Kind == Announcement && frame.From.ID == 0 && m.addresses[frame.Addr] == nil && !m.isNode(frame.Peer):
		others := slices.DeleteFunc(m.takeovers.witnesses, func(w witness) bool { return w.mac == frame.Peer })
		others = others[:min(len(others), maxWitnesses-1)]
		m.takeovers.witnesses = slices.Insert(others, 0, witness{mac: frame.Peer, addr: frame.Addr, heardAt: m.now})
	case frame.Kind == HolderDown && m.isFromGroup(frame) && m.hasOnlyNodesAsWitnesses():
		m.secondDownReport(frame.Down)
	default:
		return
	}

	m.takeovers.witnessedAt = m.now
	m.scheduleTakeovers()
}

// scheduleTakeovers lets the pending takeovers go on, because a witness has been heard. If the whole link has just
// come back, they first give the old holder time to return.
func (m *Machine) scheduleTakeovers() {
	for _, t := range m.takeovers.pending {
		if t.due == never {
			t.due = max(m.now, m.gateway.reconnectedAt+returnTime)
		}
	}
}

func (m *Machine) isNode(mac MAC) bool {
	p := m.peers.byMAC[mac]
	return p != nil && p.isNode()
}

// currentWitnesses drops the hosts that have not been heard for long or have proved to be nodes, and returns the rest.
func (m *Machine) currentWitnesses() []witness {
	m.takeovers.witnesses = slices.DeleteFunc(m.takeovers.witnesses, func(w witness) bool {
		return m.now-w.heardAt > witnessTimeout || m.isNode(w.mac)
	})
	return m.takeovers.witnesses
}

func (m *Machine) hasOnlyNodesAsWitnesses() bool {
	return !m.hasGateway() && len(m.currentWitnesses()) == 0
}

// secondDownReport repeats another node's report if this node misses the holder too, and so is that node's witness.
func (m *Machine) secondDownReport(report DownReport) {
	holder := m.peers.byMAC[report.Holder]
	if mon := m.monitorOf(holder); mon != nil && mon.unanswered > 1 && !holder.down {
		m.send(Frame{Kind: HolderDown, Down: report})
	}
}

// askWitnesses probes the witnesses, unless that has just been done.
func (m *Machine) askWitnesses() {
	m.probeGateway()
	if m.hasGateway() || m.now-m.takeovers.askedAt < takeoverProbes.interval {
		return
	}
	m.takeovers.askedAt = m.now
	for _, w := range m.currentWitnesses() {
		m.send(Frame{Kind: Probe, Peer: w.mac, Addr: w.addr, FromOwnAddress: true})
	}
}

// isWitnessed reports whether a witness has been heard since a holder fell silent.
// An answer that was already on its way then does not count.
func (m *Machine) isWitnessed(silentSince Time) bool {
	return m.takeovers.witnessedAt > silentSince+takeoverProbes.interval
}

// startTakeover has an address that was just taken from a holder that is down confirmed later.
func (m *Machine) startTakeover(a *address, from *peer) {
	a.unconfirmed = true
	i := slices.IndexFunc(m.takeovers.pending, func(t *takeover) bool { return t.from == from })
	if i < 0 {
		i = len(m.takeovers.pending)
		t := &takeover{from: from, addresses: map[netip.Addr]*address{}, due: never}
		m.takeovers.pending = append(m.takeovers.pending, t)
	}
	m.takeovers.pending[i].addresses[a.addr] = a
	if m.isWitnessed(a.claim.silentSince) {
		m.scheduleTakeovers()
	} else {
		m.askWitnesses()
	}
}

func (m *Machine) tickTakeovers() {
	m.takeovers.pending = slices.DeleteFunc(m.takeovers.pending, m.continueTakeover)
}

// continueTakeover takes the step that is due, if any, and reports whether there are no more.
func (m *Machine) continueTakeover(t *takeover) (done bool) {
	if !t.from.down {
		return true
	}
	if m.now < t.due {
		return false
	}
	isUnconfirmed := func(a *address) bool { return a.isHeld() && a.unconfirmed }
	first := nextAddress(t.addresses, netip.Addr{}, isUnconfirmed)
	if first == nil {
		return true
	}
	if !t.probed {
		t.probed = true
		t.due = m.now + m.detectionTime(t.from)/3
		m.send(Frame{Kind: EchoRequest, Peer: t.from.mac, Addr: first.addr})
		m.send(Frame{Kind: Probe, Peer: t.from.mac, Addr: first.addr})
		return false
	}
	for _, a := range t.addresses {
		if isUnconfirmed(a) {
			a.unconfirmed = false
			a.confirmedAt = m.now
		}
	}
	return true
}

// nextTakeoverStep returns when tickTakeovers next has work to do.
func (m *Machine) nextTakeoverStep() Time {
	next := never
	for _, t := range m.takeovers.pending {
		next = min(next, t.due)
	}
	return next
}

// seniority returns the Bid.HeldFor of an address that this node holds. A confirmed takeover bids more than any time
// held, and more than any earlier takeover. So every release, which lets the higher value win, agrees on the result.
func (m *Machine) seniority(a *address) time.Duration {
	if a.confirmedAt == longAgo {
		heldFor := m.now - a.heldSince
		if m.isFormerHolder(a) {
			// Another node may have got its link back sooner, and given up waiting before the switch forwarded again.
			heldFor += returnTime
		}
		return min(heldFor, maxHeldFor)
	}
	// The value falls faster than time passes, so that takeovers in quick succession differ by more than the margins
	// of keepsAddressAgainst.
	const rate = 10
	return max(confirmedHeldFor-rate*(m.now-a.confirmedAt), maxHeldFor)
}

// tookWithoutGateway reports whether this node has just taken an address, and its gateway has yet to confirm that.
func (m *Machine) tookWithoutGateway(a *address) bool {
	return a.unconfirmed && m.hasGateway() && m.now-a.heldSince < lostGatewayPenalty
}
