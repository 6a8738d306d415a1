//go:build e2e

package guest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

func TestSteering(t *testing.T) {
	c := startCluster(t)
	c.addPods(t)

	t.Run("VLAN with strict rp_filter", func(t *testing.T) {
		c.addVLANs(t)
		c.setStrictReversePathFilter(t)
		c.requireSteered(t, c.deployBothPolicies(t, tagged))
	})
	t.Run("bond with strict rp_filter", func(t *testing.T) {
		c.moveUplink(t, "bond0", "bond mode active-backup miimon 100", "eth0", "eth1")
		c.setStrictReversePathFilter(t)
		c.requireSteered(t, c.deployBothPolicies(t, untagged))
	})
	t.Run("bridge with br_netfilter", func(t *testing.T) {
		c.setBridgeNetfilter(t, "1")
		c.moveUplink(t, "br0", "bridge", "eth0")
		c.requireSteered(t, c.deployBothPolicies(t, untagged))
	})
	t.Run("firewalld", func(t *testing.T) {
		c.startFirewalld(t)
		c.requireSteered(t, c.deployBothPolicies(t, untagged))
	})
	t.Run("ufw", c.testSteeringBesideUFW)
}

func (c *testCluster) addPods(t *testing.T) {
	for _, n := range c.Nodes {
		n.AddPod(t, metav1.NamespaceDefault, "web")
	}
}

func (c *testCluster) setStrictReversePathFilter(t *testing.T) {
	for _, n := range c.Nodes {
		n.Sysctl(t, "ipv4/conf/all/rp_filter", "1")
	}
}

// deployBothPolicies returns the addresses of a Service with externalTrafficPolicy: Cluster, and then those of one
// with Local.
func (c *testCluster) deployBothPolicies(t *testing.T, on subnet) []netip.Addr {
	t.Helper()
	c.AddPool(t, "lan", on.pool...)
	return slices.Concat(
		c.expose(t, corev1.ServiceExternalTrafficPolicyCluster), c.expose(t, corev1.ServiceExternalTrafficPolicyLocal))
}

// expose creates a dual-stack Service for the pods of the app "web", and returns its addresses.
func (c *testCluster) expose(t *testing.T, policy corev1.ServiceExternalTrafficPolicy) []netip.Addr {
	t.Helper()
	return c.Deploy(t, strings.ToLower(string(policy)), func(service *corev1.Service) {
		lab.DualStack(service)
		service.Spec.Selector["app"] = "web"
		service.Spec.ExternalTrafficPolicy = policy
	}).WaitAddresses(t, 2)
}

// openSteered waits until the addresses are steered to both nodes, and opens connections to each.
func (c *testCluster) openSteered(t *testing.T, addresses []netip.Addr) (open []*lab.Connections) {
	t.Helper()
	for _, addr := range addresses {
		c.GuestClient.WaitSteered(t, addr, 80, c.Nodes...)
		// Chance alone puts all on one node once in half a million runs.
		open = append(open, c.GuestClient.OpenConnections(t, addr, 80, 20))
	}
	return open
}

// requireSteered checks that both nodes serve the addresses, and that their connections survive a move.
func (c *testCluster) requireSteered(t *testing.T, addresses []netip.Addr) {
	t.Helper()
	open := c.openSteered(t, addresses)
	c.GuestClient.MoveAddresses(t, addresses, func() {
		for _, connections := range open {
			connections.RequireKept(t)
		}
	})
}

// ufw forwards only what kube-proxy's rules let through, which is what has been marked for masquerading.
func (c *testCluster) testSteeringBesideUFW(t *testing.T) {
	c.enableUFW(t)
	c.AddPool(t, "lan", untagged.pool...)
	cluster := c.expose(t, corev1.ServiceExternalTrafficPolicyCluster)
	c.requireSteered(t, cluster)

	for _, addr := range c.expose(t, corev1.ServiceExternalTrafficPolicyLocal) {
		c.GuestClient.WaitSteered(t, addr, 80, c.n2)
	}
	// Having seen connections to its pod dropped, n1 may decline those of both Services.
	c.waitServed(t, cluster, nil)
}

func TestDeadHolderUnderIPVS(t *testing.T) {
	c := startClusterWith(t, lab.NodeOptions{
		ProxyMode:  "ipvs",
		ProxyFlags: []string{"--ipvs-sync-period=1h"}, // periodic syncs would keep the emulated CPU busy
	})
	c.addPods(t)
	addresses := c.deployBothPolicies(t, untagged)
	for i, dead := range c.Nodes {
		survivor := c.Nodes[1-i]
		open := c.openSteered(t, addresses)
		// An address does not return by itself, so this leaves all of them on the node that is to die.
		include := survivor.Label(t, corev1.LabelNodeExcludeBalancers, "")
		lab.Eventually(t, dead.Name+" to hold every address", func() error {
			for _, addr := range addresses {
				if names := c.Client.WhoAnswers(t, addr); !slices.Equal(names, []string{dead.Name}) {
					return fmt.Errorf("%v answer for %s", names, addr)
				}
			}
			return nil
		})
		include()
		for _, addr := range addresses {
			c.GuestClient.WaitSteered(t, addr, 80, c.Nodes...)
		}

		reconnect := dead.Isolate(t)
		for j, addr := range addresses {
			c.GuestClient.WaitSteered(t, addr, 80, survivor)
			open[j].RequireKept(t, lab.OnNodes(dead))
			open[j].Close()
		}
		reconnect()
	}
}
