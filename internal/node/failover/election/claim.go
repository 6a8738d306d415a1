package election

import "time"

// A node claims an address by probing for it, and takes it if nobody answers. Each probe carries the node's bid,
// and a node that hears a better bid holds back. That is how several nodes that claim at once agree on one winner.
// https://www.rfc-editor.org/rfc/rfc5227#section-2.1.1
// https://www.rfc-editor.org/rfc/rfc4862#section-5.4

// claim is one attempt to take an address.
type claim struct {
	schedule   probeSchedule
	probesSent int
	// hasBid is true from the first probe on, even if probesSent starts over.
	hasBid bool
	// yieldedAt is when the former holder was first heard to claim the address, or never.
	yieldedAt Time
	// silentSince is when the claim began, or if holderDown is true, when the holder first missed a probe.
	silentSince Time
	// holderDown is true if the claim began because the holder was declared down.
	// Any sign of life from that holder then ends the claim.
	holderDown bool
	// releasedBy is set if the claim began because that node stopped listing the address in its hellos.
	releasedBy *peer
	// isAudit is true if the claim tests a holder that sends no hellos. If that holder does not answer,
	// it is declared down, and its other addresses move too.
	isAudit bool
	// afterAbandon is true if this node has just failed to answer for the address, and claims it only as a last resort.
	afterAbandon bool
	// awaitsHolder is true if the first probe waits for the holder to return from an outage that this node shared.
	awaitsHolder bool
	// reconnectedAt is the end of the outage from which that wait is counted, or longAgo.
	reconnectedAt Time
	// witnessed is true if the claim is a takeover, and a witness was heard before its latest probe.
	witnessed bool
}

// isTakeover reports whether the claim is for the address of a holder that has stopped answering.
func (c claim) isTakeover() bool { return c.holderDown || c.isAudit }

// startClaim starts a claim, in place of any earlier one. The first probe follows after delay plus the skew time.
func (m *Machine) startClaim(a *address, schedule probeSchedule, delay time.Duration) {
	if m.config.Handover {
		schedule = handoverProbes
	}
	m.setState(a, stateClaiming)
	a.claim = claim{schedule: schedule, silentSince: m.now, yieldedAt: never, reconnectedAt: longAgo}
	start := max(m.now+delay, m.claimsAllowedAt)
	m.setTimer(a, start+m.skewTime(a))
}

// continueClaim sends a claim's next probe, or ends the claim if all have gone unanswered.
func (m *Machine) continueClaim(a *address, lateness time.Duration) {
	if m.now < m.awaitedUntil(a) {
		a.claim.probesSent = 0
		m.setTimer(a, m.awaitedUntil(a)+m.skewTime(a))
		return
	}
	if lateness > maxTimerLateness {
		// This process was paused, and another node may have taken the address meanwhile. Probe at least once more.
		a.claim.probesSent = min(a.claim.probesSent, a.claim.schedule.count-1)
	}
	mayBeIsolated := m.mayBeIsolatedSince(a.claim.silentSince)

	switch {
	case a.claim.probesSent < a.claim.schedule.count:
		m.sendClaimProbe(a)
		if mayBeIsolated {
			m.probeGateway()
		}
	case mayBeIsolated:
		// Silence proves nothing to a node that receives nothing at all.
		m.suspendedClaims = append(m.suspendedClaims, a)
		m.gateway.markLost(m.now)
	default:
		m.completeClaim(a)
	}
}

func (m *Machine) sendClaimProbe(a *address) {
	a.claim.probesSent++
	a.claim.hasBid = true
	m.send(Frame{Kind: Probe, Addr: a.addr, Bid: m.bid(a)})
	if a.claim.releasedBy != nil {
		// A switch may still answer ARP and NDP for that node, so only an echo shows whether it has the address.
		m.send(Frame{Kind: EchoRequest, Peer: a.claim.releasedBy.mac, Addr: a.addr})
	}
	if a.claim.isTakeover() {
		a.claim.witnessed = m.isWitnessed(a.claim.silentSince)
		if !a.claim.witnessed {
			m.askWitnesses()
		}
	}
	m.setTimer(a, m.now+a.claim.schedule.interval)
}

// completeClaim acts on an address that nobody has answered for. This node takes it if its priority allows.
func (m *Machine) completeClaim(a *address) {
	oldHolder := a.holder
	silence := m.now - a.claim.silentSince
	m.setHolder(a, nil)
	if oldHolder != nil && a.claim.isAudit {
		m.declareDown(oldHolder, silence)
	}
	if !a.priority.canClaim() {
		m.setState(a, stateUnanswered)
		return
	}

	m.take(a)
	if oldHolder == nil {
		return
	}
	a.formerHolder = oldHolder.id
	if a.claim.isTakeover() {
		m.output.Failovers = append(m.output.Failovers, silence)
		if !a.claim.witnessed {
			m.startTakeover(a, oldHolder)
		}
	}
	if a.claim.holderDown || !oldHolder.live {
		// The old holder may only be cut off, and come back with the address.
		m.addSuspect(oldHolder.mac, a)
	}
}

// resumeClaims restarts the claims that were suspended because this node seemed to be isolated.
func (m *Machine) resumeClaims() {
	for _, a := range m.suspendedClaims {
		if a.state == stateClaiming && !a.hasTimer() {
			suspended := a.claim
			m.startClaim(a, initialProbes, 0)
			a.claim.holderDown = suspended.holderDown
			hadOtherHolder := a.holder != nil || suspended.awaitsHolder
			a.claim.awaitsHolder = hadOtherHolder && m.gateway.reconnectedAt == m.now
		}
	}
	m.suspendedClaims = nil
}

// bid returns this node's bid for an address. It is zero if the node neither holds the address nor may claim it.
func (m *Machine) bid(a *address) Bid {
	switch {
	case a.state == stateHolding:
		return Bid{
			Priority:    a.priority,
			Holding:     true,
			LostGateway: m.gateway.wasLostWhileHolding(m.now, a.heldSince) || m.tookWithoutGateway(a),
			HeldFor:     m.seniority(a),
		}
	case a.priority.canClaim():
		return Bid{Priority: a.bidPriority(), LostGateway: m.gateway.isLost() || m.lacksSteering(a.addr)}
	default:
		return Bid{}
	}
}

// onProbe handles another node's bid. The kernel answers the probe itself, so one without a bid needs nothing.
func (m *Machine) onProbe(frame Frame) {
	a := m.addresses[frame.Addr]
	if a == nil || frame.Bid == (Bid{}) {
		return
	}
	if frame.Bid.Holding {
		m.onAnnouncement(frame)
		return
	}

	switch a.state {
	case stateHolding:
		if m.isFromGroup(frame) {
			m.onPreemptionRequest(a, frame.Bid)
		}
	case stateClaiming:
		// In a handover, the other load balancer on this node answers the competing probe and so ends that claim.
		// Holding back for a bid that can never win would put off this claim forever.
		if !m.config.Handover {
			m.onCompetingBid(a, frame)
		}
	case stateBackup:
		if frame.Bid.Priority >= a.bidPriority() {
			// A node that is at least as good is already preempting the holder.
			a.preemptedAt = max(a.preemptedAt, m.now)
			m.stopTimer(a)
		}
	case stateUnanswered:
	}
}

// onCompetingBid handles a bid for an address that this node is claiming too.
func (m *Machine) onCompetingBid(a *address, frame Frame) {
	if a.claim.afterAbandon && a.claim.probesSent == 0 {
		// Outbidding the other node would only make this node fail again, and leave the address unserved.
		return
	}
	if m.holdsBackFor(a, frame) {
		// Start again later, in case the better node does not finish its claim.
		a.claim.probesSent = 0
		afterHoldDown := m.now + holdDown + m.skewTime(a)
		m.setTimer(a, max(afterHoldDown, a.claim.silentSince+a.failoverTimeout))
		return
	}

	waitingToProbe := a.claim.probesSent == 0 && a.hasTimer()
	if waitingToProbe && m.now >= m.claimsAllowedAt {
		// Bid before the worse node finishes its claim. Better nodes still go first, but in much smaller steps.
		a.claim.awaitsHolder = false
		soon := m.now + time.Duration(m.skewSteps(a))*time.Millisecond
		m.setTimer(a, min(a.due, soon))
	}
}

// onAnnouncement handles any frame that shows that its sender has an address.
func (m *Machine) onAnnouncement(frame Frame) {
	a := m.addresses[frame.Addr]
	if a == nil {
		return
	}
	sender := m.findOrAddPeer(frame.Peer)
	if m.isFromGroup(frame) {
		m.setPeerID(sender, frame.From.ID)
	} else if m.mayBeProxyAnswer(a, sender) {
		return
	}
	m.noteAlive(sender, a.addr)

	hasHoldersBid := m.isFromGroup(frame) && frame.Bid.Holding
	if a.state == stateHolding {
		if !hasHoldersBid {
			m.onConflict(a, sender)
			return
		}
		if m.winsConflict(a, frame) {
			m.onConflictWon(a, sender)
			return
		}
		m.release(a)
	}

	m.becomeBackup(a, sender)
	if hasHoldersBid {
		if frame.Bid.HeldFor > maxHeldFor {
			a.formerHolder = 0 // The takeover is confirmed.
		}
		if a.holderPriority != frame.Bid.Priority {
			a.holderPriority = frame.Bid.Priority
			a.invalidateCachedHello()
		}
		m.schedulePreemption(a)
	}
}
