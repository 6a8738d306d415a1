// Package lab runs real Kubernetes in private namespaces, for tests, benchmarks and the demo.
//
// A test package shares one cluster, and the test process is a client on the cluster's network:
//
//	//go:build e2e
//
//	var cluster *lab.Cluster
//
//	func TestMain(m *testing.M) {
//		lab.Main(m, lab.Light, func(t lab.T) {
//			cluster = lab.Start(t, lab.Options{Nodes: 3})
//			cluster.StartBerth(t)
//		})
//	}
//
//	func TestFailover(t *testing.T) {
//		cluster.AddPool(t, "lan", "198.18.1.0/28")
//		web := cluster.Deploy(t, "web", nil, cluster.Nodes[2])
//		addr := web.WaitAddresses(t, 1)[0]
//		cluster.Client.WaitAnswer(t, addr, 80)
//
//		probe := cluster.Client.Probe(t, addr, 80)
//		cluster.WaitHolder(t, addr).PowerOff(t)
//		t.Log(probe.Stop(t))
//	}
//
// Run it with
//
//	make e2e PKG=./e2e/NAME RUN=TestFailover TIMEOUT=2m
//
// One lab runs at a time on a machine, and that limit starts once it is this lab's turn. So does the one
// of `go test -tags e2e -timeout`, but the go command kills a test that has waited a minute beyond it.
//
// Whatever a call makes or breaks is undone when its t ends: objects are deleted, processes
// killed, faults healed, and what was stopped or powered off runs again. Logs stay in bin/logs.
//
// StartFull gives nodes a real kubelet and containerd, and StartMachines gives blank machines for kubeadm.
// StartGuest puts the nodes on Debian's kernel, in an emulated guest. All three need root, and the matching
// Tier in Main.
//
// The networks, none of which has an uplink:
//
//	LAN       198.18.0.0/16    2001:db8::/64      router .0.1, API server .0.2, client .0.100,
//	                                              node nI .0.(10+I), other hosts from .0.101;
//	                                              free for pools: 198.18.1.0 and 2001:db8::1:0 upwards
//	Second    198.51.100.0/24  2001:db8:1::/64    for extra NICs; a host keeps its last number
//	Outside   203.0.113.0/24   2001:db8:2::/64    for remote clients
//	(routed)  192.0.2.0/24     2001:db8:3::/64    on no link: for NAT and routed pools
//	pods      198.19.I.0/24    2001:db8:42:I::/64
//	Services  198.19.128.0/17  2001:db8:43::/112
package lab
