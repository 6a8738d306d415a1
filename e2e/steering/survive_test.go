//go:build e2e

package steering

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

func TestDeadHolderCostsOnlyItsOwnPods(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes...)
	open := s.openWithUDP(t)
	dead := cluster.WaitHolder(t, s.addrs[0])

	cluster.APIServer.Freeze(t)
	dead.PowerOff(t)
	s.waitReaches(t, s.podsNotOn(dead)...)
	open.requireKept(t, lab.OnNodes(dead))
	duringOutage := s.openWithUDP(t)

	// A restarted agent knows which node is dead without the API.
	survivor := cluster.WaitHolder(t, s.addrs[0])
	survivor.Agent.Kill(t)
	survivor.Agent.Start(t)
	survivor.WaitAgent(t)
	s.waitReaches(t, s.podsNotOn(dead)...)
	cluster.APIServer.Thaw()

	// The clients of the dead pods are told, so that they can connect again.
	for _, broken := range open[0].WaitBroken(t, lab.OnNodes(dead)) {
		if !errors.Is(broken.Err, syscall.ECONNRESET) {
			t.Errorf("a connection to the dead node ended with %v, want a reset", broken.Err)
		}
	}

	dead.PowerOn(t)
	s.waitSteered(t)
	open.requireKept(t, lab.OnNodes(dead))
	duringOutage.requireKept(t)
}

func TestNewConnectionsAvoidADeadNodeThatHeldNothing(t *testing.T) {
	dead := cluster.Nodes[1]
	s := deploy(t, nil, cluster.Nodes...)
	// Under externalTrafficPolicy: Cluster, an excluded node's pods still get their share.
	s.addrs = s.addrs[:2]
	excludeUntilEmpty(t, dead)
	s.waitReaches(t, s.pods...)
	open := s.openWithUDP(t)

	dead.PowerOff(t)
	s.waitReaches(t, s.podsNotOn(dead)...)
	open.requireKept(t, lab.OnNodes(dead))
	waitSteering(t, cluster.Nodes[0], "the node as down", func(r v1alpha1.SteeringReport) bool {
		return slices.Equal(r.Down, []string{dead.Name})
	})
}

func TestPausesMovesAndASwitchRestartBreakNothing(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes...)
	open := s.openWithUDP(t)
	moveAddresses(t)
	open.requireKept(t)

	// The UDP flows of a node that seems dead go to other pods meanwhile, since they look like new ones.
	open = open[:len(s.addrs)]
	for _, period := range []time.Duration{150 * time.Millisecond, 2 * time.Second} {
		cluster.WaitHolder(t, s.addrs[0]).Pause(t, period)
		open.requireKept(t)
	}
	cluster.RestartSwitch(t, 2*time.Second)
	open.requireKept(t)
	s.waitSteered(t)
}

func TestScalingAndRolloutsBreakNothing(t *testing.T) {
	n1 := cluster.Nodes[0]
	n2 := cluster.Nodes[1]
	n3 := cluster.Nodes[2]
	s := deploy(t, nil, n1)
	open := s.openWithUDP(t)

	// Each step changes the buckets, so the oldest flows have several later owners.
	for _, n := range []*lab.Node{n2, n3, n3} {
		s.addPod(t, n)
		s.waitReaches(t, s.pods...)
		open = append(open, s.open(t)...)
	}
	terminating := s.pods[0]
	s.terminate(t, terminating)
	s.waitReaches(t, s.pods...)
	open.requireKept(t)

	// A new holder has to find them all again.
	moveAddresses(t)
	open.requireKept(t)

	// A pod that is no longer ready keeps its connections too, even if no pod is left.
	tcp := s.open(t)
	for _, pod := range append(s.pods, terminating) {
		pod.SetReady(t, false)
	}
	for _, addr := range s.addrs {
		cluster.Client.WaitNoAnswer(t, addr, 80)
	}
	tcp.requireKept(t)
}

func TestTerminatingPodsServeWhileNoneIsReady(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes[0], cluster.Nodes[2])
	pods := s.pods
	s.terminate(t, pods[0])
	s.waitReaches(t, pods[1])
	s.terminate(t, pods[1])
	s.waitReaches(t, pods...)
}

// In a rollout, the nodes learn of the new pod at different times. Its own node may be the last.
func TestTerminatingPodServesUntilTheNewPodsNodeIsReady(t *testing.T) {
	oldNode, newNode := cluster.Nodes[0], cluster.Nodes[2]
	s := deploy(t, nil, oldNode)
	s.addrs = s.addrs[2:]
	old := s.pods[0]
	excludeUntilEmpty(t, newNode)
	newNode.Proxy.Freeze(t)
	newNode.Agent.Freeze(t)
	s.addPod(t, newNode)
	s.terminate(t, old)
	lab.Eventually(t, oldNode.Name+" to steer to the new pod", func() error {
		if strings.Contains(oldNode.Metrics(t, lab.AgentPort), "berth_steering_endpoints{") {
			return errors.New("it steers to its own")
		}
		return nil
	})
	s.waitReaches(t, old)

	newNode.Proxy.Thaw()
	newNode.Agent.Thaw()
	s.waitReaches(t, s.pods...)
}

// A node whose test packets and messages are lost is thought to be dead, although clients' packets reach it.
func TestWronglyDeadNodeKeepsItsConnections(t *testing.T) {
	suspect := cluster.Nodes[1]
	s := deploy(t, nil, cluster.Nodes...)
	s.addrs = s.addrs[:2]
	excludeUntilEmpty(t, suspect)
	open := s.open(t)

	from := lab.From(suspect.Host)
	heal := cluster.Drop(t, from+"ether type 0x88b5", from+"ip saddr 169.254.77.113", from+"ip6 saddr 100::be47:1:1")
	s.waitReaches(t, s.podsNotOn(suspect)...)
	open.requireKept(t)

	// Its pod is the last, so it gets new connections all the same.
	for _, pod := range s.podsNotOn(suspect) {
		s.terminate(t, pod)
	}
	for _, addr := range s.addrs {
		waitReaches(t, addr, 80, s.pods...)
	}
	heal()
	open.requireKept(t)
}

// A node gets SYNs and falls silent before its answers are out. The clients try again, and reach other nodes.
func TestHalfAHandshakeDoesNotTakeOverAConnection(t *testing.T) {
	slow := cluster.Nodes[1]
	s := deploy(t, nil, cluster.Nodes...)
	s.addrs = s.addrs[:1]
	excludeUntilEmpty(t, slow)

	heal := cluster.Drop(t, lab.From(slow.Host)+lab.To(cluster.Client))
	opened := make(chan *lab.Connections)
	const count = 24
	for range count {
		go func() { opened <- cluster.Client.OpenConnections(t, s.addrs[0], 80, 1) }()
	}
	lab.Eventually(t, "half a handshake on "+slow.Name, func() error {
		if !strings.Contains(slow.Run(t, "conntrack", "-L", "-d", s.addrs[0].String()), "SYN_RECV") {
			return errors.New("there is none")
		}
		return nil
	})
	reconnect := slow.Isolate(t)
	var open traffic
	for range count {
		open = append(open, <-opened)
	}
	reconnect()
	heal()
	s.waitReaches(t, s.pods...)
	open.requireKept(t, lab.OnNodes(slow))
}

// One node has the Pool's subnet on no interface, and steers another Pool. Its kube-proxy has rules for both.
func TestNodeThatLacksThePoolsSubnetResetsNothing(t *testing.T) {
	n1 := cluster.Nodes[0]
	n2 := cluster.Nodes[1]
	n3 := cluster.Nodes[2]
	deploy(t, nil, cluster.Nodes...)
	for _, h := range []*lab.Host{n1.Host, n2.Host, cluster.Client} {
		address := h.AddressesOn(lab.Second)[0].String()
		h.IP(t, "address add "+address+" dev eth0")
		t.Cleanup(func() { h.IP(t, "address delete "+address+" dev eth0") })
	}
	cluster.AddPool(t, "second", "198.51.100.200/32")
	service := cluster.Deploy(t, "second", func(s *corev1.Service) { s.Annotations[model.AnnotationPool] = "second" },
		n2)
	addr := service.WaitAddresses(t, 1)[0]
	excludeUntilEmpty(t, n2)
	n3.WaitProxyRule(t, addr)
	cluster.Client.WaitSteered(t, addr, 80, n2)
	open := cluster.Client.OpenConnections(t, addr, 80, 20)

	added := n1.AddPod(t, metav1.NamespaceDefault, "second")
	service.Pods[0].Terminate(t)
	waitReaches(t, addr, 80, added)
	open.RequireKept(t)
}
