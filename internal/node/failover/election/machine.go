package election

import (
	"hash/fnv"
	"net/netip"
	"time"
)

// VirtualAddress is an address that one node on the link should hold, with this node's settings for it.
type VirtualAddress struct {
	Addr     netip.Addr
	Priority Priority
	// MaxClaimPriority, if not zero, caps the priority that the node bids with while it does not hold the address.
	// A node that suspects a fault thus keeps what it has, but takes nothing from a node that may be no worse.
	MaxClaimPriority Priority
	// FailoverTimeout is the least time for which a holder must be silent before the address moves.
	FailoverTimeout time.Duration
}

// Config is everything that a Machine is told about its node and its interface.
type Config struct {
	Self Sender
	MAC  MAC
	// Up is the link state. A node holds nothing on an interface that is down.
	Up       bool
	Wireless bool
	// APIServer is true for berth vip.
	APIServer bool
	// Handover is true while berth migrate runs another load balancer with the same addresses. See handover.go.
	Handover bool
	// Priority is the node's priority for an address that any node could serve. Hellos carry it, so that each node
	// can tell how many others rank above it.
	Priority Priority
	// Gateway, if valid, is the host that the node probes to check that it is still connected.
	Gateway   netip.Addr
	Addresses []VirtualAddress
	// ReachablePort, if set, returns a TCP port of an address through which this node has just reached a pod, or zero.
	// It is called only about a holder whose agent is silent.
	ReachablePort func(netip.Addr) uint16
}

// Output is what a Machine needs its caller to do.
type Output struct {
	// Send lists the frames to send, in order.
	Send []Frame
	// Changed lists the addresses that were taken or released. Machine.Holds says which.
	Changed []netip.Addr
	// Failovers has, for each address taken from a holder that is down, how long that holder had been silent.
	Failovers []time.Duration
	// MembersChanged is true if the result of Machine.Members has changed.
	MembersChanged bool
}

// Machine is one node's part in the elections on one link. It is not safe for concurrent use.
//
// It is one type because claims, hellos, monitoring and announcements all read and change the same state of each
// address and peer, and one frame can affect them all. Its methods are in files by part of the protocol.
//
// The caller passes each frame to Receive, calls Tick when NextTick is reached, and after each round carries out
// what TakeOutput returns.
type Machine struct {
	config Config
	// now is the time that was passed to the current call.
	now    Time
	output Output

	addresses map[netip.Addr]*address
	// held and unanswered list the addresses in stateHolding and stateUnanswered, in ascending order.
	held, unanswered []*address
	timers           timerHeap
	// suspendedClaims wait for this node to receive any frame at all.
	suspendedClaims []*address
	// claimsAllowedAt is when the startupDelay ends.
	claimsAllowedAt Time
	// formerHolders has the holders of the addresses that were recently removed.
	formerHolders map[netip.Addr]formerHolder
	takeovers     takeoverState

	peers    peerSet
	members  memberSet
	monitors []*monitor
	suspects []*suspect
	// suspectProbeDue is when to probe the next suspect, or never.
	suspectProbeDue Time
	gateway         gatewayState
	hello           helloState
	audit           auditState

	// configGeneration counts the calls of Configure.
	configGeneration uint64
	revision         uint64
	// tcpProbeSerial counts the TCP probes that were sent.
	tcpProbeSerial uint16
}

// New returns a Machine that starts out holding the adopted addresses. Those are the ones that the kernel still
// answers for after the agent has restarted.
func New(now Time, config Config, adopted []netip.Addr) *Machine {
	m := &Machine{now: now, addresses: map[netip.Addr]*address{}, formerHolders: map[netip.Addr]formerHolder{}}
	for _, addr := range adopted {
		a := m.addAddress(addr)
		a.heldSince = now - adoptedHoldTime
		a.priority = PriorityReady
		m.setState(a, stateHolding)
	}
	m.resetLinkState()
	m.gateway.lostAt = longAgo // A restart of the agent is no loss of the link.
	m.config.Up = true         // Configure need not reset the state again.
	m.Configure(now, config)
	return m
}

// NodeID returns the Sender.ID of the node with this name.
func NodeID(name string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return mix(hash.Sum64()) | 1
}

// resetLinkState forgets what was learned from the link, which may have changed while this node was not listening.
func (m *Machine) resetLinkState() {
	m.peers = peerSet{byMAC: map[MAC]*peer{}}
	m.monitors = nil
	m.suspects = nil
	m.suspectProbeDue = never
	m.suspendedClaims = nil
	m.claimsAllowedAt = m.now + startupDelay
	m.gateway = gatewayState{
		hasAnswered:   m.gateway.hasAnswered,
		lostAt:        m.now,
		regainedAt:    never,
		lastFrameAt:   longAgo,
		reconnectedAt: longAgo,
		probedAt:      longAgo,
		due:           m.now,
	}
	m.takeovers = takeoverState{witnesses: m.takeovers.witnesses, witnessedAt: longAgo, askedAt: longAgo}
	m.hello = helloState{due: m.now, sentAt: longAgo, justStarted: true, rangesOutdated: true}
	m.audit = auditState{due: alignDown(m.now + minAuditInterval)}
	m.retestMembers()
	m.repeatAdvertisement()
}

// Configure replaces the configuration. Addresses that are no longer in it are released.
func (m *Machine) Configure(now Time, config Config) {
	m.now = now
	old := m.config
	m.config = config
	m.config.Addresses = nil // m.addresses takes their place.

	gatewayReplaced := old.Gateway.IsValid() && config.Gateway.IsValid() && config.Gateway != old.Gateway
	if gatewayReplaced {
		m.gateway.hasAnswered = false
	}
	if config.Priority != old.Priority || config.Self != old.Self || config.MAC != old.MAC {
		m.repeatAdvertisement()
	}
	if config.MAC != old.MAC && old.MAC != (MAC{}) {
		for _, a := range m.held {
			m.scheduleAnnouncements(a, now, len(announceIntervals))
		}
	}

	if !config.Up {
		m.replaceAddresses(nil)
		return
	}
	if !old.Up {
		m.resetLinkState()
	}
	m.replaceAddresses(config.Addresses)
}

// replaceAddresses adds or updates the wanted addresses, and removes all others.
func (m *Machine) replaceAddresses(wanted []VirtualAddress) {
	m.configGeneration++
	m.revision++
	for _, virtual := range wanted {
		m.configureAddress(virtual)
	}

	var unwanted []*address
	for _, a := range m.addresses {
		if a.configGeneration != m.configGeneration {
			unwanted = append(unwanted, a)
		}
	}
	sortAddresses(unwanted)
	for _, a := range unwanted {
		m.removeAddress(a)
	}
}

// ApplyDelta adds or updates some addresses and removes others. Unlike that of Configure, its cost does not grow
// with the number of addresses that stay the same.
func (m *Machine) ApplyDelta(now Time, changed []VirtualAddress, removed []netip.Addr) {
	if !m.config.Up {
		return
	}
	m.now = now
	for _, addr := range removed {
		if a := m.addresses[addr]; a != nil {
			m.removeAddress(a)
		}
	}
	for _, virtual := range changed {
		m.configureAddress(virtual)
	}
}

// Receive handles a frame from the link.
func (m *Machine) Receive(now Time, frame Frame) {
	fromSelf := frame.Peer == m.config.MAC || frame.From.ID == m.config.Self.ID
	if !m.config.Up || fromSelf {
		return
	}
	m.advanceClock(now)
	m.noteConnectivity(frame)
	if p := m.peers.byMAC[frame.Peer]; p != nil && m.isFromGroup(frame) {
		m.noteAgentAlive(p)
	}
	m.noteMemberFrame(frame)

	switch frame.Kind {
	case Probe, BidMessage:
		m.onProbe(frame)
	case Announcement:
		m.onAnnouncement(frame)
	case EchoReply:
		m.onEchoReply(frame)
	case TCPProbeReply:
		m.onTCPProbeReply(frame)
	case Hello:
		m.onHello(frame)
	case HolderDown:
		m.onHolderDown(frame)
	case SteeringAdvertisement:
		m.onAdvertisement(frame)
	case SteeringTestReply:
		m.onTestReply(frame)
	case EchoRequest, TCPProbe, Evict, SteeringTest:
		// The kernel handles these.
	}
}

// isFromGroup reports whether a frame was written by berth on another node that takes part in the same elections.
func (m *Machine) isFromGroup(frame Frame) bool {
	return frame.From.ID != 0 && frame.From.Group == m.config.Self.Group
}

// Tick does the work that is due. The caller must first pass every frame that has arrived to Receive,
// or an answer that is waiting in the socket would count as silence.
func (m *Machine) Tick(now Time) {
	if !m.config.Up {
		return
	}
	m.advanceClock(now)
	m.tickMonitors()
	m.tickAudit()
	for len(m.timers) > 0 && m.timers[0].due <= now {
		m.onTimer(m.timers[0])
	}
	m.tickHello()
	m.tickGateway()
	m.tickSuspects()
	m.tickTakeovers()
	m.tickMembers()
	m.updateMonitors()
}

// advanceClock sets the time. If a hello is long overdue, this process was frozen, and cannot tell whether the
// node kept its connection to the gateway meanwhile.
func (m *Machine) advanceClock(now Time) {
	if now-m.hello.due > time.Second {
		m.gateway.markLost(now)
	}
	m.now = now
}

// NextTick returns when Tick next has work to do.
func (m *Machine) NextTick() Time {
	if !m.config.Up {
		return never
	}
	next := min(m.hello.due, m.audit.due, m.suspectProbeDue, m.nextTakeoverStep(), m.members.testDue)
	if m.config.Gateway.IsValid() {
		next = min(next, m.gateway.due)
	}
	if m.peers.monitorsOutdated {
		next = min(next, alignDown(m.now+probeInterval))
	}
	if len(m.timers) > 0 {
		next = min(next, m.timers[0].due)
	}
	for _, mon := range m.monitors {
		next = min(next, mon.due)
	}
	return next
}

// TakeOutput returns the output that has built up since the last call.
// The result is valid only until the next call of a method that takes the time.
func (m *Machine) TakeOutput() Output {
	// Reusing a small buffer keeps the steady state free of allocations. The buffer of a burst is let go.
	const maxReusedFrames = 64
	output := m.output
	m.output = Output{}
	if cap(output.Send) <= maxReusedFrames {
		m.output.Send = output.Send[:0]
	}
	return output
}

// Holds reports whether this node holds addr.
func (m *Machine) Holds(addr netip.Addr) bool {
	a := m.addresses[addr]
	return a != nil && a.state == stateHolding
}

// Abandon releases an address that the kernel cannot be made to answer for, and leaves it to other nodes for a while.
func (m *Machine) Abandon(now Time, addr netip.Addr) {
	m.now = now
	if !m.Holds(addr) {
		return
	}
	a := m.addresses[addr]
	m.release(a)
	m.startClaim(a, initialProbes, defendInterval)
	a.claim.afterAbandon = true
	a.preemptedAt = now + defendInterval
}

// send adds a frame to the output.
func (m *Machine) send(frame Frame) {
	frame.From = m.config.Self
	m.output.Send = append(m.output.Send, frame)
}
