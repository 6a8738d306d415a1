//go:build e2e

package upgrade

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

const udpPort = 53

// The old release does not steer. Its holders keep the connections that their kube-proxy has translated.
func TestConnectionsSurviveUpgradeAndMove(t *testing.T) {
	c := &testCluster{Cluster: lab.Start(t, lab.Options{Nodes: 2})}
	c.AddNode(t, lab.NodeOptions{ProxyMode: "nftables"})
	c.startOldController(t)
	c.AddPool(t, "lan", "198.18.1.0/28", "2001:db8::1:0/120")
	for _, n := range c.Nodes {
		n.AddPod(t, metav1.NamespaceDefault, "web")
		c.startOldAgent(t, n)
	}
	cluster := c.deployWithUDP(t, "cluster", corev1.ServiceExternalTrafficPolicyCluster)
	local := c.deployWithUDP(t, "local", corev1.ServiceExternalTrafficPolicyLocal)
	addresses := slices.Concat(cluster.WaitAddresses(t, 2), local.WaitAddresses(t, 2))
	for _, addr := range addresses {
		for _, n := range c.Nodes {
			n.WaitProxyRule(t, addr)
		}
		t.Logf("%s holds %s.", c.WaitHolder(t, addr).Name, addr)
		c.Client.WaitAnswer(t, addr, webPort)
	}

	var probes []*lab.Probe
	for _, addr := range addresses {
		probes = append(probes, c.Client.ProbeConnects(t, addr, webPort))
	}
	var open []*lab.Connections
	requireKept := func() {
		t.Helper()
		for _, connections := range open {
			connections.RequireKept(t)
		}
	}
	openMore := func(when string) {
		t.Helper()
		t.Logf("Opening connections %s.", when)
		for _, addr := range addresses {
			open = append(open,
				c.Client.OpenConnections(t, addr, webPort, 6), c.Client.OpenFlows(t, addr, udpPort, 6))
		}
		requireKept()
	}

	openMore("before the upgrade")
	c.replaceController(t)
	for i, n := range c.Nodes {
		n.Agent.Stop(t)
		n.Agent.Argv[0] = newRelease.binary
		n.Agent.Start(t)
		n.WaitAgent(t)
		if upgraded := c.Nodes[:i+1]; len(upgraded) < len(c.Nodes) {
			c.waitSteerToEachOther(t, upgraded)
			openMore("after the upgrade of " + n.Name)
		}
	}
	for _, addr := range addresses {
		c.Client.WaitSteered(t, addr, webPort, c.Nodes...)
	}
	openMore("after the upgrade")
	for i, probe := range probes {
		if report := probe.Stop(t); !report.Hitless() {
			t.Errorf("the upgrade disturbed %s: %s", addresses[i], report)
		}
	}

	t.Log("Moving the addresses.")
	c.Client.MoveAddresses(t, addresses, requireKept)
}

func (c *testCluster) deployWithUDP(
	t *testing.T, name string, policy corev1.ServiceExternalTrafficPolicy,
) *lab.Service {
	return c.deploy(t, name, model.AnnotationPool, "lan", func(service *corev1.Service) {
		service.Spec.Ports = append(service.Spec.Ports, lab.UDP(udpPort))
		service.Spec.ExternalTrafficPolicy = policy
	})
}

// waitSteerToEachOther waits until each of the nodes steers to the others in both families, and to no further node.
func (c *testCluster) waitSteerToEachOther(t *testing.T, nodes []*lab.Node) {
	t.Helper()
	isSettled := func(r v1alpha1.SteeringReport) bool { return len(r.Peers) == len(nodes)-1 && len(r.Failed) == 0 }
	for _, n := range nodes {
		report := &v1alpha1.NodeReport{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
		c.WaitFor(t, report, func() error {
			if got := report.Report.Steering; len(got) != 2 || !isSettled(got[0]) || !isSettled(got[1]) {
				return fmt.Errorf("%s reports %+v", n.Name, got)
			}
			return nil
		})
	}
}
