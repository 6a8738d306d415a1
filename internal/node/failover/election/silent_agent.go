package election

// A holder whose agent is silent may only be restarting, and serve as well as ever, so that alone moves nothing.
// This file detects the two cases in which its addresses must move although ARP or NDP is still answered:
//
//   - The node is dead, and a switch answers on its behalf, as EVPN switches do.
//   - The node was torn down with its interface up, and has lost its forwarding rules along with its agent.

// noteAgentAlive handles a frame that only the peer's agent can have sent.
func (m *Machine) noteAgentAlive(p *peer) {
	p.agentSeenAt = m.now
	m.noteProofOfLife(p)
}

// noteProofOfLife handles a sign of life that neither a switch nor a torn-down node could give.
func (m *Machine) noteProofOfLife(p *peer) {
	p.proxied = false
	if p.ignoresEchoes() {
		// Echoes are filtered, so their absence is no longer a sign of death.
		p.answersEchoes = false
	}
	if mon := m.monitorOf(p); mon != nil {
		mon.tcpUnanswered = 0
	}
}

// isAgentSilent reports whether nothing has been heard from a peer's agent for a while. Missing hellos are not
// enough, because the link may block them. A holder's agent also sends a bid with each audit.
func (m *Machine) isAgentSilent(p *peer) bool {
	return !p.live && m.now-p.agentSeenAt > 2*m.auditInterval()
}

// detectProxy declares a holder down if its echo replies have stopped along with its agent.
// From then on, ARP and NDP answers from its MAC are taken to come from a switch.
func (m *Machine) detectProxy(holder *peer) {
	if holder.proxied || holder.down || m.config.Handover {
		return
	}
	echoesStopped := holder.answersEchoes && holder.unansweredEchoes > detectMultiplier
	// If ARP and NDP go unanswered too, it may be this node that is cut off.
	lastProbeAnswered := holder.silentSince == never
	if echoesStopped && lastProbeAnswered && m.isAgentSilent(holder) {
		holder.proxied = true
		m.declareDown(holder, m.now-holder.agentSeenAt)
	}
}

// mayBeProxyAnswer reports whether an answer without a bid should be ignored, because it may come from a switch's
// proxy ARP/ND table. During a handover it may as well come from the other load balancer, and so counts.
// https://www.rfc-editor.org/rfc/rfc9161#section-3.3
func (m *Machine) mayBeProxyAnswer(a *address, sender *peer) bool {
	justReleased := a.state == stateClaiming && a.claim.releasedBy == sender
	return !m.config.Handover && (sender.proxied || justReleased)
}

// probeServices sends TCP probes to the Services of a holder whose agent is silent, and evicts it if none answers.
func (m *Machine) probeServices(mon *monitor) {
	holder := mon.peer
	if m.config.ReachablePort == nil || m.config.Handover {
		return
	}
	if holder.down || m.now < mon.tcpDue || !m.isAgentSilent(holder) {
		return
	}
	mon.tcpDue = m.now + tcpProbeInterval

	// A Service that this node cannot serve either says nothing about the holder.
	worksHere := func(a *address) bool {
		return a.bidPriority() > PriorityDeliveryFailed && m.config.ReachablePort(a.addr) != 0
	}
	a := nextAddress(holder.holds, mon.tcpTarget, worksHere)
	switch {
	case a == nil:
		mon.tcpUnanswered = 0
	case mon.tcpUnanswered < maxTCPProbes:
		mon.tcpUnanswered++
		mon.tcpTarget = a.addr
		m.tcpProbeSerial++
		port := m.config.ReachablePort(a.addr)
		m.send(Frame{Kind: TCPProbe, Peer: holder.mac, Addr: a.addr, Port: port, Serial: m.tcpProbeSerial})
	default:
		mon.tcpUnanswered = 0
		m.evict(holder)
	}
}

// evict makes a holder's kernel stop answering for its addresses. A normal failover follows.
func (m *Machine) evict(holder *peer) {
	for _, a := range sortedAddresses(holder.holds) {
		m.send(Frame{Kind: Evict, Peer: holder.mac, Addr: a.addr})
	}
}

func (m *Machine) onTCPProbeReply(frame Frame) {
	// The reply may leave the holder by another interface, so its source MAC says nothing.
	if a := m.addresses[frame.Addr]; a != nil && a.holder != nil {
		m.noteProofOfLife(a.holder)
	}
}
