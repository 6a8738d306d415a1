//go:build e2e

package bgp

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/bgp/rack"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

// TestDeadPods measures for how long connects fail after a node that has one of three pods loses power. The API server
// is frozen meanwhile. The nodes' kube-proxies are in iptables mode, but for that of n3, which is in nftables mode.
func TestDeadPods(t *testing.T) {
	s := failureBench{Cluster: lab.Start(t, lab.Options{Nodes: 2, IPv4Only: true}), daemon: rack.FRR}
	s.AddNode(t, lab.NodeOptions{ProxyMode: "nftables"})
	s.StartBerth(t)
	s.table = rack.OpenTable(t, s.Cluster, s.Router)
	s.remote = s.AddHost(t, "remote", lab.Outside)
	addPool(t, s.Cluster, "192.0.2.0/28")
	s.addr = s.Deploy(t, "web", nil, s.Nodes...).WaitAddresses(t, 1)[0]
	onNodes := s.Deploy(t, "on-nodes", func(service *corev1.Service) {
		service.Annotations[model.AnnotationMethod] = "node"
		service.Spec.Selector = map[string]string{"app": "web"}
	})
	router := newRouter("tor", s.Router)
	router.Spec.BFD = &v1alpha1.BFD{}
	rack.Start(t, s.Router, s.daemon, router, rack.IPv4Addresses(s.Nodes))
	s.Create(t, router)

	var routed, direct []float64
	for trial := range *trials {
		s.waitAdvertised(t, s.Nodes...)
		onNodes.WaitAddresses(t, len(s.Nodes))
		dead, survivor := s.Nodes[trial%3], s.Nodes[(trial+1)%3]
		seconds := s.measureFailingConnects(t, dead, s.addr, survivor.IPv4)
		routed, direct = append(routed, seconds[0]), append(direct, seconds[1])
	}
	const name = ": power cut with a pod on each node, until connects stop failing (s)"
	report(t, "BGP with BFD"+name, routed, "≤ 1.5", slices.Max(routed) <= 1.5)
	report(t, "A surviving node's address"+name, direct, "≤ 1.5", slices.Max(direct) <= 1.5)
}

// measureFailingConnects cuts a node's power, and returns for each address the seconds from the first failed connect
// to the last.
func (s failureBench) measureFailingConnects(t *testing.T, dead *lab.Node, addrs ...netip.Addr) (seconds []float64) {
	for _, n := range s.Nodes {
		n.WaitMetric(t, lab.AgentPort, "berth_reachable_nodes 2")
	}
	var probes []*lab.Probe
	for _, addr := range addrs {
		probe := s.remote.ProbeConnects(t, addr, 80)
		probe.WaitRecovered(t)
		probe.StopNow() // Connects that failed while the last node returned are not part of this trial.
	}
	for _, addr := range addrs {
		probes = append(probes, s.remote.ProbeConnects(t, addr, 80))
	}
	time.Sleep(rand.N(300 * time.Millisecond)) // Cut at any moment between two probes.

	s.APIServer.Freeze(t)
	dead.PowerOff(t)
	for _, probe := range probes {
		probe.WaitRecovered(t)
	}
	for _, probe := range probes {
		seconds = append(seconds, probe.Stop(t).FailingFor.Seconds())
	}
	s.APIServer.Thaw()
	dead.PowerOn(t)
	return seconds
}
