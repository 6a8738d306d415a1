package election

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

// state is this node's role for one address.
//
//	                    the holder is down, or drops the address
//	stateBackup ─────────────────────────────────────────────────▶ stateClaiming ──▶ stateHolding
//	            ◀─────────────────────────────────────────────────       │       nobody answers
//	                            another host answers                     ▼
//	                                                              stateUnanswered
//
// A new address starts in stateClaiming. A holder goes back to stateClaiming when it is preempted,
// and straight to stateBackup when it loses a conflict.
type state uint8

const (
	// stateBackup means that another host has the address.
	stateBackup state = iota
	// stateClaiming means that this node probes for the address, and will take it if nobody answers.
	stateClaiming
	// stateUnanswered means that nobody answers for the address, and this node's priority is too low to take it.
	stateUnanswered
	// stateHolding means that this node answers for the address. VRRP calls this Master.
	stateHolding
)

// address is what this node knows about one virtual address.
type address struct {
	addr  netip.Addr
	state state

	// These come from the VirtualAddress.
	priority         Priority
	maxClaimPriority Priority
	failoverTimeout  time.Duration
	// configGeneration is the Machine's as of when the address was last configured.
	configGeneration uint64

	// holder is the other host that has the address, or during a claim the one that had it. It may be nil.
	holder         *peer
	holderPriority Priority
	// preemptedAt is when a holder was last asked for the address, by this node or by one that is at least as good.
	preemptedAt Time
	// listedBy is the node whose hello last listed the address, and listedIn the ID of that helloSequence.
	listedBy *peer
	listedIn uint64

	// formerHolder is the ID of the node, which may be this one, that had the address before it was last free.
	// It is zero if that is unknown, or if that node gave the address up to a better one.
	formerHolder uint64

	// claim describes the current claim in stateClaiming.
	claim claim

	// heldSince is when this node took the address, or first heard of its present holder.
	heldSince Time

	// These are for stateHolding.
	// unconfirmed is true if the address was taken from a holder that is down, and no witness has confirmed that.
	// confirmedAt is when one did, or longAgo.
	unconfirmed bool
	confirmedAt Time
	// announcementsSent counts those of the current series, and so indexes announceIntervals.
	announcementsSent int
	announcedAt       Time
	defendedAt        Time
	// conflictAt is when the host conflictMAC was last seen to have the address too, or longAgo if none was.
	conflictAt  Time
	conflictMAC MAC

	// Each address has one timer. onTimer says what it means in each state.
	due Time
	// timerIndex is the position in the timerHeap, or -1 if the timer is not set.
	timerIndex int
}

// bidPriority returns the priority that this node bids with.
func (a *address) bidPriority() Priority {
	if a.state == stateHolding || a.maxClaimPriority == 0 {
		return a.priority
	}
	return min(a.priority, a.maxClaimPriority)
}

func (a *address) isHeld() bool   { return a.state == stateHolding }
func (a *address) isBackup() bool { return a.state == stateBackup }

// isBackupOrClaiming reports whether the address is in one of the states in which its holder field counts.
func (a *address) isBackupOrClaiming() bool {
	return a.state == stateBackup || a.state == stateClaiming
}

func (m *Machine) addAddress(addr netip.Addr) *address {
	a := &address{
		addr:              addr,
		timerIndex:        -1,
		announcementsSent: len(announceIntervals) + 1, // No announcement is left to send.
		preemptedAt:       longAgo,
		confirmedAt:       longAgo,
		announcedAt:       longAgo,
		defendedAt:        longAgo,
		conflictAt:        longAgo,
	}
	m.addresses[addr] = a
	return a
}

func (m *Machine) removeAddress(a *address) {
	m.rememberHolder(a)
	m.release(a)
	m.setHolder(a, nil)
	m.setState(a, stateBackup) // That takes it off the sorted lists.
	m.stopTimer(a)
	delete(m.addresses, a.addr)
}

// configureAddress adds an address and claims it, or updates one and acts on its new priority.
func (m *Machine) configureAddress(virtual VirtualAddress) {
	a, exists := m.addresses[virtual.Addr]
	if !exists {
		a = m.addAddress(virtual.Addr)
	}
	a.invalidateCachedHello()
	oldPriority := a.bidPriority()
	a.priority = virtual.Priority
	a.maxClaimPriority = virtual.MaxClaimPriority
	a.failoverTimeout = virtual.FailoverTimeout
	a.configGeneration = m.configGeneration

	if !exists {
		m.claimNewAddress(a)
	} else if a.bidPriority() != oldPriority {
		m.onPriorityChange(a, oldPriority)
	}
}

func (m *Machine) onPriorityChange(a *address, old Priority) {
	switch a.state {
	case stateHolding:
		m.heldAddressesChanged()
		if a.priority == PriorityIneligible {
			// The release is put off, so that a successor has time to ask for the address.
			m.setTimer(a, m.now+holdDown)
		}
	case stateBackup:
		m.schedulePreemption(a)
	case stateClaiming, stateUnanswered:
		if a.priority.canClaim() != old.canClaim() {
			m.startClaim(a, initialProbes, 0)
		}
	}
}

// onTimer does the work that an address's timer was set for.
func (m *Machine) onTimer(a *address) {
	lateness := m.now - a.due
	m.stopTimer(a)
	switch a.state {
	case stateBackup:
		m.requestPreemption(a)
	case stateClaiming:
		m.continueClaim(a, lateness)
	case stateHolding:
		m.onHoldingTimer(a)
	case stateUnanswered:
	}
}

// setState changes an address's state, and keeps Machine.held and Machine.unanswered in step.
func (m *Machine) setState(a *address, next state) {
	if a.state == next {
		return
	}
	a.invalidateCachedHello()
	if list := m.sortedListFor(a.state); list != nil {
		i := searchAddresses(*list, a.addr)
		*list = slices.Delete(*list, i, i+1)
		m.revision++
	}
	if list := m.sortedListFor(next); list != nil {
		i := searchAddresses(*list, a.addr)
		*list = slices.Insert(*list, i, a)
		m.revision++
	}
	a.state = next
}

// sortedListFor returns the list of the addresses in a state, or nil if the Machine keeps none.
func (m *Machine) sortedListFor(s state) *[]*address {
	switch s {
	case stateHolding:
		return &m.held
	case stateUnanswered:
		return &m.unanswered
	default:
		return nil
	}
}

// becomeBackup records that another host has the address, which ends any claim.
func (m *Machine) becomeBackup(a *address, holder *peer) {
	if a.state != stateBackup {
		m.setState(a, stateBackup)
		m.stopTimer(a)
	}
	m.noteNextHolder(a, holder)
	m.setHolder(a, holder)
}

// setHolder changes an address's holder, which may be nil, and keeps both peers' sets of addresses in step.
func (m *Machine) setHolder(a *address, holder *peer) {
	old := a.holder
	if old == holder {
		return
	}

	// Only peers that hold something are monitored.
	a.invalidateCachedHello()
	if old != nil {
		delete(old.holds, a.addr)
		if len(old.holds) == 0 {
			m.peers.monitorsOutdated = true
		}
	}
	if holder != nil {
		if len(holder.holds) == 0 {
			holder.holds = map[netip.Addr]*address{}
			m.peers.monitorsOutdated = true
		}
		holder.holds[a.addr] = a
	}

	a.holder = holder
	// Until the holder states its priority, there is no reason to preempt it.
	a.holderPriority = PriorityReady
	a.invalidateCachedHello()
	if m.config.Handover || old.isForeignHost() || holder.isForeignHost() {
		m.revision++
	}
}

// searchAddresses returns the position that addr has, or would have, in a sorted list.
func searchAddresses(sorted []*address, addr netip.Addr) int {
	i, _ := slices.BinarySearchFunc(sorted, addr, func(a *address, addr netip.Addr) int { return a.addr.Compare(addr) })
	return i
}

func sortAddresses(list []*address) {
	slices.SortFunc(list, func(a, b *address) int { return a.addr.Compare(b.addr) })
}

// sortedAddresses lists a set in ascending order, so that what a Machine sends does not depend on a map's order.
func sortedAddresses(set map[netip.Addr]*address) []*address {
	list := slices.Collect(maps.Values(set))
	sortAddresses(list)
	return list
}

// nextAddress goes through a set round robin. It returns the lowest matching address above after, or else the lowest
// matching address of all, or nil if none matches.
func nextAddress(set map[netip.Addr]*address, after netip.Addr, matches func(*address) bool) *address {
	var lowest, next *address
	for addr, a := range set {
		if !matches(a) {
			continue
		}
		if lowest == nil || addr.Less(lowest.addr) {
			lowest = a
		}
		if after.Less(addr) && (next == nil || addr.Less(next.addr)) {
			next = a
		}
	}
	return cmp.Or(next, lowest)
}

// anyAddress is the filter for nextAddress that matches everything.
func anyAddress(*address) bool { return true }
