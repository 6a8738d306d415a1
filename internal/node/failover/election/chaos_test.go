package election_test

import (
	"flag"
	"strconv"
	"testing"
	"time"

	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/steering"
)

const defaultSchedules = 2000

var schedules = flag.Int("schedules", defaultSchedules,
	"how many fault schedules to simulate; more than the default adds a link of 500 nodes and 1,000 addresses")

// fault starts a fault and returns what ends it.
type fault func(s *sim) (end func())

// nodeFaults affect one node, and leave every host connected.
var nodeFaults = []fault{
	func(s *sim) func() {
		n := s.randomNode()
		s.powerOff(n)
		return func() { s.powerOn(n) }
	},
	func(s *sim) func() {
		n := s.randomNode()
		s.killAgent(n)
		return func() { s.startAgent(n) }
	},
	func(s *sim) func() {
		n := s.randomNode()
		s.freeze(n)
		return func() { s.thaw(n) }
	},
	func(s *sim) func() {
		n := s.randomNode()
		priority := election.Priority(s.random.IntN(int(election.PriorityReady)))
		if n.frozen {
			return func() {} // its agent would not have heard
		}
		s.setPriority(n, priority)
		return func() { s.setPriority(n, election.PriorityReady) }
	},
}

// linkFaults lose frames: by an unplugged cable, random loss, an isolated node, a filter or a partition.
var linkFaults = []fault{
	func(s *sim) func() {
		n := s.randomNode()
		s.setPluggedIn(n, false)
		return func() { s.setPluggedIn(n, true) }
	},
	func(s *sim) func() {
		s.loss = s.random.Float64() / 2
		return func() { s.loss = 0 }
	},
	func(s *sim) func() { return s.startDropping(isolate(s.randomNode())) },
	func(s *sim) func() {
		kind := election.Kind(1 + s.random.IntN(int(election.SteeringTestReply)))
		return s.startDropping(dropKinds(kind))
	},
	func(s *sim) func() {
		side := map[*node]bool{}
		oneWay := s.random.IntN(2) == 0
		for _, n := range s.hosts {
			side[n] = s.random.IntN(2) == 0
		}
		return s.startDropping(func(from, to *node, _ election.Frame) bool {
			return side[from] != side[to] && (side[from] || !oneWay)
		})
	},
}

// lostGatewayPenalty is how long a fault may go on counting against a holder.
const lostGatewayPenalty = 10 * time.Second

// outages each check which nodes hold the addresses afterward. One follows every fifth schedule, so that they
// start from whatever state its faults have left.
var outages = []func(s *sim){
	func(s *sim) { s.requireNoReturn(absences["cut off"], s.randomDuration(time.Second)) },
	func(s *sim) { s.requireNoReturn(absences["paused"], s.randomDuration(3*time.Second)) },
	func(s *sim) { s.requireNoReturn(absences["unplugged"], s.randomDuration(3*time.Second)) },
	func(s *sim) {
		holder := s.holder()
		s.killAgent(holder)
		s.startAgent(holder)
		s.cutOffStandbys(s.randomDuration(time.Second))
	},
	func(s *sim) {
		before := s.placement()
		s.restartSwitch(2*time.Second, s.random.IntN(2) == 0)
		s.requirePlacement(before, "after the switch restarted")
	},
	func(s *sim) {
		before := s.placement()
		s.recreateAddresses(s.randomDuration(time.Second))
		s.requirePlacement(before, "after the addresses came back")
	},
}

// startDropping sets sim.drop, and returns the function that clears it.
func (s *sim) startDropping(drop func(from, to *node, frame election.Frame) bool) (end func()) {
	s.drop = drop
	return func() { s.drop = nil }
}

// injectFaults runs overlapping faults, and returns when the last has ended.
func (s *sim) injectFaults(count int, faults []fault) {
	var last time.Duration
	for range count {
		start := s.randomDuration(3 * time.Second)
		length := s.randomDuration(time.Second << s.random.IntN(4) / 2)
		chosen := faults[s.random.IntN(len(faults))]
		s.after(start, func() { s.after(length, chosen(s)) })
		last = max(last, start+length)
	}
	s.runFor(last)
}

// TestFaultSchedules injects random faults, and checks that each address ends up with exactly one holder.
func TestFaultSchedules(t *testing.T) {
	// With this seed, a node begins to audit a holder just as its port returns from a switch restart.
	const auditAtReconnection = 11275
	for seed := range max(*schedules, auditAtReconnection+1) {
		if seed >= *schedules && seed != auditAtReconnection {
			continue
		}
		passed := t.Run("seed="+strconv.Itoa(seed), func(t *testing.T) {
			s := newSim(t, uint64(seed), 2+seed%9, 1+seed%7)
			// In some schedules the nodes steer, all of them or beside one of a release that does not.
			if seed%4 >= 2 {
				s.steerOn(s.nodes[seed/4%2:]...)
			}
			s.boot()
			connected := seed%2 == 0
			if connected {
				s.injectFaults(6, nodeFaults)
			} else {
				s.injectFaults(6, append(linkFaults, nodeFaults...))
			}
			if connected && s.duplicateTakes > 0 {
				t.Fatalf("without any link fault, %d addresses were taken from running holders", s.duplicateTakes)
			}
			s.runFor(time.Second)
			for _, addr := range s.addrs {
				if holders := s.holders(addr); len(holders) > 1 {
					t.Fatalf("a second after the last fault, %s is held by %v", addr, holders)
				}
			}
			// Heavy loss has lengthened the detection times.
			s.runFor(4 * time.Second)
			s.requireNoMoves("once settled", func() {
				// A client may have missed the announcements, or followed a holder that no node noticed.
				// It then has to wait for the next periodic announcement.
				s.runUntilServed(20*time.Second, "after the last fault")
			})
			s.requireSteeringAgrees("after the last fault")
			if seed%5 == 0 {
				s.runFor(lostGatewayPenalty)
				outages[s.random.IntN(len(outages))](s)
			}
		})
		if !passed {
			return
		}
	}
}

func TestLargeLinks(t *testing.T) {
	sizes := []struct{ nodes, addresses int }{{3, 1000}, {50, 200}, {500, 10}}
	if *schedules > defaultSchedules {
		sizes = append(sizes, sizes[2])
		sizes[3].addresses = 1000
	}
	for _, size := range sizes {
		t.Run(strconv.Itoa(size.nodes)+"x"+strconv.Itoa(size.addresses), func(t *testing.T) {
			s := newSim(t, 1, size.nodes, size.addresses)
			if size.nodes <= steering.MaxPeers {
				s.steerOn(s.nodes...)
			}
			s.boot()
			s.runFor(6 * time.Second)
			s.requireBoundedTraffic()

			s.powerOff(s.holder())
			s.runUntilServed(200*ms, "after a power cut")
			s.injectFaults(12, nodeFaults)
			s.runUntilServed(time.Second, "after faults of nodes")
			if s.duplicateTakes > 0 {
				t.Fatalf("%d addresses had two holders", s.duplicateTakes)
			}

			s.drop = func(from, to *node, _ election.Frame) bool { return to != nil && from.index%2 != to.index%2 }
			s.runFor(2 * time.Second)
			s.drop = nil
			s.runUntilServed(time.Second, "after a partition healed")
		})
	}
}

// requireBoundedTraffic checks that, without faults, no node exceeds limits that are independent of the link's size.
func (s *sim) requireBoundedTraffic() {
	const seconds, maxSent, maxARP, maxProbed = 10, 100, 3, 80
	for _, n := range s.nodes {
		n.sent = 0
		n.sentARP = 0
		n.probed = 0
	}
	s.requireNoMoves("without faults", func() { s.runFor(seconds * time.Second) })
	for _, n := range s.nodes {
		if n.sent > maxSent*seconds || n.sentARP > maxARP*seconds || n.probed > maxProbed*seconds {
			s.t.Fatalf("in %d s, %s sent %d frames, %d of them ARP or NDP, and was probed %d times", seconds, n,
				n.sent, n.sentARP, n.probed)
		}
	}
}
