package election_test

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"berth.dev/berth/internal/node/failover/election"
)

// The times in these tests are simulated, so they do not depend on the machine.

// berthMessages are the broadcasts with berth's own EtherType, which some networks filter.
var berthMessages = []election.Kind{election.Hello, election.HolderDown, election.BidMessage}

// forEachSeed runs a scenario on links of two to eight nodes.
func forEachSeed(t *testing.T, count int, scenario func(s *sim)) {
	t.Helper()
	for seed := range count {
		passed := t.Run("seed="+strconv.Itoa(seed), func(t *testing.T) {
			scenario(newSim(t, uint64(seed), 2+seed%7, 1+seed%12))
		})
		if !passed {
			return
		}
	}
}

func TestDeadHoldersAddressesMoveAndDoNotMoveBack(t *testing.T) {
	forEachSeed(t, 200, func(s *sim) {
		s.boot().runFor(s.randomDuration(time.Second))
		dead := s.holder()
		s.powerOff(dead)
		s.runUntilServed(150*ms, "after a power cut")
		s.requireNoMoves("the node returns", func() {
			s.runFor(s.randomDuration(2 * time.Second))
			s.powerOn(dead)
			s.runFor(3 * time.Second)
		})
		if s.duplicateTakes > 0 {
			s.t.Fatalf("%d addresses had two holders", s.duplicateTakes)
		}
	})
}

func TestAddressMissingFromAMultipartHelloIsClaimed(t *testing.T) {
	for _, loseSecondPart := range []bool{false, true} {
		s := newSim(t, 1, 2, 1200)
		for _, n := range s.nodes { // together, so that each gets scattered addresses
			s.startAgent(n)
		}
		s.runFor(3 * time.Second)
		holder := s.holder()
		addr := s.addrs[0]
		parts := 0
		s.drop = func(from, to *node, frame election.Frame) bool {
			if from != holder || frame.Kind != election.Hello || to == nil || to.agent == nil {
				return false
			}
			parts++
			if !frame.Hello.After.IsValid() {
				parts = 1
			}
			return loseSecondPart && parts == 2
		}
		takes := s.takes
		holder.agent.ApplyDelta(s.now, nil, []netip.Addr{addr})
		s.runAgent(holder)
		s.runFor(400 * ms)
		s.requireOneHolder("after its holder forgot it")
		if parts < 3 || s.takes != takes+1 {
			t.Errorf("the hello had %d parts, and %d addresses were taken", parts, s.takes-takes)
		}
	}
}

func TestUnpluggedHolderReleasesItsAddresses(t *testing.T) {
	forEachSeed(t, 50, func(s *sim) {
		n := s.boot().holder()
		s.setPluggedIn(n, false)
		s.runUntilServed(150*ms, "after the cable was pulled")
		s.requireNoMoves("the cable is back", func() {
			s.setPluggedIn(n, true)
			s.runFor(3 * time.Second)
		})
	})
}

func TestAgentRestartsAndFreezesMoveNothing(t *testing.T) {
	forEachSeed(t, 100, func(s *sim) {
		s.boot().requireNoMoves("agents come and go", func() {
			for _, n := range s.nodes {
				s.after(s.randomDuration(3*time.Second), func() {
					if n.index%2 == 0 {
						s.killAgent(n)
					} else {
						s.freeze(n)
					}
					s.after(s.randomDuration(20*time.Second), func() {
						s.thaw(n)
						s.startAgent(n)
					})
				})
			}
			s.runFor(25 * time.Second)
		})
	})
}

func TestAddressOutlivesADeadAgentOnlyByItsLifetime(t *testing.T) {
	forEachSeed(t, 14, func(s *sim) {
		s.killAgent(s.boot().holder())
		s.requireNoMoves("within the addressLifetime", func() { s.runFor(addressLifetime - ms) })
		s.runFor(2 * ms)
		s.runUntilServed(150*ms, "after the addresses expired")
	})
}

func TestHigherPriorityPreemptsTheHolder(t *testing.T) {
	lowerPriorities := []election.Priority{
		election.PriorityReady.Demoted(), election.PriorityDraining, election.PriorityNoEndpoints,
		election.PriorityNotForwarding, election.PriorityIneligible,
	}
	for _, priority := range lowerPriorities {
		forEachSeed(t, 28, func(s *sim) {
			n := s.boot().holder()
			s.setPriority(n, priority)
			s.runFor(60 * ms)
			s.requireOneHolder("after a preemption")
			if len(n.kernelAddrs) > 0 || s.duplicateTakes > 0 {
				s.t.Fatalf("at priority %d the node has %d addresses left, and %d had two holders", priority,
					len(n.kernelAddrs), s.duplicateTakes)
			}
			s.requireNoMoves("the node recovers", func() {
				s.setPriority(n, election.PriorityReady)
				s.runFor(2 * time.Second)
			})
		})
	}
}

func TestNodeWithoutEndpointsDoesNotPreemptAHolderWithoutKubeProxy(t *testing.T) {
	forEachSeed(t, 7, func(s *sim) {
		for _, n := range s.nodes[1:] {
			n.priority = election.PriorityNoEndpoints
		}
		s.boot().requireNoMoves("its kube-proxy dies", func() {
			s.setPriority(s.nodes[0], election.PriorityNotForwarding)
			s.runFor(3 * time.Second)
		})
	})
}

func TestAddressIsHeldEvenIfEveryPriorityIsLow(t *testing.T) {
	forEachSeed(t, 28, func(s *sim) {
		for _, n := range s.nodes {
			n.priority = election.PriorityNoEndpoints.Demoted()
		}
		s.boot().requireNoMoves("kube-proxy dies everywhere", func() {
			for _, n := range s.nodes {
				s.setPriority(n, election.PriorityNotForwarding)
			}
			s.runFor(3 * time.Second)
		})
	})
}

func TestAddressThatNobodyCanTakeIsReported(t *testing.T) {
	s := newSim(t, 1, 3, 2)
	for _, n := range s.nodes {
		n.priority = election.PriorityNotForwarding
		s.startAgent(n)
	}
	s.runFor(3 * time.Second)
	if view := s.nodes[0].agent.View(); !slices.Equal(view.Unanswered, s.addrs) {
		t.Fatalf("unanswered: %v", view.Unanswered)
	}
	s.setPriority(s.nodes[1], election.PriorityReady)
	s.runUntilServed(time.Second, "after a node recovered")
	s.runFor(10 * ms)
	if view := s.nodes[0].agent.View(); len(view.Unanswered) > 0 {
		t.Fatalf("still unanswered: %v", view.Unanswered)
	}
}

func TestFilteredProbesSlowFailoverButCauseNone(t *testing.T) {
	filters := map[string]struct {
		kinds []election.Kind
		limit time.Duration
	}{
		"echoes":              {[]election.Kind{election.EchoRequest}, time.Second},
		"messages":            {berthMessages, 400 * ms},
		"echoes and messages": {append([]election.Kind{election.EchoRequest}, berthMessages...), 2 * time.Second},
		"echoes and ARP":      {[]election.Kind{election.EchoRequest, election.Probe}, 5 * time.Second},
	}
	for name, filter := range filters {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, 28, func(s *sim) {
				s.boot().requireNoMoves("under the filter", func() {
					s.drop = dropKinds(filter.kinds...)
					s.runFor(10 * time.Second)
				})
				s.powerOff(s.holder())
				s.runUntilServed(filter.limit, "after a power cut")
			})
		})
	}
}

func TestPacketLossMovesNothing(t *testing.T) {
	forEachSeed(t, 7, func(s *sim) {
		s.boot().requireNoMoves("at 1% loss", func() {
			s.loss = 0.01
			s.runFor(10 * time.Minute)
		})
		s.requireNoMoves("at 10% loss", func() {
			s.loss = 0.1
			s.runFor(time.Minute)
		})
	})
}

func TestDetectionTimeGrowsWithJitter(t *testing.T) {
	forEachSeed(t, 14, func(s *sim) {
		s.boot().requireNoMoves("as the link slows", func() {
			for delay := 5 * ms; delay < 200*ms; delay += delay / 2 {
				s.latency = func() time.Duration { return delay + s.randomDuration(delay/2) }
				s.runFor(3 * time.Second)
			}
		})
	})
}

func TestFailoverTimeoutOutlastsAPause(t *testing.T) {
	forEachSeed(t, 28, func(s *sim) {
		s.failoverTimeout = 2 * time.Second
		n := s.boot().holder()
		s.requireNoMoves("a silence shorter than the timeout", func() {
			s.drop = isolate(n)
			s.runFor(1900 * ms)
			s.drop = nil
			s.runFor(2 * time.Second)
		})
		s.powerOff(n)
		if took := s.runUntilServed(4*time.Second, "after a power cut"); took < s.failoverTimeout {
			s.t.Fatalf("moved after only %v", took)
		}
	})
}

func TestHolderThatLostItsGatewayLosesTheConflict(t *testing.T) {
	networks := map[string]func(*sim){
		"plain":            func(*sim) {},
		"bids stripped":    func(s *sim) { s.stripBids = true },
		"messages blocked": func(s *sim) { s.drop = dropKinds(berthMessages...) },
	}
	for name, configureNetwork := range networks {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, 56, func(s *sim) {
				n := s.boot().holder()
				s.runFor(12 * time.Second)
				configureNetwork(s)
				usual := s.drop
				cut := isolate(n)
				s.drop = func(from, to *node, f election.Frame) bool {
					return cut(from, to, f) || usual != nil && usual(from, to, f)
				}
				s.runFor(3*time.Second + s.randomDuration(time.Second))
				s.drop = usual
				s.runUntilServed(time.Second, "after the link healed")
				if len(n.kernelAddrs) > 0 {
					s.t.Fatalf("%s kept or took %d addresses", n, len(n.kernelAddrs))
				}
			})
		})
	}
}

func TestSuccessorThatHadJustReturnedKeepsWhatItTook(t *testing.T) {
	absences := map[string]func(*sim, *node) (end func()){
		"powered off": func(s *sim, n *node) func() {
			s.powerOff(n)
			return func() { s.powerOn(n) }
		},
		"unplugged": func(s *sim, n *node) func() {
			s.setPluggedIn(n, false)
			return func() { s.setPluggedIn(n, true) }
		},
		"frozen": func(s *sim, n *node) func() {
			s.freeze(n)
			return func() { s.thaw(n) }
		},
		"cut off": func(s *sim, n *node) func() { return s.startDropping(isolate(n)) },
	}
	for name, startAbsence := range absences {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, 56, func(s *sim) {
				holder := s.boot().holder()
				s.runFor(12 * time.Second)
				otherNode := s.nodes[holder.index%len(s.nodes)]
				endAbsence := startAbsence(s, otherNode)
				s.runFor(3 * time.Second)
				endAbsence()
				s.runFor(2 * time.Second)

				heal := s.startDropping(isolate(holder))
				s.runFor(3 * time.Second)
				heal()
				s.runUntilServed(time.Second, "after the link healed")
				if len(holder.kernelAddrs) > 0 {
					s.t.Fatalf("%d addresses went back to %s", len(holder.kernelAddrs), holder)
				}
			})
		})
	}
}

func TestWithoutAWitnessTheOlderHolderWinsTheConflict(t *testing.T) {
	forEachSeed(t, 56, func(s *sim) {
		s.gateway = netip.Addr{}
		holder := s.boot().holder()
		s.runFor(12 * time.Second)
		// No side can show that it is the one with the clients.
		s.drop = func(_, to *node, _ election.Frame) bool { return to != nil }
		s.runFor(2 * time.Second)
		s.drop = nil
		s.runUntilServed(time.Second, "after the link healed")
		if s.holder() != holder {
			s.t.Fatalf("the address went from %s to %s", holder, s.holder())
		}
	})
}

func TestNodeThatReceivesNothingTakesNothing(t *testing.T) {
	forEachSeed(t, 56, func(s *sim) {
		s.addrs = s.addrs[:1]
		backup := s.nodes[s.boot().holder().index%len(s.nodes)]
		s.requireNoMoves("a backup stops receiving", func() {
			s.drop = func(_, to *node, _ election.Frame) bool { return to == backup }
			s.runFor(10 * time.Second)
			s.drop = nil
			s.runFor(2 * time.Second)
		})
	})
}

func TestAnotherHostsAddressIsNeverTaken(t *testing.T) {
	forEachSeed(t, 14, func(s *sim) {
		printer := s.addHost(s.addrs[0])
		s.clientCache[s.addrs[0]] = printer
		s.boot().requireNoMoves("while it answers", func() { s.runFor(10 * time.Second) })
		want := []election.Conflict{{Addr: s.addrs[0], MAC: printer.mac}}
		if got := s.nodes[0].agent.View().Conflicts; !slices.Equal(got, want) || s.duplicateTakes > 0 {
			s.t.Fatalf("conflicts: %v; taken %d times", got, s.duplicateTakes)
		}
		s.powerOff(printer)
		s.runUntilServed(2*time.Second, "after it left")

		printer.powered = true
		printer.kernelAddrs[s.addrs[0]] = never
		s.runFor(15 * time.Second)
		if got := s.holders(s.addrs[0])[0].agent.View().Conflicts; !slices.Equal(got, want) {
			s.t.Fatalf("after it woke, the holder reports %v", got)
		}
	})
}

func TestAbandonedAddressGoesToAnotherNode(t *testing.T) {
	forEachSeed(t, 28, func(s *sim) {
		s.addrs = s.addrs[:1]
		holder := s.boot().holder()
		holder.agent.Abandon(s.now, s.addrs[0])
		s.runAgent(holder)
		s.runUntilServed(time.Second, "after its holder abandoned it")
		if s.holder() == holder {
			s.t.Fatalf("%s took the address back", holder)
		}
	})
}
