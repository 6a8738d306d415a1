//go:build e2e

// Package steering tests that connections to layer-2 addresses reach every pod, and outlive everything but their own
// pod. All tests share one cluster, in which kube-proxy runs in iptables mode on two nodes and in nftables mode on one.
package steering

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

var cluster *lab.Cluster

func TestMain(m *testing.M) {
	lab.Main(m, lab.Light, func(t lab.T) {
		options := lab.NodeOptions{ProxyFlags: []string{"--iptables-min-sync-period=100ms"}}
		cluster = lab.Start(t, lab.Options{Nodes: 2, Node: options})
		options.ProxyMode = "nftables"
		cluster.AddNode(t, options)
		cluster.StartBerth(t)
	})
}

// site is two dual-stack Services with the same pods, one for each externalTrafficPolicy.
// Each has TCP port 80 and UDP port 53.
type site struct {
	pool *v1alpha1.Pool
	pods []*lab.Pod
	// addrs has the IPv4 and the IPv6 address of the Service "cluster", and then those of the Service "local".
	addrs []netip.Addr
}

var serviceNames = []string{"cluster", "local"}

var poolCount int

// addPool adds a Pool with addresses that no earlier test has used.
func addPool(t *testing.T) *v1alpha1.Pool {
	poolCount++
	return cluster.AddPool(t, "lan",
		fmt.Sprintf("198.18.%[1]d.1-198.18.%[1]d.99", poolCount), fmt.Sprintf("2001:db8::%d:0/120", poolCount))
}

// deploy starts a pod on each of the nodes, and waits until all are steered to. edit may be nil.
func deploy(t *testing.T, edit func(*corev1.Service), nodes ...*lab.Node) *site {
	t.Helper()
	s := deployWithoutWaiting(t, edit, nodes...)
	s.waitSteered(t)
	return s
}

func deployWithoutWaiting(t *testing.T, edit func(*corev1.Service), nodes ...*lab.Node) *site {
	t.Helper()
	s := &site{pool: addPool(t)}
	for _, n := range nodes {
		s.addPod(t, n)
	}
	var services []*lab.Service
	for _, name := range serviceNames {
		services = append(services, cluster.Deploy(t, name, func(service *corev1.Service) {
			lab.DualStack(service)
			service.Spec.Selector["app"] = "web"
			service.Spec.Ports = append(service.Spec.Ports, lab.UDP(53))
			if name == "local" {
				lab.Local(service)
			}
			if edit != nil {
				edit(service)
			}
		}))
	}
	for _, service := range services {
		s.addrs = append(s.addrs, service.WaitAddresses(t, 2)...)
	}
	return s
}

func (s *site) addPod(t *testing.T, n *lab.Node) *lab.Pod {
	pod := n.AddPod(t, metav1.NamespaceDefault, "web")
	s.pods = append(s.pods, pod)
	return pod
}

// terminate starts a pod's deletion. Its server goes on answering.
func (s *site) terminate(t *testing.T, pod *lab.Pod) {
	pod.Terminate(t)
	s.pods = slices.DeleteFunc(slices.Clone(s.pods), func(other *lab.Pod) bool { return other == pod })
}

func (s *site) isLocal(addr netip.Addr) bool { return slices.Index(s.addrs, addr) >= 2 }

// waitSteered waits until every node steers to every other, and new connections reach exactly the site's pods.
func (s *site) waitSteered(t *testing.T) {
	t.Helper()
	waitAllUp(t)
	s.waitReaches(t, s.pods...)
}

func waitAllUp(t *testing.T) {
	t.Helper()
	for _, n := range cluster.Nodes {
		waitSteering(t, n, "all other nodes up", func(r v1alpha1.SteeringReport) bool {
			return len(r.Peers) == len(cluster.Nodes)-1 && len(r.Down)+len(r.Declined) == 0
		})
	}
}

// waitEndpointsMetric waits until a node has that many pods for each of the site's addresses.
func waitEndpointsMetric(t *testing.T, n *lab.Node, s *site, pods int) {
	t.Helper()
	for i, addr := range s.addrs {
		n.WaitMetric(t, lab.AgentPort, fmt.Sprintf(
			`berth_steering_endpoints{address="%s",namespace="default",service="%s"} %d`,
			addr, serviceNames[i/2], pods))
	}
}

// waitReaches waits until new connections to each address reach all of the pods, and no other.
func (s *site) waitReaches(t *testing.T, pods ...*lab.Pod) {
	t.Helper()
	for _, addr := range s.addrs {
		waitReaches(t, addr, 80, pods...)
	}
}

func waitReaches(t *testing.T, addr netip.Addr, port uint16, pods ...*lab.Pod) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s to reach exactly %d pods", addr, len(pods)), func() error {
		counts, err := countAnswers(cluster.Client.Fetch, addr, port, 15*len(pods))
		for _, pod := range pods {
			if err == nil && (counts[pod.Name] == 0 || len(counts) != len(pods)) {
				err = fmt.Errorf("the answers came from %v", counts)
			}
		}
		return err
	})
}

type fetchFunc func(netip.Addr, uint16) (lab.Answer, error)

// countAnswers makes requests, and counts their answers by pod. It stops at the first that fails.
func countAnswers(fetch fetchFunc, addr netip.Addr, port uint16, requests int) (map[string]int, error) {
	counts := map[string]int{}
	for range requests {
		answer, err := fetch(addr, port)
		if err != nil {
			return counts, err
		}
		counts[answer.Pod]++
	}
	return counts, nil
}

// waitSteering waits until a node's report passes check in both families.
func waitSteering(t *testing.T, n *lab.Node, what string, check func(v1alpha1.SteeringReport) bool) {
	t.Helper()
	report := &v1alpha1.NodeReport{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
	cluster.WaitFor(t, report, func() error {
		got := report.Report.Steering
		if len(got) != 2 || !check(got[0]) || !check(got[1]) {
			return fmt.Errorf("%s does not report %s: %+v", n.Name, what, got)
		}
		return nil
	})
}

// traffic is connections and flows that are kept in use.
type traffic []*lab.Connections

// open opens TCP connections to each address.
func (s *site) open(t *testing.T) (opened traffic) {
	for _, addr := range s.addrs {
		opened = append(opened, cluster.Client.OpenConnections(t, addr, 80, 18))
	}
	return opened
}

// openWithUDP opens UDP flows too.
func (s *site) openWithUDP(t *testing.T) traffic {
	opened := s.open(t)
	for _, addr := range s.addrs {
		opened = append(opened, cluster.Client.OpenFlows(t, addr, 53, 12))
	}
	return opened
}

func (tr traffic) requireKept(t *testing.T, exempt ...lab.Match) {
	t.Helper()
	for _, connections := range tr {
		connections.RequireKept(t, exempt...)
	}
}

// moveAddresses makes every address move to another node, by excluding each node for a moment.
func moveAddresses(t *testing.T) {
	t.Helper()
	for _, n := range cluster.Nodes {
		include := excludeUntilEmpty(t, n)
		include()
	}
}

// excludeUntilEmpty excludes a node from load balancers until t ends, and waits until it holds no address.
func excludeUntilEmpty(t *testing.T, n *lab.Node) (include func()) {
	t.Helper()
	include = n.Label(t, model.LabelExcludeFromLoadBalancers, "")
	lab.Eventually(t, n.Name+" to give up its addresses", func() error {
		if held := n.HeldAddresses(t); len(held) > 0 {
			return fmt.Errorf("it holds %v", held)
		}
		return nil
	})
	return include
}

func othersThan(n *lab.Node) []*lab.Node {
	return slices.DeleteFunc(slices.Clone(cluster.Nodes), func(other *lab.Node) bool { return other == n })
}

func (s *site) podsNotOn(n *lab.Node) []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(s.pods), func(pod *lab.Pod) bool { return pod.Node == n })
}

// setRules gives a host an nftables table until t ends.
func setRules(t *testing.T, h *lab.Host, table, body string) {
	t.Helper()
	if err := h.SetRules(table, body); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Run(t, append([]string{"nft", "delete", "table"}, strings.Fields(table)...)...) })
}
