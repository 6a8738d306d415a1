//go:build e2e

package smoke

import (
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/e2e/lab"
)

// deployOnBothNodes serves TCP port 80 and UDP port 53 at n1's address, from a pod on each node.
func deployOnBothNodes(t *testing.T, name string) (*lab.Service, netip.Addr) {
	withUDP := func(s *corev1.Service) { s.Spec.Ports = append(s.Spec.Ports, lab.UDP(53)) }
	web := cluster.Deploy(t, name, withUDP, cluster.Nodes...)
	entry := cluster.Nodes[0]
	web.Publish(t, entry.IPv4)
	entry.WaitProxyRule(t, entry.IPv4)
	for _, pod := range web.Pods {
		entry.WaitProxyRule(t, pod.IPv4)
	}
	cluster.Client.WaitAnswer(t, entry.IPv4, 80)
	return web, entry.IPv4
}

func TestConnectionsTellWhichAreLost(t *testing.T) {
	web, addr := deployOnBothNodes(t, "connections")
	far := cluster.Nodes[1]
	connections := cluster.Client.OpenConnections(t, addr, 80, 40)
	flows := cluster.Client.OpenFlows(t, addr, 53, 40)

	far.Pause(t, 300*time.Millisecond)
	if report := connections.RequireKept(t); report.LongestStall() < 100*time.Millisecond {
		t.Errorf("the pause stalled no connection: %s", report)
	}
	cluster.RestartSwitch(t, 100*time.Millisecond)
	connections.RequireKept(t)
	flows.RequireKept(t)

	heal := far.Isolate(t)
	for _, open := range []*lab.Connections{connections, flows} {
		kept := open.RequireKept(t, lab.OnNodes(far))
		lost := lab.CountByNode(open.Check(200 * time.Millisecond).Lost)
		if lost[far.Name] == 0 || lost[far.Name] != len(kept.Exempt) {
			t.Errorf("lost %v, want all %d on %s", lost, len(kept.Exempt), far.Name)
		}
	}
	heal()

	gone := web.Pods[0]
	gone.Remove(t)
	connections.WaitBroken(t, lab.ToPods(gone))
}

func TestLongRepliesArriveWhole(t *testing.T) {
	_, addr := deployOnBothNodes(t, "long")
	if err := cluster.Client.EchoUDP(addr, 53, 65507); err != nil {
		t.Error(err)
	}

	cluster.Nodes[0].NICs[0].Shape(t, 80)
	start := time.Now()
	if err := cluster.Client.StartDownload(t, addr, 80, 3e6).Wait(); err != nil {
		t.Error(err)
	}
	if took := time.Since(start); took < 250*time.Millisecond {
		t.Errorf("3 MB passed a link of 10 MB/s in %s", took)
	}
}
