//go:build e2e

package guest

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

const (
	tcpPort  = 80
	udpPort  = 53
	sctpPort = 9000
)

// testSteering needs a pod of the app "web" on each node. IPVS has every address on every node, and would translate a
// steered packet as it leaves the holder.
func testSteering(t *testing.T, c *lab.Cluster) {
	pool := &v1alpha1.Pool{ObjectMeta: metav1.ObjectMeta{Name: "steered"}}
	pool.Spec.Addresses = []string{"198.18.2.0/28", "2001:db8::2:0/124"}
	pool.Spec.Steering = v1alpha1.SteeringOff
	// A pause of the emulated CPU must not make a node seem dead, since its UDP flows would go to other pods.
	pool.Spec.FailoverTimeout = &metav1.Duration{Duration: 5 * time.Second}
	c.Create(t, pool)
	addresses := deployBothPolicies(t, c, pool)
	for _, n := range c.Nodes {
		waitProxyHasLocalService(t, n)
	}
	for _, addr := range addresses {
		c.Client.WaitAnswer(t, addr, tcpPort)
		c.Client.WaitAnswerUDP(t, addr, udpPort)
	}

	// IPVS places these without regard to their buckets, so the next holder has to search for them.
	var open []*lab.Connections
	for _, addr := range addresses {
		open = append(open, openEachProtocol(t, c, addr, 4)...)
	}
	t.Log("Turning steering on.")
	c.Update(t, pool, func() { pool.Spec.Steering = v1alpha1.SteeringAuto })
	for _, addr := range addresses {
		c.Client.WaitSteered(t, addr, tcpPort, c.Nodes...)
		open = append(open, openOnEveryNode(t, c, addr, c.Client.OpenConnections, tcpPort)...)
		open = append(open, openOnEveryNode(t, c, addr, c.Client.OpenFlows, udpPort)...)
		open = append(open, openOnEveryNode(t, c, addr, c.GuestClient.OpenAssociations, sctpPort)...)
	}

	t.Log("Moving the addresses.")
	c.GuestClient.MoveAddresses(t, addresses, func() {
		for _, connections := range open {
			connections.RequireKept(t)
		}
	})
}

// deployBothPolicies creates a dual-stack Service for each externalTrafficPolicy, and returns their addresses.
func deployBothPolicies(t *testing.T, c *lab.Cluster, pool *v1alpha1.Pool) (addresses []netip.Addr) {
	for _, name := range []string{"cluster", "local"} {
		service := c.Deploy(t, name, func(service *corev1.Service) {
			lab.DualStack(service)
			service.Annotations[model.AnnotationPool] = pool.Name
			service.Spec.Selector["app"] = "web"
			service.Spec.Ports = []corev1.ServicePort{lab.TCP(tcpPort), lab.UDP(udpPort), lab.SCTP(sctpPort)}
			service.Spec.AllocateLoadBalancerNodePorts = new(false) // They would slow kube-proxy down.
			if name == "local" {
				lab.Local(service)
			}
		})
		addresses = append(addresses, service.WaitAddresses(t, 2)...)
	}
	return addresses
}

// waitProxyHasLocalService waits for a rule that kube-proxy writes at the end of a sync. Until then it may refuse
// connections that it has accepted a moment before.
func waitProxyHasLocalService(t *testing.T, n *lab.Node) {
	t.Helper()
	for _, program := range []string{"iptables", "ip6tables"} {
		lab.Within(t, 2*lab.Timeout, "kube-proxy on "+n.Name+" to finish its sync", func() error {
			rules := n.Run(t, program, "--table", "nat", "--list-rules", "KUBE-LOAD-BALANCER")
			if !strings.Contains(rules, "LOAD-BALANCER-LOCAL") {
				time.Sleep(time.Second) // Asking more often would take the emulated CPU from kube-proxy.
				return fmt.Errorf("%s has %s", program, rules)
			}
			return nil
		})
	}
}

func openEachProtocol(t *testing.T, c *lab.Cluster, addr netip.Addr, count int) []*lab.Connections {
	return []*lab.Connections{
		c.Client.OpenConnections(t, addr, tcpPort, count),
		c.Client.OpenFlows(t, addr, udpPort, count),
		c.GuestClient.OpenAssociations(t, addr, sctpPort, count),
	}
}

type openFunc func(t lab.T, addr netip.Addr, port uint16, count int) *lab.Connections

// openOnEveryNode opens connections until each node has one. None may pass through another node's IPVS.
func openOnEveryNode(t *testing.T, c *lab.Cluster, addr netip.Addr, open openFunc, port uint16) []*lab.Connections {
	t.Helper()
	// Chance alone leaves out one of two nodes once in 500 million runs.
	const maxConnections = 30
	var opened []*lab.Connections
	reached := map[string]bool{}
	for len(reached) < len(c.Nodes) {
		if len(opened) == maxConnections {
			t.Fatalf("%s port %d reaches only %v", addr, port, reached)
		}
		connections := open(t, addr, port, 1)
		opened = append(opened, connections)
		answer := connections.All()[0].Answer
		if via := c.ForwardedBy(answer); via != nil {
			t.Fatalf("%s port %d reaches %s through IPVS on %s", addr, port, answer.Node, via.Name)
		}
		reached[answer.Node] = true
	}
	return opened
}
