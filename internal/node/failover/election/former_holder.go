package election

import (
	"maps"
	"net/netip"
)

// Every node may lose an address at once: a switch restarts, or the address is deleted and comes back. The node that
// held it still has the state of its connections. So each node remembers that former holder, and lets it claim first.
// Its claim is an ordinary one, so it takes nothing that another node has taken meanwhile.

// formerHolder is the node that held an address when this node lost the address.
type formerHolder struct {
	id     uint64
	lostAt Time
}

// Resume replaces Configure for a Machine without addresses that has not been run for a while.
func (m *Machine) Resume(now Time, config Config) {
	m.config.Up = false // As after a loss of the link, Configure forgets the peers.
	m.Configure(now, config)
}

// rememberHolder notes who holds an address that is about to be removed.
func (m *Machine) rememberHolder(a *address) {
	id := a.formerHolder
	// A node that has only just taken the address may merely be the last to learn that all have lost it.
	isSettled := id == 0 || m.now-a.heldSince > returnTime
	switch {
	case a.isHeld() && (isSettled || a.confirmedAt != longAgo):
		id = m.config.Self.ID
	case a.holder != nil && isSettled:
		id = a.holder.id
	}
	if id != 0 {
		m.formerHolders[a.addr] = formerHolder{id: id, lostAt: m.now}
	}
}

// claimNewAddress starts the first claim of an address that has just been added.
func (m *Machine) claimNewAddress(a *address) {
	former, found := m.formerHolders[a.addr]
	delete(m.formerHolders, a.addr)
	if found && m.now-former.lostAt < formerHolderTimeout && !m.config.Handover {
		a.formerHolder = former.id
	}
	m.startClaim(a, initialProbes, 0)
	a.claim.awaitsHolder = a.formerHolder != 0 && !m.isFormerHolder(a)
}

func (m *Machine) isFormerHolder(a *address) bool { return a.formerHolder == m.config.Self.ID }

// awaitedUntil returns the time before which a claim sends no probe, so that the holder can return from an outage that
// this node shared. The end of the outage prolongs the wait only once, since on a quiet link any frame looks like one.
func (m *Machine) awaitedUntil(a *address) Time {
	reconnectedAt := m.gateway.reconnectedAt
	unheardSinceOutage := a.claim.isTakeover() && a.holder != nil && a.holder.agentSeenAt < reconnectedAt
	if !a.claim.awaitsHolder && (!unheardSinceOutage || !m.hasGateway()) {
		return longAgo
	}
	if a.claim.reconnectedAt == longAgo && (reconnectedAt >= a.claim.silentSince || unheardSinceOutage) {
		a.claim.reconnectedAt = reconnectedAt
	}
	if a.claim.reconnectedAt != longAgo {
		return a.claim.reconnectedAt + returnTime
	}
	return a.claim.silentSince + returnTime
}

// noteNextHolder is called before another host is recorded as an address's holder.
func (m *Machine) noteNextHolder(a *address, next *peer) {
	if a.holder == next {
		return
	}
	a.heldSince = m.now
	if a.holder != nil {
		a.formerHolder = a.holder.id
	} else if m.isFormerHolder(a) {
		a.formerHolder = 0
	}
}

// holdsBackFor reports whether a competing bid puts off this node's claim. Normally the better bid goes first.
// The former holder gets one attempt ahead of that order. There is no second, because the nodes may disagree on who
// it is, and would then hold back for each other forever.
func (m *Machine) holdsBackFor(a *address, frame Frame) bool {
	// After an outage every node suspects a fault for a while, so a bid that is capped for that reason is good enough.
	isGoodEnough := frame.Bid.Priority >= min(a.bidPriority(), PriorityDeliveryFailed)
	// In a takeover the connections were on the holder that is down, so an earlier one has no precedence.
	if frame.From.ID == a.formerHolder && a.holder == nil && isGoodEnough {
		a.claim.yieldedAt = min(a.claim.yieldedAt, m.now)
	}
	if a.claim.yieldedAt != never && m.now-a.claim.yieldedAt < holdDown {
		return true
	}
	if m.now < m.awaitedUntil(a) && isGoodEnough {
		return true // The other node may have begun before it could hear anyone, and will then wait again.
	}
	if m.isFormerHolder(a) && !a.claim.hasBid {
		return false // The other node may yield once it has seen this node's bid.
	}
	own := candidate{id: m.config.Self.ID, bid: m.bid(a)}
	return !own.outbids(candidate{id: frame.From.ID, bid: frame.Bid}, a.addr)
}

func (m *Machine) expireFormerHolders() {
	maps.DeleteFunc(m.formerHolders, func(_ netip.Addr, former formerHolder) bool {
		return m.now-former.lostAt >= formerHolderTimeout
	})
}
