//go:build e2e

package guest

import (
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/e2e/lab"
)

func TestNewConnectionsAvoidADeadNodeUnderIPVS(t *testing.T) {
	c := lab.StartGuest(t, lab.Options{Nodes: 2, Node: lab.NodeOptions{ProxyMode: "ipvs"}})
	c.StartBerth(t)
	n1, n2 := c.Nodes[0], c.Nodes[1]
	addrs := []netip.Addr{n1.IPv4, n1.IPv6}

	// The only pod is on n2 at first, so that it gets the UDP flow and the client's affinity.
	c.Deploy(t, "web", func(s *corev1.Service) {
		lab.DualStack(s)
		s.Spec.Ports = []corev1.ServicePort{lab.TCP(80), lab.UDP(53)}
	}, n2).WaitAddresses(t, 4)
	c.Deploy(t, "affinity", func(s *corev1.Service) {
		lab.DualStack(s)
		s.Spec.Selector = map[string]string{"app": "web"}
		s.Spec.Ports = []corev1.ServicePort{lab.TCP(81)}
		s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	}).WaitAddresses(t, 4)
	for _, addr := range addrs {
		c.Client.WaitAnswer(t, addr, 80)
		c.Client.WaitAnswer(t, addr, 81)
		c.Client.WaitAnswerUDP(t, addr, 53)
	}
	flow, err := c.Client.Dial(t.Context(), "udp", netip.AddrPortFrom(n1.IPv4, 53).String())
	if err != nil {
		t.Fatal(err)
	}
	defer flow.Close()
	askFlow := func() error {
		_, _ = flow.Write([]byte("?")) // This fails if an earlier datagram was refused.
		_ = flow.SetReadDeadline(time.Now().Add(time.Second))
		_, err := flow.Read(make([]byte, 512))
		return err
	}
	lab.Eventually(t, "the flow to be answered", askFlow)
	n1.AddPod(t, corev1.NamespaceDefault, "web")
	n1.WaitMetric(t, lab.AgentPort, "berth_reachable_nodes 1")

	n2.Isolate(t)
	n1.WaitMetric(t, lab.AgentPort, `berth_node_unreachable{other_node="n2"} 1`)
	lab.Eventually(t, "the flow to reach the other pod", askFlow)
	for _, addr := range addrs {
		// The first connect of the dead pod's client takes a second longer, and the guest is slow.
		c.Client.WaitAnswer(t, addr, 80)
		c.Client.WaitAnswer(t, addr, 81)
		for i := range uint16(20) {
			if _, err := c.Client.Fetch(addr, 80+i%2); err != nil {
				t.Fatal(err)
			}
		}
	}
}
