//go:build e2e

// Package kubeadmtier checks the lab's kubeadm tier itself.
package kubeadmtier

import (
	"net/netip"
	"testing"

	"berth.dev/berth/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Kubeadm, nil) }

func TestKubeadmMakesAClusterThatForwards(t *testing.T) {
	endpoint := netip.MustParseAddr("198.18.1.1")
	cluster := lab.StartMachines(t, 2)
	n1, n2 := cluster.Nodes[0], cluster.Nodes[1]
	cluster.KubeadmUp(t, lab.KubeadmOptions{Endpoint: endpoint, Prepare: func(n *lab.Node) {
		if n == n1 {
			n.SSH(t, "ip address add "+endpoint.String()+" dev eth0")
		}
	}})
	web := cluster.Deploy(t, "web", nil, n1)
	web.Publish(t, n2.IPv4)
	cluster.Client.WaitAnswer(t, n2.IPv4, 80)

	n2.PowerOff(t)
	cluster.Client.WaitNoAnswer(t, n2.IPv4, 80)
	n2.PowerOn(t)
	if got := cluster.Client.WaitAnswer(t, n2.IPv4, 80); got.Node != n1.Name {
		t.Errorf("got the answer %q", got)
	}
}
