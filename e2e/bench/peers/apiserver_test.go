//go:build e2e

package peers

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"berth.dev/berth/e2e/lab"
)

// TestAPIServerStops measures how soon the control plane's address moves when its holder's API server is killed.
func TestAPIServerStops(t *testing.T) {
	startHolders(t, lab.Options{})
	addPodNode(t)
	servers := map[*lab.Node]*lab.Process{}
	for _, n := range holders[:2] {
		servers[n] = n.StartAPIServer(t)
	}
	addr := netip.MustParseAddr("198.18.255.1")
	starters := map[string]func(*testing.T, *lab.Node) *lab.Process{
		berth: func(t *testing.T, n *lab.Node) *lab.Process {
			t.Cleanup(func() { n.Run(t, lab.Berth, "vip", "--clean", "--state-dir", n.StateDir) })
			return n.Start(t, "vip", lab.Berth, "vip", "--address", addr.String(), "--state-dir", n.StateDir)
		},
		kubeVIP: func(t *testing.T, n *lab.Node) *lab.Process {
			t.Cleanup(func() { n.Run(t, "ip", "address", "flush", "dev", "eth0", "to", addr.String()) })
			return startKubeVIPOn(t, n, "--controlplane", "--address", addr.String(), "--k8sConfigPath",
				localKubeconfig(t, n))
		},
	}
	for name, start := range starters {
		t.Run(name, func(t *testing.T) {
			if tools[name].missing() != "" {
				return
			}
			cluster.LogOnFailure(t)
			daemons := map[*lab.Node]*lab.Process{}
			for n := range servers {
				daemons[n] = start(t, n)
			}
			count := max(1, *trials/2)
			if name == kubeVIP {
				count = min(count, 2)
			}
			for range count {
				holder := stopAPIServer(t, name, addr, servers)
				if name == kubeVIP {
					daemons[holder].Restart(t) // It exits when it loses its Lease, and relies on the kubelet.
				}
			}
		})
	}
}

// stopAPIServer runs one trial, starts the API server again, and returns the node that held the address.
func stopAPIServer(t *testing.T, name string, addr netip.Addr, servers map[*lab.Node]*lab.Process) *lab.Node {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Timeout)
	defer cancel()
	holder := cluster.WaitHolder(t, addr)
	if _, err := firstConnect(ctx, addr, 6443); err != nil {
		t.Fatal(err)
	}
	sleepWithJitter(2500 * time.Millisecond) // berth's backup node must have been healthy for two seconds.
	stopped := time.Now()
	servers[holder].Kill(t)
	back, err := firstConnect(ctx, addr, 6443)
	if err != nil {
		t.Fatal(err)
	}
	results.add(apiStops, name, back.Sub(stopped).Seconds())
	servers[holder].Start(t)
	holder.WaitAPIServer(t, servers[holder])
	return holder
}

// localKubeconfig writes a kubeconfig that points at the node's own API server, as that of kube-vip's static pod
// does.
func localKubeconfig(t *testing.T, n *lab.Node) string {
	path := cluster.AuditedKubeconfig(t, "kube-vip-local-"+n.Name)
	name := cluster.Client.Run(t, "kubectl", "--kubeconfig", path, "config", "view",
		"--output=jsonpath={.clusters[0].name}")
	cluster.Client.Run(t, "kubectl", "--kubeconfig", path, "config", "set-cluster", name,
		"--server=https://127.0.0.1:6443", "--tls-server-name=kubernetes.default.svc")
	return path
}
