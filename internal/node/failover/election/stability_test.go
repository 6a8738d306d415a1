package election_test

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"berth.dev/berth/internal/node/failover/election"
)

// These tests check which node holds an address after a fault, since any move breaks connections.

// placement returns the holder of each address.
func (s *sim) placement() map[netip.Addr]*node {
	s.t.Helper()
	s.requireOneHolder("before a fault")
	return maps.Clone(s.clientCache)
}

// requirePlacement lets the link settle, and fails unless each address then has the given holder.
func (s *sim) requirePlacement(want map[netip.Addr]*node, when string) {
	s.t.Helper()
	s.runFor(5 * time.Second)
	s.requireOneHolder(when)
	if !maps.Equal(s.clientCache, want) {
		s.t.Fatalf("%s, the holders are %v and not %v", when, s.clientCache, want)
	}
}

// failOver moves addresses away from the node that the hash prefers, and brings that node back.
func (s *sim) failOver() {
	n := s.holder()
	s.powerOff(n)
	s.runUntilServed(4*time.Second, "after a power cut")
	s.powerOn(n)
	s.runFor(4 * time.Second)
	s.askAsClient()
}

// askAsClient broadcasts an ordinary ARP request from the host that has gatewayAddr.
func (s *sim) askAsClient() {
	if !s.gateway.IsValid() && s.hosts[0].powered {
		s.send(s.hosts[0], election.Frame{Kind: election.Announcement, Addr: gatewayAddr})
		delete(s.clientCache, gatewayAddr)
		s.runFor(ms)
	}
}

// forEachLink runs a scenario after a first failover, on a link with a default route and on one without.
func forEachLink(t *testing.T, scenario func(s *sim)) {
	for name, gateway := range map[string]netip.Addr{"gateway": gatewayAddr, "no gateway": {}} {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, 28, func(s *sim) {
				s.gateway = gateway
				s.boot().failOver()
				scenario(s)
			})
		})
	}
}

// absences take one node off the link.
var absences = map[string]func(*sim, *node) (end func()){
	"cut off": func(s *sim, n *node) func() { return s.startDropping(isolate(n)) },
	"unplugged": func(s *sim, n *node) func() {
		s.setPluggedIn(n, false)
		return func() { s.setPluggedIn(n, true) }
	},
	"paused": func(s *sim, n *node) func() {
		s.freeze(n)
		s.drop = isolate(n)
		return func() {
			s.drop = nil
			s.thaw(n)
		}
	},
	"cut off while its agent restarts": func(s *sim, n *node) func() {
		s.killAgent(n)
		s.drop = isolate(n)
		return func() {
			s.drop = nil
			s.startAgent(n)
		}
	},
}

// requireNoReturn takes the holder off the link for a while. Its addresses must not come back once they have moved.
func (s *sim) requireNoReturn(startAbsence func(*sim, *node) func(), length time.Duration) {
	s.t.Helper()
	n := s.holder()
	end := startAbsence(s, n)
	s.runFor(length)
	moved := maps.Clone(s.clientCache)
	maps.DeleteFunc(moved, func(_ netip.Addr, holder *node) bool { return holder == n })
	end()
	s.runFor(5 * time.Second)
	s.requireOneHolder("after the node returned")
	for addr, holder := range moved {
		if s.clientCache[addr] != holder {
			s.t.Fatalf("%s was away for %v, and %s then went from %s to %s", n, length, addr, holder,
				s.clientCache[addr])
		}
	}
}

func TestHolderThatReturnsTakesNothingBack(t *testing.T) {
	for name, startAbsence := range absences {
		t.Run(name, func(t *testing.T) {
			forEachLink(t, func(s *sim) {
				s.requireNoReturn(startAbsence, 100*ms+s.randomDuration(200*ms))
				s.askAsClient()
				n := s.holder()
				s.requireNoReturn(startAbsence, 7*time.Second)
				if len(n.kernelAddrs) > 0 {
					s.t.Fatalf("%s still has %d addresses", n, len(n.kernelAddrs))
				}
			})
		})
	}
}

func TestHolderThatReturnsTakesNothingBackOnALinkOfOnlyNodes(t *testing.T) {
	forEachSeed(t, 56, func(s *sim) {
		if len(s.nodes) == 2 {
			return // Neither can tell which of them was cut off.
		}
		s.gateway = netip.Addr{}
		s.boot().requireNoReturn(absences["cut off"], 100*ms+s.randomDuration(7*time.Second))
	})
}

func TestHolderThatReturnsTakesNothingBackBehindASlowGateway(t *testing.T) {
	forEachSeed(t, 56, func(s *sim) {
		var cutOff *node
		s.drop = func(from, to *node, frame election.Frame) bool {
			if from == s.hosts[0] {
				s.after(70*ms, func() {
					if to != cutOff {
						s.arrive(from, to, frame)
					}
				})
			}
			return from == s.hosts[0] || cutOff != nil && isolate(cutOff)(from, to, frame)
		}
		s.boot().runFor(2 * time.Second)
		s.requireNoReturn(func(_ *sim, n *node) func() {
			cutOff = n
			return func() { cutOff = nil }
		}, 600*ms)
	})
}

func TestStandbyThatReturnsTakesNothing(t *testing.T) {
	for name, startAbsence := range absences {
		t.Run(name, func(t *testing.T) {
			forEachLink(t, func(s *sim) {
				holder := s.holder()
				end := startAbsence(s, s.nodes[holder.index%len(s.nodes)])
				s.runFor(s.randomDuration(7 * time.Second))
				end()
				s.runFor(5 * time.Second)
				s.requireOneHolder("after the standby returned")
				if s.holder() != holder {
					s.t.Fatalf("the address went from %s to %s", holder, s.holder())
				}
			})
		})
	}
}

// restartSwitch stops all traffic for a while. The ports then come back one by one, within two seconds.
func (s *sim) restartSwitch(length time.Duration, dropsCarrier bool) {
	blocked := map[*node]bool{}
	s.drop = func(from, to *node, _ election.Frame) bool { return blocked[from] || blocked[to] }
	// The spanning tree may block a port for a while after its carrier is back.
	blockedFor := time.Duration(s.random.IntN(2)) * s.randomDuration(5*time.Second)
	for _, n := range s.hosts {
		blocked[n] = true
		backAfter := length + s.randomDuration(2*time.Second)
		s.after(backAfter+blockedFor, func() { blocked[n] = false })
		if dropsCarrier {
			s.after(s.randomDuration(time.Second), func() { s.setPluggedIn(n, false) })
			s.after(backAfter, func() { s.setPluggedIn(n, true) })
		}
	}
	before := maps.Clone(s.clientCache)
	s.runFor(length + 2*time.Second + blockedFor)
	s.drop = nil
	// The client has followed announcements that no port could have carried to it.
	maps.Copy(s.clientCache, before)
}

func TestSwitchRestartLeavesEachAddressWithItsHolder(t *testing.T) {
	for name, dropsCarrier := range map[string]bool{"carrier lost": true, "carrier kept": false} {
		t.Run(name, func(t *testing.T) {
			forEachLink(t, func(s *sim) {
				before := s.placement()
				s.restartSwitch(2*time.Second+s.randomDuration(10*time.Second), dropsCarrier)
				s.requirePlacement(before, "after the switch restarted")
			})
		})
	}
}

func TestAddressMovesIfItsHolderDiesWhileTheSwitchRestarts(t *testing.T) {
	forEachLink(t, func(s *sim) {
		holder := s.holder()
		s.after(time.Second, func() { s.powerOff(holder) })
		s.restartSwitch(2*time.Second, true)
		s.runUntilServed(20*time.Second, "after the switch restarted")
	})
}

// cutOffStandbys leaves all nodes but the first address's holder connected only to each other for a while.
func (s *sim) cutOffStandbys(length time.Duration) {
	s.t.Helper()
	holder := s.holder()
	before := s.placement()
	isCutOff := func(n *node) bool { return n != nil && n != holder && n != s.hosts[0] }
	s.drop = func(from, to *node, _ election.Frame) bool { return isCutOff(from) != isCutOff(to) }
	s.runFor(length)
	s.drop = nil
	s.runFor(5 * time.Second)
	s.requireOneHolder("after the standbys returned")
	for addr, was := range before {
		if was == holder && s.clientCache[addr] != holder {
			s.t.Fatalf("after a cut of %v, %s went from %s to %s", length, addr, holder, s.clientCache[addr])
		}
	}
}

func TestStandbysThatWereCutOffLoseToAHolderWhoseAgentRestarted(t *testing.T) {
	forEachLink(t, func(s *sim) {
		s.runFor(12 * time.Second)
		holder := s.holder()
		s.killAgent(holder)
		s.after(s.randomDuration(time.Second), func() { s.startAgent(holder) })
		s.runFor(s.randomDuration(2 * time.Second))
		s.cutOffStandbys(300 * ms)
	})
}

func TestStandbysThatWereCutOffLoseToAHolderWhoseAgentStalled(t *testing.T) {
	forEachSeed(t, 56, func(s *sim) {
		holder := s.boot().holder()
		s.runFor(12 * time.Second)
		s.freeze(holder)
		s.runFor(2 * time.Second)
		s.thaw(holder)
		s.cutOffStandbys(300 * ms)
	})
}

// recreateAddresses deletes every address for a while. Each agent learns of each change up to half a second late.
func (s *sim) recreateAddresses(length time.Duration) {
	for _, n := range s.nodes {
		s.after(s.randomDuration(500*ms), func() {
			n.agent.ApplyDelta(s.now, nil, s.addrs)
			s.runAgent(n)
		})
		s.after(500*ms+length+s.randomDuration(500*ms), func() { s.reconfigure(n) })
	}
	s.runFor(length + time.Second)
}

func TestRecreatedAddressReturnsToItsHolder(t *testing.T) {
	forEachLink(t, func(s *sim) {
		before := s.placement()
		s.recreateAddresses(s.randomDuration(5 * time.Second))
		s.requirePlacement(before, "after the addresses came back")
	})
}

func TestRecreatedAddressDoesNotWaitForAHolderWithoutEndpoints(t *testing.T) {
	forEachSeed(t, 56, func(s *sim) {
		s.addrs = s.addrs[:1]
		holder := s.boot().holder()
		for _, n := range s.nodes {
			n.agent.ApplyDelta(s.now, nil, s.addrs)
			s.runAgent(n)
		}
		s.runFor(time.Second)
		holder.priority = election.PriorityNoEndpoints
		for _, n := range s.nodes {
			s.reconfigure(n)
		}
		s.runUntilServed(400*ms, "after the address came back")
		if s.holder() == holder {
			s.t.Fatalf("%s took the address without an endpoint", holder)
		}
	})
}

func TestSparseTrafficDoesNotProlongTheWaitForADeadHolder(t *testing.T) {
	s := newSim(t, 1, 2, 1)
	s.gateway = netip.Addr{}
	holder := s.boot().holder()
	standby := s.nodes[holder.index%2]
	s.setPluggedIn(standby, false)
	s.powerOff(holder)
	s.setPluggedIn(standby, true)
	for range 4 {
		s.askAsClient()
		s.runFor(2 * time.Second)
	}
	s.requireOneHolder("after the standby returned")
}

func TestSwitchRestartMovesNothingIfDetectionOutlastsIt(t *testing.T) {
	forEachSeed(t, 28, func(s *sim) {
		s.failoverTimeout = 3 * time.Second
		before := s.boot().placement()
		s.restartSwitch(2*time.Second, false)
		s.requirePlacement(before, "after the switch restarted")
	})
}

// moveAddressesTo demotes all other nodes for a while.
func (s *sim) moveAddressesTo(target *node) {
	for _, priority := range []election.Priority{election.PriorityReady.Demoted(), election.PriorityReady} {
		for _, n := range s.nodes {
			if n != target {
				s.setPriority(n, priority)
			}
		}
		s.runFor(3 * time.Second)
	}
}

// imitateBusyAgents makes agents read each other's bids late and finish their claims late, as with many addresses.
func (s *sim) imitateBusyAgents() {
	s.latency = func() time.Duration { return 18 * ms }
	s.drop = func(from, _ *node, frame election.Frame) bool {
		isClaim := frame.Kind == election.Probe && frame.Bid.Priority > 0 && len(s.holders(frame.Addr)) == 0
		if isClaim && !from.frozen {
			s.freeze(from)
			s.after(30*ms, func() { s.thaw(from) })
		}
		return false
	}
}

// Planned moves leave each node with its own idea of the former holder. That must not slow down a later move.
func TestNodesThatBidAtOnceDoNotWaitForEachOther(t *testing.T) {
	for name, loseHolder := range map[string]func(*sim, *node){
		"power cut": (*sim).powerOff,
		"planned move": func(s *sim, n *node) {
			s.setPriority(n, election.PriorityReady.Demoted())
			for s.kernelHas(n, s.addrs[0]) {
				s.runFor(ms)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, 56, func(s *sim) {
				s.addrs = s.addrs[:1]
				s.boot()
				for range 1 + s.random.IntN(3) {
					s.moveAddressesTo(s.randomNode())
				}
				s.imitateBusyAgents()
				loseHolder(s, s.holder())
				s.runUntilServed(300*ms, "after the holder lost the address")
			})
		})
	}
}
