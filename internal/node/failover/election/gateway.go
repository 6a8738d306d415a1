package election

// A node that is cut off from the link sees the same silence as one whose peers have died. It tells the two apart by
// probing its gateway. While it receives nothing at all it takes no address, and after a partition a holder that
// lost its gateway gives way to one that did not.

// gatewayState tracks whether this node is connected to the link.
type gatewayState struct {
	// hasAnswered is true once the gateway has answered a probe. Until then its silence means nothing.
	hasAnswered bool
	// unanswered counts the periodic probes since the gateway's last answer.
	unanswered int
	// lastFrameAt is when a frame last arrived from any host.
	lastFrameAt Time
	// reconnectedAt is when a frame last arrived after none had for minOutage.
	reconnectedAt Time
	probedAt      Time
	// lostAt is the last time at which the connection was, or may have been, lost.
	lostAt Time
	// regainedAt is when the gateway, or without one any host, was first heard after lostAt, or never.
	regainedAt Time
	// due is when to send the next periodic probe.
	due Time
}

func (g *gatewayState) isLost() bool { return g.unanswered > maxGatewayMisses }

func (g *gatewayState) markLost(now Time) {
	g.lostAt = now
	g.regainedAt = never
}

// wasLostWhileHolding reports whether a recent loss of the connection counts against an address.
// It does not if the address was taken after the connection was regained.
func (g *gatewayState) wasLostWhileHolding(now, heldSince Time) bool {
	return now-g.lostAt < lostGatewayPenalty && heldSince < g.regainedAt
}

// hasGateway reports whether this node has a gateway that normally answers.
func (m *Machine) hasGateway() bool { return m.config.Gateway.IsValid() && m.gateway.hasAnswered }

// mayBeIsolatedSince reports whether this node has a gateway that normally answers, but has received no frame
// from any host since the given time.
func (m *Machine) mayBeIsolatedSince(since Time) bool {
	return m.hasGateway() && m.gateway.lastFrameAt < since
}

// tickGateway sends the periodic probe, and sets the timer as if it will go unanswered.
func (m *Machine) tickGateway() {
	if !m.config.Gateway.IsValid() || m.now < m.gateway.due {
		return
	}
	m.gateway.unanswered++
	m.gateway.due = alignDown(m.now + gatewayRetryInterval)
	if m.gateway.isLost() {
		m.gateway.markLost(m.now)
		m.gateway.due = alignDown(m.now + m.auditInterval())
	}
	m.probeGateway()
}

// probeGateway sends a probe, unless one has just been sent. Many claims may ask for one at the same moment.
func (m *Machine) probeGateway() {
	if m.config.Gateway.IsValid() && m.now-m.gateway.probedAt >= takeoverProbes.interval {
		m.gateway.probedAt = m.now
		m.send(Frame{Kind: Probe, Addr: m.config.Gateway})
	}
}

// noteConnectivity handles what any frame proves: that this node is not isolated.
func (m *Machine) noteConnectivity(frame Frame) {
	if m.now-m.gateway.lastFrameAt > minOutage {
		m.gateway.reconnectedAt = m.now
	}
	m.gateway.lastFrameAt = m.now
	if !m.config.Gateway.IsValid() {
		m.gateway.regainedAt = min(m.gateway.regainedAt, m.now)
	}
	if frame.Kind == Announcement && frame.Addr == m.config.Gateway {
		m.gateway.hasAnswered = true
		m.gateway.unanswered = 0
		m.gateway.regainedAt = min(m.gateway.regainedAt, m.now)
		m.gateway.due = alignDown(m.now + m.auditInterval())
	}
	m.noteWitness(frame)
	m.resumeClaims()
}
