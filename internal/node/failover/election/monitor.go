package election

import (
	"net/netip"
	"time"
)

// A few nodes monitor each holder by probing its kernel. Like BFD, they declare it down after detectMultiplier
// unanswered probes in a row. They then tell the other nodes, and all claim its addresses.
// A member that may have flows is monitored in the same way, and counts as a holder in this file.
// https://www.rfc-editor.org/rfc/rfc5880#section-6.8.4

// monitor is this node's monitoring of one holder.
type monitor struct {
	peer *peer
	// target is the holder's address that is being probed.
	target netip.Addr
	due    Time
	// unanswered counts the probes since the last answer.
	// Counting probes, and not time, means that a pause of this process cannot make a holder look down.
	unanswered int
	// retryInterval is the time between the probes of the current series of unanswered ones.
	retryInterval time.Duration
	// echoFiltered is true while the holder answers ARP or NDP, but no echo.
	echoFiltered bool

	// These are for the TCP probes of a holder whose agent is silent.
	tcpUnanswered int
	tcpTarget     netip.Addr
	tcpDue        Time
}

// updateMonitors starts and stops monitors after the peers have changed.
func (m *Machine) updateMonitors() {
	if !m.peers.monitorsOutdated {
		return
	}
	m.peers.monitorsOutdated = false
	var monitors []*monitor
	for _, holder := range m.holdersToMonitor() {
		mon := m.monitorOf(holder)
		if mon == nil {
			mon = &monitor{peer: holder, due: alignDown(m.now + probeInterval)}
		}
		monitors = append(monitors, mon)
	}
	m.monitors = monitors
}

// holdersToMonitor lists the holders for which this node is among the next monitorsPerHolder live nodes on the ring.
// It finds them by walking the ring backward from this node's own position.
func (m *Machine) holdersToMonitor() []*peer {
	ring := m.peers.ring
	position, _ := m.peers.search(&peer{id: m.config.Self.ID, mac: m.config.MAC})
	var holders []*peer
	liveNodesPassed := 0
	for distance := 1; distance <= len(ring); distance++ {
		p := ring[(position-distance+len(ring))%len(ring)]
		if p.isNode() && m.needsMonitoring(p) {
			holders = append(holders, p)
		}
		if p.live {
			liveNodesPassed++
		}
		if liveNodesPassed == monitorsPerHolder || len(holders) == maxMonitoredHolders {
			break
		}
	}
	return holders
}

// monitorOf returns this node's monitor of a peer, or nil.
func (m *Machine) monitorOf(p *peer) *monitor {
	for _, mon := range m.monitors {
		if mon.peer == p {
			return mon
		}
	}
	return nil
}

func (m *Machine) tickMonitors() {
	for _, mon := range m.monitors {
		if mon.due <= m.now {
			m.tickMonitor(mon)
		}
	}
}

// tickMonitor judges the probes so far and sends the next. It sets the timer as if that probe will go unanswered.
// An answer makes noteAlive set it again.
func (m *Machine) tickMonitor(mon *monitor) {
	holder := mon.peer
	if !m.needsMonitoring(holder) {
		mon.unanswered = 0
		mon.due = alignDown(m.now + probeInterval)
		return
	}
	m.detectProxy(holder)
	m.probeServices(mon)

	if mon.unanswered == 0 {
		m.startProbeSeries(mon)
	}
	if mon.unanswered == detectMultiplier {
		m.declareDown(holder, m.now-holder.silentSince)
	}
	m.probeHolder(mon)

	mon.due = m.now + mon.retryInterval
	if mon.unanswered > detectMultiplier {
		// The holder is down. Slow probes still notice if it comes back before its addresses have moved.
		mon.due = alignDown(m.now + arpProbeInterval)
	}
}

// startProbeSeries prepares for the first probe after an answer.
func (m *Machine) startProbeSeries(mon *monitor) {
	holder := mon.peer
	holder.silentSince = m.now
	mon.echoFiltered = holder.ignoresEchoes()
	mon.retryInterval = m.detectionTime(holder) / detectMultiplier
	if mon.echoFiltered {
		mon.retryInterval = max(mon.retryInterval, minARPRetryInterval)
	}
}

// probeHolder sends the next probe.
func (m *Machine) probeHolder(mon *monitor) {
	holder := mon.peer
	if len(holder.holds) > 0 {
		m.probeAddress(mon)
	} else if other, family := m.monitoredMember(holder); other != nil {
		m.probeMember(mon, other, family)
	}

	// A claim will soon need to know whether it is this node that is cut off, so find out ahead of time.
	if mon.unanswered == detectMultiplier-2 && m.gateway.lastFrameAt < holder.silentSince {
		m.probeGateway()
	}
}

// probeAddress sends an echo request. In case echoes are filtered, every second retry adds an ARP or NDP probe.
func (m *Machine) probeAddress(mon *monitor) {
	holder := mon.peer
	if holder.holds[mon.target] == nil {
		mon.target = nextAddress(holder.holds, netip.Addr{}, anyAddress).addr
	} else if mon.unanswered > 1 {
		// The holder may be alive, and have released just this address.
		mon.target = nextAddress(holder.holds, mon.target, anyAddress).addr
	}

	mon.unanswered++
	holder.unansweredEchoes++
	m.send(Frame{Kind: EchoRequest, Peer: holder.mac, Addr: mon.target})
	if mon.echoFiltered || mon.unanswered%2 == 0 {
		m.send(Frame{Kind: Probe, Peer: holder.mac, Addr: mon.target})
	}
}

func (m *Machine) onEchoReply(frame Frame) {
	p := m.peers.byMAC[frame.Peer]
	if p == nil {
		return
	}
	p.unansweredEchoes = 0
	p.answersEchoes = true
	p.proxied = false
	m.noteAlive(p, frame.Addr)

	a := m.addresses[frame.Addr]
	if a != nil && a.state == stateClaiming && a.claim.releasedBy == p {
		// berth on that node has released the address, but something else there has it now.
		m.becomeBackup(a, p)
	}
}

// noteAlive handles a sign of life from a peer. answeredFor is the address that it answered for, if any.
func (m *Machine) noteAlive(p *peer, answeredFor netip.Addr) {
	silence := m.now - p.silentSince
	p.silentSince = never
	if mon := m.monitorOf(p); mon != nil && mon.unanswered > 0 {
		if mon.unanswered <= detectMultiplier {
			// Any time beyond that of the probes was a pause of this process, and not of the peer.
			silence = min(silence, time.Duration(mon.unanswered)*mon.retryInterval)
			m.recordSilence(p, silence)
		}
		m.resetMonitor(mon, answeredFor)
	}
	if p.down {
		m.markUp(p, silence)
	}
}

// resetMonitor returns a monitor to its normal pace after an answer.
func (m *Machine) resetMonitor(mon *monitor, answeredFor netip.Addr) {
	if mon.peer.holds[answeredFor] != nil {
		mon.target = answeredFor
	}
	interval := probeInterval
	if len(mon.peer.holds) == 0 {
		interval = memberProbeInterval
	} else if mon.peer.ignoresEchoes() {
		interval = arpProbeInterval
	}
	mon.unanswered = 0
	mon.due = alignDown(m.now + interval)
}

// declareDown tells all nodes that a holder has stopped answering, and claims its addresses.
// It does nothing for a host that is not a node.
func (m *Machine) declareDown(holder *peer, silence time.Duration) {
	if holder.isNode() {
		m.send(Frame{Kind: HolderDown, Down: DownReport{Holder: holder.mac, Silence: silence, Proxied: holder.proxied}})
		m.markDown(holder, silence)
	}
}

func (m *Machine) onHolderDown(frame Frame) {
	if !m.isFromGroup(frame) {
		return
	}
	report := frame.Down
	if report.Holder == m.config.MAC {
		// This node is alive. A hello ends the claims of its addresses.
		m.scheduleHello(0)
		return
	}
	if holder := m.peers.byMAC[report.Holder]; holder != nil {
		holder.proxied = holder.proxied || report.Proxied
		m.markDown(holder, report.Silence)
	}
}

// markDown claims every address of a holder that has been silent for that long, each after its failover timeout.
func (m *Machine) markDown(holder *peer, silence time.Duration) {
	m.setLive(holder, false)
	m.markMemberDown(holder.mac, silence)
	for _, a := range sortedAddresses(holder.holds) {
		if a.state == stateClaiming && a.claim.holderDown {
			continue
		}
		m.startClaim(a, takeoverProbes, max(0, a.failoverTimeout-silence))
		a.claim.silentSince = m.now - silence
		a.claim.holderDown = true
	}
	holder.down = true
}

// markUp ends the claims that markDown started, because the holder has answered after all.
func (m *Machine) markUp(holder *peer, silence time.Duration) {
	holder.down = false
	holder.unansweredEchoes = 0
	if silence <= maxDetectionTime {
		m.recordSilence(holder, silence)
	}
	for _, a := range holder.holds {
		if a.state == stateClaiming && a.claim.holderDown {
			m.becomeBackup(a, holder)
		}
	}
}

// recordSilence notes that a peer was silent for that long and yet alive.
func (m *Machine) recordSilence(p *peer, silence time.Duration) {
	if silence > m.longestRecentSilence(p) {
		p.longestSilence = silence
		p.longestSilenceAt = m.now
	}
}

// longestRecentSilence returns the longest silence that a peer has recovered from, halved for each
// silenceHalfLife that has passed since.
func (m *Machine) longestRecentSilence(p *peer) time.Duration {
	halvings := (m.now - p.longestSilenceAt) / silenceHalfLife
	return p.longestSilence >> min(62, halvings)
}

// detectionTime returns how long a holder may be silent before it is declared down.
// It grows for a holder that has been slow to answer, so that a busy node or a jittery link causes no failover.
func (m *Machine) detectionTime(holder *peer) time.Duration {
	const safetyFactor = 3
	shortest := minDetectionTime
	if m.config.Wireless || holder.wireless {
		shortest = minWirelessDetectionTime
	}
	adapted := safetyFactor * m.longestRecentSilence(holder)
	return min(max(shortest, adapted), maxDetectionTime)
}
