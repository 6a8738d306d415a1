package election

// take makes this node the holder of an address, and announces that.
func (m *Machine) take(a *address) {
	m.setState(a, stateHolding)
	a.heldSince = m.now
	a.unconfirmed = false
	a.confirmedAt = longAgo
	if a.claim.witnessed {
		a.confirmedAt = m.now
	}
	a.conflictAt = longAgo
	a.announcementsSent = 0
	m.output.Changed = append(m.output.Changed, a.addr)
	m.heldAddressesChanged()
	m.announce(a)
}

// release gives up an address, if this node holds it. The caller then moves it on to its next state.
func (m *Machine) release(a *address) {
	if a.state != stateHolding {
		return
	}
	a.formerHolder = 0
	m.setState(a, stateUnanswered)
	m.stopTimer(a)
	m.output.Changed = append(m.output.Changed, a.addr)
	m.heldAddressesChanged()
}

// onHoldingTimer releases an address that this node may no longer hold, or else sends its next announcement.
func (m *Machine) onHoldingTimer(a *address) {
	switch {
	case a.priority == PriorityIneligible:
		m.release(a)
		m.startClaim(a, initialProbes, 0)
	case a.announcementsSent <= len(announceIntervals):
		m.announce(a)
	}
}

// announce sends a gratuitous ARP or an unsolicited neighbor advertisement, and sets the timer for the next.
func (m *Machine) announce(a *address) {
	isSecond := a.announcementsSent == 1
	m.send(Frame{Kind: Announcement, Addr: a.addr, Bid: m.bid(a), AsReply: isSecond})
	a.announcedAt = m.now
	if a.announcementsSent < len(announceIntervals) {
		m.setTimer(a, m.now+announceIntervals[a.announcementsSent])
	}
	a.announcementsSent++
}

// scheduleAnnouncements has an address announced by the given time, and then at least repeats more times.
func (m *Machine) scheduleAnnouncements(a *address, by Time, repeats int) {
	a.announcementsSent = min(a.announcementsSent, len(announceIntervals)-repeats)
	if !a.hasTimer() || by < a.due {
		m.setTimer(a, by)
	}
}
