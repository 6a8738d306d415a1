//go:build e2e

package chaos

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

// maxGenerations bounds the generations that are open at once.
const maxGenerations = 3

// replicas are two dual-stack Services, one for each externalTrafficPolicy, with pods on every announcer, and the
// connections that are open to them.
type replicas struct {
	// owner is the test whose end removes the pods and connections, which outlive the fault that adds them.
	owner *testing.T
	addrs []netip.Addr
	// pods are the ready pods.
	pods        []*lab.Pod
	generations []*generation
}

// generation is the connections that were opened between two faults.
type generation struct {
	tcp, udp []*lab.Connections
	// gone matches the connections whose pod or node has been taken away since.
	gone []lab.Match
	// unreachable matches the UDP flows whose node has been silent since. A flow has no handshake, so its next
	// datagram may rightly go to a pod that answers.
	unreachable []lab.Match
}

func (c *testCluster) deployReplicas(t *testing.T) {
	c.replicas.owner = t
	c.addReplicas(c.announcers...)
	policies := map[string]corev1.ServiceExternalTrafficPolicy{
		"replicas-cluster": corev1.ServiceExternalTrafficPolicyCluster,
		"replicas-local":   corev1.ServiceExternalTrafficPolicyLocal,
	}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		service := c.Deploy(t, name, func(s *corev1.Service) {
			lab.DualStack(s)
			s.Spec.Selector = map[string]string{"app": "replica"}
			s.Spec.Ports = append(s.Spec.Ports, lab.UDP(80))
			s.Spec.ExternalTrafficPolicy = policies[name]
		})
		c.replicas.addrs = append(c.replicas.addrs, service.WaitAddresses(t, 2)...)
	}
	c.permanentAddrs = append(c.permanentAddrs, c.replicas.addrs...)
}

func (c *testCluster) addReplicas(nodes ...*lab.Node) {
	for _, n := range nodes {
		c.replicas.pods = append(c.replicas.pods, n.AddPod(c.replicas.owner, metav1.NamespaceDefault, "replica"))
	}
}

// waitEveryReplicaServes waits until new connections reach every ready pod, and no other.
func (c *testCluster) waitEveryReplicaServes(t *testing.T) {
	t.Helper()
	want := map[string]bool{}
	for _, pod := range c.replicas.pods {
		want[pod.Name] = true
	}
	for _, addr := range c.replicas.addrs {
		lab.Eventually(t, addr.String()+" to be served by the ready pods", func() error {
			got := map[string]bool{}
			for range 10 * len(want) {
				answer, err := c.Client.Fetch(addr, 80)
				if err != nil {
					return err
				}
				got[answer.Pod] = true
			}
			if !maps.Equal(got, want) {
				return fmt.Errorf("%v answer, want %v", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
			}
			return nil
		})
	}
}

// openGeneration opens more connections to every address. It closes a random generation to make room, so some live
// through many faults.
func (c *testCluster) openGeneration(t *testing.T) {
	r := &c.replicas
	if len(r.generations) == maxGenerations {
		i := c.random.IntN(maxGenerations)
		for _, connections := range slices.Concat(r.generations[i].tcp, r.generations[i].udp) {
			connections.Close()
		}
		r.generations = slices.Delete(r.generations, i, i+1)
	}
	g := &generation{}
	for _, addr := range r.addrs {
		c.Client.WaitSteered(t, addr, 80, c.announcers...)
		g.tcp = append(g.tcp, c.Client.OpenConnections(r.owner, addr, 80, 6))
		g.udp = append(g.udp, c.Client.OpenFlows(r.owner, addr, 80, 3))
	}
	r.generations = append(r.generations, g)
}

// takeAway allows the connections that are open now and fit match to break.
func (c *testCluster) takeAway(match lab.Match) {
	for _, g := range c.replicas.generations {
		g.gone = append(g.gone, match)
	}
}

// allowFlowsToMove allows the UDP flows that are open now, to pods on the nodes, to go to other pods.
func (c *testCluster) allowFlowsToMove(nodes ...*lab.Node) {
	for _, g := range c.replicas.generations {
		g.unreachable = append(g.unreachable, lab.OnNodes(nodes...))
	}
}

// checkConnections fails the test unless every connection works whose pod and node have not been taken away.
func (c *testCluster) checkConnections(t *testing.T) {
	t.Helper()
	check := func(kind string, all []*lab.Connections, exempt []lab.Match) {
		for i, connections := range all {
			report := connections.Check(lab.Timeout, exempt...)
			c.counts["checks: "+kind+" kept"] += len(report.Kept)
			if len(report.Lost) > 0 {
				t.Errorf("%s to %s: %s", kind, c.replicas.addrs[i], report)
			}
		}
	}
	for _, g := range c.replicas.generations {
		check("TCP connections", g.tcp, g.gone)
		check("UDP flows", g.udp, slices.Concat(g.gone, g.unreachable))
	}
}

// requireDeadPodsAvoided waits until connects to every address stop failing. No Node of this tier turns NotReady, so
// only berth can bring that about.
func (c *testCluster) requireDeadPodsAvoided(t *testing.T) {
	t.Helper()
	for _, addr := range c.replicas.addrs {
		probe := c.Client.ProbeConnects(t, addr, 80)
		probe.WaitRecovered(t)
		probe.StopNow()
	}
	c.counts["checks: dead nodes avoided"]++
}
