//go:build e2e

package bgp

import (
	"testing"

	"berth.dev/berth/e2e/bgp/rack"
	"berth.dev/berth/e2e/lab"
)

// n1 runs kube-proxy in iptables mode, and n3 in nftables mode. n2 dies, and comes back.
func TestNewConnectionsAvoidADeadNode(t *testing.T) {
	router := newRouter(withBFD)
	startRouter(t, rack.BIRD, router, rack.IPv4Addresses(cluster.Nodes))
	addPool(t)
	_, addrs := serveWeb(t, nil, n1, n2, n3)
	survivors := []*lab.Node{n1, n3}
	for _, n := range cluster.Nodes {
		n.WaitMetric(t, lab.AgentPort, "berth_reachable_nodes 2")
		n.WaitMetric(t, lab.AgentPort, `berth_bfd_session_up{router="tor"} 1`)
	}

	cluster.APIServer.Freeze(t)
	n2.PowerOff(t)
	for _, n := range survivors {
		n.WaitMetric(t, lab.AgentPort, `berth_node_unreachable{other_node="n2"} 1`)
	}
	for _, addr := range addrs {
		routerTable.Wait(t, addr, survivors...)
		answers := map[string]int{}
		for range 100 {
			answer, err := remote.Fetch(addr, 80)
			if err != nil {
				t.Fatalf("after %v: %v", answers, err)
			}
			answers[answer.Node]++
		}
		if len(answers) != len(survivors) {
			t.Errorf("the pods that answer on %s are on %v", addr, answers)
		}
	}

	cluster.APIServer.Thaw()
	n2.PowerOn(t)
	n2.WaitProxy(t)
	for _, n := range cluster.Nodes {
		n.WaitMetric(t, lab.AgentPort, "berth_reachable_nodes 2")
	}
}
