package election_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/steering"
)

// steerOn makes nodes steer once their agents start. Each has one pod.
func (s *sim) steerOn(nodes ...*node) *sim {
	for _, n := range nodes {
		n.steers = true
	}
	return s
}

func (s *sim) steeringNodes() []*node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return !n.steers })
}

func (n *node) advertisement() steering.Advertisement {
	own := steering.Advertisement{Name: n.String(), MayHaveFlows: true}
	own.NextHops[steering.IPv4] = netip.AddrFrom4([4]byte{198, 18, 100 + byte(n.index>>8), byte(n.index)})
	return own
}

func (s *sim) startSteering(n *node) {
	if n.steers {
		n.agent.RestoreMembers(n.peers)
		n.agent.Advertise(s.now, n.advertisement())
	}
}

// returnTest does what a node's steering rules do with a test packet.
func (s *sim) returnTest(from, to *node, frame election.Frame) {
	if slices.ContainsFunc(to.peers, func(peer steering.Peer) bool { return peer.MAC == from.mac }) {
		to.probed++
		s.send(to, election.Frame{Kind: election.SteeringTestReply, Peer: from.mac, Addr: frame.Addr})
	}
}

// pathTo returns what n believes of another node.
func (n *node) pathTo(other *node) steering.PathState {
	for _, peer := range n.peers {
		if peer.MAC == other.mac {
			return peer.Paths[steering.IPv4]
		}
	}
	return steering.Untested
}

// buckets returns the name of the node that n gives each bucket to.
func (s *sim) buckets(n *node) (names []string) {
	var endpoints []steering.Endpoint
	for _, other := range s.steeringNodes() {
		endpoints = append(endpoints, steering.Endpoint{NodeName: other.String(), Ready: true})
	}
	byNumber := map[steering.Node]string{steering.Self: n.String()}
	for _, peer := range n.peers {
		byNumber[peer.Node] = peer.Name
	}
	self := steering.Peer{Advertisement: n.advertisement(), ID: election.NodeID(n.String())}
	route := steering.NewPlanner(self, n.peers, steering.IPv4, nil).Route(steering.Port{}, endpoints)
	for _, number := range route.Table.Buckets {
		names = append(names, byNumber[number])
	}
	return names
}

// checkPaths returns an error unless every running node finds the dead ones down, and all others up.
func (s *sim) checkPaths() error {
	for _, n := range s.steeringNodes() {
		for _, other := range s.steeringNodes() {
			want := steering.Up
			if !other.powered {
				want = steering.Down
			}
			if got := n.pathTo(other); n != other && n.agent != nil && got != want {
				return fmt.Errorf("%s has %s in state %d, want %d", n, other, got, want)
			}
		}
	}
	return nil
}

func (s *sim) runUntilPathsAreRight(limit time.Duration, when string) {
	s.t.Helper()
	for began := s.now; s.checkPaths() != nil && s.now-began < limit; {
		s.runFor(5 * ms)
	}
	if err := s.checkPaths(); err != nil {
		s.t.Fatalf("%v %s: %v", limit, when, err)
	}
}

// requireSteeringAgrees checks that the nodes soon steer to each other, and then would all choose the same node for a
// flow. So it does not matter which of them holds an address.
func (s *sim) requireSteeringAgrees(when string) {
	s.t.Helper()
	s.runUntilPathsAreRight(6*time.Second, when)
	var first []string
	for _, n := range s.steeringNodes() {
		if !n.powered {
			continue
		}
		buckets := s.buckets(n)
		if first == nil {
			first = buckets
		}
		if !slices.Equal(buckets, first) || slices.Contains(buckets, "") {
			s.t.Fatalf("%s, %s has the buckets %q, and another node %q", when, n, buckets, first)
		}
	}
}

func newSteeringSim(t *testing.T, seed uint64, nodes int) *sim {
	s := newSim(t, seed, nodes, 1)
	s.steerOn(s.nodes...).boot().requireSteeringAgrees("after the start")
	return s
}

func TestEveryNodeSoonAvoidsADeadOneAndNoBucketMoves(t *testing.T) {
	for seed := range uint64(60) {
		s := newSteeringSim(t, seed, []int{2, 3, 5, 30}[seed%4])
		s.runFor(s.randomDuration(time.Second))
		dead := s.randomNode()
		survivor := s.nodes[dead.index%len(s.nodes)]
		before := s.buckets(survivor)

		s.powerOff(dead)
		s.runUntilPathsAreRight(160*ms, "after a power cut")
		s.runFor(15 * time.Second)
		s.requireSteeringAgrees("while a node is dead")
		if after := s.buckets(survivor); !slices.Equal(before, after) {
			t.Fatalf("the buckets went from %v to %v", before, after)
		}

		s.powerOn(dead)
		s.runUntilPathsAreRight(time.Second, "after the node's return")
	}
}

func TestAgentsMayRestartWithoutAnyPathChanging(t *testing.T) {
	s := newSteeringSim(t, 1, 4)
	requireUnchanged := func(period time.Duration) {
		for end := s.now + period; s.now < end; s.runFor(10 * ms) {
			if err := s.checkPaths(); err != nil {
				t.Fatalf("at %v: %v", s.now, err)
			}
		}
	}
	s.killAgent(s.nodes[0])
	s.killAgent(s.nodes[1])
	requireUnchanged(30 * time.Second)
	for _, n := range s.nodes[:2] {
		s.startAgent(n)
		requireUnchanged(10 * time.Second)
	}
}

// Otherwise the node would give every UDP flow to its own pod when it is connected again.
func TestIsolatedNodeDoesNotFindTheOthersDown(t *testing.T) {
	s := newSteeringSim(t, 1, 3)
	isolated := s.holder()
	s.drop = isolate(isolated)
	s.runFor(20 * time.Second)
	s.drop = nil
	for end := s.now + 2*time.Second; s.now < end; s.runFor(10 * ms) {
		for _, other := range s.nodes {
			if other != isolated && isolated.pathTo(other) != steering.Up {
				t.Fatalf("at %v, it has %s in state %d", s.now, other, isolated.pathTo(other))
			}
		}
	}
	s.requireSteeringAgrees("after the node's return")
}

func TestPathFailsWhereTestPacketsAreDroppedAndNoAddressMoves(t *testing.T) {
	for _, fromStart := range []bool{true, false} {
		s := newSim(t, 1, 3, 2)
		s.steerOn(s.nodes...)
		if fromStart {
			s.drop = dropKinds(election.SteeringTest)
		}
		s.boot()
		s.requireNoMoves("while test packets are dropped", func() {
			s.drop = dropKinds(election.SteeringTest)
			s.runFor(10 * time.Second)
		})
		for _, n := range s.nodes {
			if len(n.peers) != 2 || n.pathTo(s.nodes[n.index%3]) != steering.Failed {
				t.Fatalf("%s has %+v", n, n.peers)
			}
		}
		s.drop = nil
		s.requireSteeringAgrees("once test packets pass")
	}
}

// The monitors reach the node, so only the other's own tests can show this.
func TestPathThatFailsBetweenTwoNodesAloneIsAvoided(t *testing.T) {
	s := newSteeringSim(t, 1, 12)
	for _, a := range s.nodes[1:] {
		b := s.nodes[0]
		s.drop = func(from, to *node, _ election.Frame) bool { return from == a && to == b }
		s.runFor(5 * time.Second)
		if b.pathTo(a) == steering.Up {
			t.Fatalf("%s still steers to %s", b, a)
		}
		s.drop = nil
		s.runFor(5 * time.Second)
		s.requireSteeringAgrees("after the path has healed")
	}
}

func TestAddressGoesToANodeThatCanSteer(t *testing.T) {
	for seed := range uint64(10) {
		s := newSim(t, seed, 4, 3) // These addresses are IPv4, as the next hops are.
		unable := s.nodes[0]
		s.steerOn(s.nodes[1:]...).boot()
		s.setPriority(unable, election.PriorityIneligible)
		s.runFor(time.Second)
		s.setPriority(unable, election.PriorityReady)
		s.runFor(time.Second)

		s.powerOff(s.holder())
		s.runUntilServed(200*ms, "after a power cut")
		if len(unable.kernelAddrs) > 0 {
			t.Fatalf("the node that cannot steer took %v", unable.kernelAddrs)
		}
	}
}

func TestNodeThatStopsSteeringIsForgotten(t *testing.T) {
	s := newSteeringSim(t, 1, 3)
	leaving := s.nodes[0]
	leaving.agent.Advertise(s.now, steering.Advertisement{Name: leaving.String()})
	s.runAgent(leaving)
	s.runFor(100 * ms)
	if peers := s.nodes[1].peers; len(peers) != 1 {
		t.Fatalf("another node still has %+v", peers)
	}
}

func TestMembersAreMonitoredWithEchoesWhereThosePass(t *testing.T) {
	for _, filtered := range []bool{false, true} {
		s := newSteeringSim(t, 1, 3)
		tests := 0
		s.drop = func(_, _ *node, frame election.Frame) bool {
			if frame.Kind == election.SteeringTest {
				tests++
			}
			return filtered && frame.Kind == election.EchoRequest
		}
		for end := s.now + 10*time.Second; s.now < end; s.runFor(10 * ms) {
			if err := s.checkPaths(); err != nil {
				t.Fatalf("at %v: %v", s.now, err)
			}
		}
		// Each of the six paths has a slow test every two seconds.
		if !filtered && tests > 6*6 {
			t.Errorf("the nodes sent %d test packets in ten seconds", tests)
		}
		s.powerOff(s.nodes[s.holder().index%3])
		s.runUntilPathsAreRight(160*ms, "after a power cut")
	}
}
