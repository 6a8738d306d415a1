//go:build e2e

package steering

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
)

func (s *site) setSteering(t *testing.T, value v1alpha1.Steering) {
	cluster.Update(t, s.pool, func() { s.pool.Spec.Steering = value })
}

// waitOnlyHoldersPodAnswers waits until the Service "local" is served as it is without steering.
func (s *site) waitOnlyHoldersPodAnswers(t *testing.T) {
	t.Helper()
	for _, addr := range s.addrs[2:] {
		holder := cluster.WaitHolder(t, addr)
		i := slices.IndexFunc(s.pods, func(pod *lab.Pod) bool { return pod.Node == holder })
		waitReaches(t, addr, 80, s.pods[i])
	}
}

func TestTurningSteeringOffAndOnBreaksNothing(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes...)
	open := s.openWithUDP(t)

	s.setSteering(t, v1alpha1.SteeringOff)
	s.waitOnlyHoldersPodAnswers(t)
	open.requireKept(t)
	open = append(open, s.openWithUDP(t)...)
	for _, n := range cluster.Nodes {
		n.Agent.Restart(t)
		n.WaitAgent(t)
	}
	open.requireKept(t)

	s.setSteering(t, v1alpha1.SteeringAuto)
	s.waitSteered(t)
	open.requireKept(t)
	moveAddresses(t)
	open.requireKept(t)
}

func TestRestartsAndFlushesBreakNothing(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes[0], cluster.Nodes[1])
	open := s.openWithUDP(t)
	s.addPod(t, cluster.Nodes[2])
	s.waitSteered(t)

	probe := cluster.Client.Probe(t, s.addrs[0], 80)
	for _, n := range cluster.Nodes {
		n.Agent.Kill(t)
	}
	s.waitReaches(t, s.pods...)
	// Each agent starts while some others are still away.
	for _, n := range cluster.Nodes {
		n.Agent.Start(t)
		n.WaitAgent(t)
		s.waitReaches(t, s.pods...)
	}
	if report := probe.Stop(t); !report.Hitless() {
		t.Fatalf("the client noticed: %s", report)
	}
	open.requireKept(t)

	for _, n := range cluster.Nodes {
		n.Run(t, "nft", "delete table ip berth-steer-eth0; flush table ip6 berth-steer-eth0")
	}
	s.waitSteered(t)
}

// The switch lets each node send only from its own addresses and the pool's, as with port security.
func TestNetworkThatChecksSourceAddressesIsServedAsBefore(t *testing.T) {
	var matches []string
	for _, n := range cluster.Nodes {
		from := lab.From(n.Host)
		matches = append(matches,
			fmt.Sprintf("%s ip saddr != { %s, 198.18.1.0-198.18.255.255, 198.19.0.0/17 }", from, n.IPv4),
			fmt.Sprintf("%s ip6 saddr != { %s, 2001:db8::1:0-2001:db8::ffff:ffff, 2001:db8:42::/48, fe80::/10, :: }",
				from, n.IPv6))
	}
	heal := cluster.Drop(t, matches...)
	s := deployWithoutWaiting(t, nil, cluster.Nodes...)
	for _, n := range cluster.Nodes {
		waitSteering(t, n, "that test packets fail", func(r v1alpha1.SteeringReport) bool {
			return len(r.Failed) == 2 && len(r.Peers) == 0
		})
	}
	s.waitOnlyHoldersPodAnswers(t)
	for _, addr := range s.addrs[:2] {
		waitReaches(t, addr, 80, s.pods...)
	}
	open := s.openWithUDP(t)

	heal()
	s.waitSteered(t)
	open.requireKept(t)
}

// Each agent is frozen with another table, in which some other node has all the buckets, and none has a pod.
func TestNoPacketLoopsWhileTablesDisagree(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes[1])
	for i, n := range cluster.Nodes {
		if i > 0 {
			old := s.pods[0]
			s.addPod(t, cluster.Nodes[(i+1)%len(cluster.Nodes)])
			s.terminate(t, old)
			old.Remove(t)
			lab.Eventually(t, n.Name+" to follow", func() error { return hasNoTargets(t, n) })
		}
		n.Agent.Freeze(t)
	}

	const datagrams = 20
	counter := `counter frames {}
		chain count { type filter hook forward priority -10; udp dport 53 counter name frames; }`
	if err := cluster.SetSwitchRules("count", counter); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.RunOnSwitch(t, "nft", "delete", "table", "bridge", "count") })
	sendDatagrams(s.addrs, datagrams)

	// The longest way is to ask each peer and then to offer the flow to each, there and back.
	const longestWay = 1 + 2*3 + 2*3 + 2
	listing := strings.Fields(cluster.RunOnSwitch(t, "nft", "list", "counter", "bridge", "count", "frames"))
	frames, _ := strconv.Atoi(listing[slices.Index(listing, "packets")+1])
	if sent := datagrams * len(s.addrs); frames <= sent || frames > sent*longestWay {
		t.Fatalf("%d datagrams made %d frames", sent, frames)
	}
}

func hasNoTargets(t *testing.T, n *lab.Node) error {
	for _, family := range []string{"ip", "ip6"} {
		listing := n.Run(t, "nft", "list", "map", family, "berth-steer-eth0", "serving")
		if strings.Contains(listing, "elements") {
			return fmt.Errorf("it has %s", listing)
		}
	}
	return nil
}

// sendDatagrams sends to each address from count ports, and waits until each is answered or has timed out.
func sendDatagrams(addrs []netip.Addr, count int) {
	done := make(chan struct{})
	for _, addr := range addrs {
		for range count {
			go func() {
				_, _ = cluster.Client.FetchUDP(addr, 53)
				done <- struct{}{}
			}()
		}
	}
	for range count * len(addrs) {
		<-done
	}
}
