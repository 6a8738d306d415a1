package election

import (
	"net/netip"
	"time"

	"berth.dev/berth/internal/node/steering"
)

// A test packet takes the same way as a steered packet that is returned: through this node's rules, the network, the
// member's rules, and back. Kernels do all of that, so a member's agent may restart without being missed.
//
// Each node tests each member slowly. A member that may have flows is also monitored as a holder is, by the
// same few nodes, which tell the others when it is down.

const (
	// memberProbeInterval is the time between the probes of a monitored member that holds no address. It is longer than
	// a holder's, because no address has to be claimed afterward.
	memberProbeInterval = 2 * probeInterval

	// The tests of a healthy member are at least minTestInterval apart, and further in a large cluster.
	// So a node sends at most four a second in each family.
	minTestInterval       = 50 * probeInterval
	testIntervalPerMember = 250 * time.Millisecond
	// testRetryInterval applies after a miss, for up to maxQuickRetries tests.
	testRetryInterval = 5 * probeInterval
	maxQuickRetries   = 50

	// missesUntilDown is how many tests in a row a member must miss to be down.
	missesUntilDown = 5
	// missesUntilFailed is how many it must miss while its agent is heard, for the network to be at fault.
	// They take longer than either agent needs to write its rules.
	missesUntilFailed = 30
)

// pathTest is the testing of one member in one family.
type pathTest struct {
	due, sentAt Time
	// silentSince is when the first of the unanswered tests was sent.
	silentSince Time
	// unanswered counts the tests since the last answer, and unansweredWhileLive those since the member's hellos began.
	unanswered, unansweredWhileLive int
}

// sharesFamily reports whether both this node and the member steer in a family.
func (m *Machine) sharesFamily(other *member, family steering.Family) bool {
	return m.members.own.NextHops[family].IsValid() && other.NextHops[family].IsValid()
}

func (m *Machine) testInterval() time.Duration {
	return max(minTestInterval, time.Duration(len(m.members.list))*testIntervalPerMember)
}

// retest starts the tests of a member afresh.
func (m *Machine) retest(other *member) {
	for _, family := range steering.Families {
		other.tests[family] = pathTest{due: m.now, sentAt: longAgo}
	}
	m.members.testDue = min(m.members.testDue, m.now)
}

func (m *Machine) retestMembers() {
	for _, other := range m.members.list {
		m.retest(other)
	}
}

func (m *Machine) setTestDue(test *pathTest, due Time) {
	test.due = due
	m.members.testDue = min(m.members.testDue, due)
}

func (m *Machine) tickMembers() {
	if m.now < m.members.testDue {
		return
	}
	m.members.testDue = never
	for _, other := range m.members.list {
		for _, family := range steering.Families {
			if !m.sharesFamily(other, family) {
				continue
			}
			test := &other.tests[family]
			if test.due <= m.now {
				m.judgePath(other, family)
				m.testPath(other, family)
			}
			m.members.testDue = min(m.members.testDue, test.due)
		}
	}
}

// judgePath changes the state of a path that has missed too many tests.
func (m *Machine) judgePath(other *member, family steering.Family) {
	test := &other.tests[family]
	if p := m.peers.byMAC[other.MAC]; p == nil || !p.live {
		test.unansweredWhileLive = 0
	}
	if test.unanswered >= missesUntilDown-1 && other.Paths[family] == steering.Up {
		if m.mayBeIsolatedSince(test.silentSince) {
			// The member gets a few more tests once this node is connected again.
			test.unanswered = missesUntilDown - 2
			m.probeGateway()
		} else if test.unanswered >= missesUntilDown {
			m.setPathState(other, family, steering.Down)
		}
	}
	if test.unansweredWhileLive >= missesUntilFailed {
		m.setPathState(other, family, steering.Failed)
	}
}

// testPath sends a test, and sets the timer as if it will go unanswered.
func (m *Machine) testPath(other *member, family steering.Family) {
	test := &other.tests[family]
	if test.unanswered == 0 {
		test.silentSince = m.now
	}
	test.unanswered++
	test.unansweredWhileLive++
	test.sentAt = m.now
	m.sendTest(other, family)

	interval := testRetryInterval
	if test.unanswered > maxQuickRetries || other.Paths[family] == steering.Failed {
		interval = m.testInterval()
	}
	test.due = alignDown(m.now + interval)
}

func (m *Machine) sendTest(other *member, family steering.Family) {
	m.send(Frame{Kind: SteeringTest, Peer: other.MAC, Addr: other.NextHops[family], Node: other.Node})
}

// probeMember sends a monitor's next probe to a member that holds no address. The first is an echo request, which
// costs far less than a test packet. The retries are test packets, in case echoes are filtered.
func (m *Machine) probeMember(mon *monitor, other *member, family steering.Family) {
	mon.unanswered++
	if mon.unanswered > 1 {
		m.sendTest(other, family)
		return
	}
	_, destination := family.TestAddresses()
	m.send(Frame{Kind: EchoRequest, Peer: other.MAC, Addr: destination})
}

func (m *Machine) onTestReply(frame Frame) {
	other := m.members.byMAC[frame.Peer]
	family := steering.FamilyOf(frame.Addr)
	if other == nil || !m.sharesFamily(other, family) {
		return
	}
	other.seenAt = m.now
	other.tests[family] = pathTest{sentAt: longAgo}
	m.setTestDue(&other.tests[family], alignDown(m.now+m.testInterval()))
	m.setPathState(other, family, steering.Up)

	// A holder is monitored for its addresses, and a test packet does not show that it still answers for them.
	if p := m.peers.byMAC[frame.Peer]; p != nil && len(p.holds) == 0 {
		p.unansweredEchoes = 0
		m.noteAlive(p, frame.Addr)
	}
}

func (m *Machine) setPathState(other *member, family steering.Family, state steering.PathState) {
	if other.Paths[family] != state {
		other.Paths[family] = state
		m.membersChanged()
	}
}

// markMemberDown keeps new connections away from a node that has been silent for that long.
// Only a test packet that comes back undoes this, because a node that has rebooted answers before it has its rules.
func (m *Machine) markMemberDown(mac MAC, silence time.Duration) {
	other := m.members.byMAC[mac]
	if other == nil {
		return
	}
	m.retest(other)
	if m.mayBeIsolatedSince(m.now - silence) {
		return
	}
	for _, family := range steering.Families {
		if other.Paths[family] == steering.Up {
			m.setPathState(other, family, steering.Down)
		}
	}
}

// noteMemberFrame tests a member at once if a frame arrives from it while it is thought to be down.
func (m *Machine) noteMemberFrame(frame Frame) {
	other := m.members.byMAC[frame.Peer]
	if other == nil {
		return
	}
	if frame.Kind == Hello && frame.Hello.JustStarted {
		m.retest(other)
	}
	for _, family := range steering.Families {
		if other.Paths[family] == steering.Down {
			test := &other.tests[family]
			m.setTestDue(test, min(test.due, max(m.now, test.sentAt+testRetryInterval)))
		}
	}
}

// lacksSteering reports whether other nodes steer in an address's family, and this node reaches none of them.
// If it took the address, it would reset the connections that are on those nodes.
func (m *Machine) lacksSteering(addr netip.Addr) bool {
	family := steering.FamilyOf(addr)
	othersSteer := false
	for _, other := range m.members.list {
		if m.sharesFamily(other, family) && other.Paths[family].IsProven() {
			return false
		}
		othersSteer = othersSteer || other.NextHops[family].IsValid()
	}
	return othersSteer
}

// monitoredMember returns the member that a peer is, and a family in which to monitor it.
// It returns nil unless the peer may have flows.
func (m *Machine) monitoredMember(p *peer) (*member, steering.Family) {
	if other := m.members.byMAC[p.mac]; other != nil && other.MayHaveFlows {
		for _, family := range steering.Families {
			if other.Paths[family] == steering.Up && m.sharesFamily(other, family) {
				return other, family
			}
		}
	}
	return nil, 0
}

// needsMonitoring reports whether a peer holds addresses or may have flows.
func (m *Machine) needsMonitoring(p *peer) bool {
	if len(p.holds) > 0 {
		return true
	}
	other, _ := m.monitoredMember(p)
	return other != nil
}
