//go:build e2e

package services

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/lab/web"
	"berth.dev/berth/internal/core/model"
)

// The ports of the Services in TestNewConnectionsAvoidADeadNode.
const (
	forwardedPort  = 80
	restrictedPort = 81
	affinityPort   = 82
	udpPort        = 53
)

func selectWeb(s *corev1.Service) { s.Spec.Selector = map[string]string{"app": "web"} }

// deployOnThreeNodes creates Services that share a pod on each node, and waits until n1 and n2 monitor the others.
// All are on node addresses but one, whose layer-2 address it returns.
func deployOnThreeNodes(t *testing.T, n3 *lab.Node) (pooled netip.Addr) {
	restrict := func(s *corev1.Service) {
		s.Spec.LoadBalancerSourceRanges = []string{cluster.Client.IPv4.String() + "/32", "2001:db8::/64"}
	}
	keepPod := func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP }
	onNodes := combine(lab.DualStack, selectWeb, annotate(model.AnnotationMethod, "node"))
	services := []*lab.Service{
		cluster.Deploy(t, "web", combine(onNodes, withPorts(lab.TCP(forwardedPort), lab.UDP(udpPort))), n1, n2, n3),
		cluster.Deploy(t, "limited", combine(onNodes, withoutNodePorts, restrict, withPorts(lab.TCP(restrictedPort)))),
		cluster.Deploy(t, "affinity", combine(onNodes, keepPod, withPorts(lab.TCP(affinityPort)))),
	}
	for _, service := range services {
		service.WaitAddresses(t, 6)
	}
	unsteered := v1alpha1.Placement{Steering: v1alpha1.SteeringOff}
	addPool(t, "unsteered", v1alpha1.PoolSpec{Addresses: []string{"198.18.78.0/28"}, Placement: unsteered})
	pooled = cluster.Deploy(t, "pooled", selectWeb).WaitAddresses(t, 1)[0]
	for _, n := range []*lab.Node{n1, n2} {
		n.WaitProxyRule(t, pooled)
	}
	cluster.Client.WaitAnswer(t, pooled, 80)
	for _, n := range []*lab.Node{n1, n2} {
		n.WaitMetric(t, lab.AgentPort, "berth_reachable_nodes 2")
	}
	for _, addr := range survivorAddresses() {
		waitNodesAnswer(t, cluster.Client.Fetch, addr, forwardedPort, "n1", "n2", "n3")
		waitNodesAnswer(t, cluster.Client.Fetch, addr, restrictedPort, "n1", "n2", "n3")
		cluster.Client.WaitAnswer(t, addr, affinityPort)
	}
	return pooled
}

func survivorAddresses() []netip.Addr { return []netip.Addr{n1.IPv4, n1.IPv6, n2.IPv4, n2.IPv6} }

type fetchFunc func(netip.Addr, uint16) (lab.Answer, error)

// checkNodesAnswer makes many requests. All must be answered, by pods on exactly these nodes.
func checkNodesAnswer(fetch fetchFunc, addr netip.Addr, port uint16, want ...string) error {
	var nodes []string
	for range 60 {
		answer, err := fetch(addr, port)
		if err != nil {
			return err
		}
		nodes = append(nodes, answer.Node)
	}
	slices.Sort(nodes)
	if got := slices.Compact(nodes); !slices.Equal(got, want) {
		return fmt.Errorf("pods on %v answer on %s port %d", got, addr, port)
	}
	return nil
}

func waitNodesAnswer(t *testing.T, fetch fetchFunc, addr netip.Addr, port uint16, want ...string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint("pods on ", want), func() error {
		return checkNodesAnswer(fetch, addr, port, want...)
	})
}

// affinityClient is one client address, and the Service address that it uses.
type affinityClient struct{ from, to netip.Addr }

func (c affinityClient) fetch(host *lab.Host) (lab.Answer, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: c.from.AsSlice()}}
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = host.Do(func() error {
			conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	client := http.Client{Timeout: lab.Timeout / 3, Transport: transport}
	response, err := client.Get("http://" + netip.AddrPortFrom(c.to, affinityPort).String())
	if err != nil {
		return lab.Answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return lab.Answer{}, err
	}
	return web.Parse(string(body))
}

// addAffinityClients gives a host many addresses, so that some are sure to get the pod on each node.
func addAffinityClients(t *testing.T, host *lab.Host) (clients []affinityClient) {
	var commands []string
	for i := 1; i <= 20; i++ {
		ipv4, ipv6 := ip(fmt.Sprintf("198.18.77.%d", i)), ip(fmt.Sprintf("2001:db8::77:%d", i))
		commands = append(commands,
			fmt.Sprintf("address add %s/16 dev eth0", ipv4), fmt.Sprintf("address add %s/64 dev eth0 nodad", ipv6))
		for _, n := range []*lab.Node{n1, n2} {
			clients = append(clients, affinityClient{ipv4, n.IPv4}, affinityClient{ipv6, n.IPv6})
		}
	}
	host.IP(t, commands...)
	return clients
}

// askEachClient returns the node whose pod answers each client.
func askEachClient(t *testing.T, host *lab.Host, clients []affinityClient) []string {
	t.Helper()
	nodes, errs := make([]string, len(clients)), make([]error, len(clients))
	var running sync.WaitGroup
	for i, c := range clients {
		running.Go(func() {
			var answer lab.Answer
			answer, errs[i] = c.fetch(host)
			nodes[i] = answer.Node
		})
	}
	running.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return nodes
}

// n1 runs kube-proxy in iptables mode and n2 in nftables mode, and n2 is behind NAT. n3 dies.
func TestNewConnectionsAvoidADeadNode(t *testing.T) {
	n3 := cluster.AddNode(t, lab.NodeOptions{})
	n3.StartAgent(t)
	annotateNode(t, n2, model.AnnotationExternalAddress, "192.0.2.12")
	// As with a policy of DROP, only what kube-proxy has marked is forwarded.
	forwardRule := []string{"FORWARD", "-s", cluster.Client.IPv4.String(), "-j", "DROP"}
	n1.Run(t, append([]string{"iptables", "-A"}, forwardRule...)...)
	t.Cleanup(func() { n1.Run(t, append([]string{"iptables", "-D"}, forwardRule...)...) })
	pooled := deployOnThreeNodes(t, n3)

	other := cluster.AddHost(t, "other", lab.LAN)
	clients := addAffinityClients(t, other)
	nodesBefore := askEachClient(t, other, clients)
	connections := cluster.Client.OpenConnections(t, n1.IPv4, forwardedPort, 30)
	var flows []net.Conn
	for range 10 {
		for _, addr := range survivorAddresses() {
			flows = append(flows, openFlow(t, addr))
		}
	}

	cluster.APIServer.Freeze(t)
	n3.PowerOff(t)
	handshakes := startHandshakes(t)
	for _, n := range []*lab.Node{n1, n2} {
		n.WaitMetric(t, lab.AgentPort, `berth_node_unreachable{other_node="n3"} 1`)
	}

	t.Run("every new connection is answered", func(t *testing.T) {
		for _, addr := range survivorAddresses() {
			err := errors.Join(
				checkNodesAnswer(cluster.Client.Fetch, addr, forwardedPort, "n1", "n2"),
				checkNodesAnswer(cluster.Client.Fetch, addr, restrictedPort, "n1", "n2"),
				checkNodesAnswer(cluster.Client.FetchUDP, addr, udpPort, "n1", "n2"))
			if err != nil {
				t.Error(err)
			}
		}
		cluster.Client.WaitAnswer(t, pooled, 80) // n3 may have held the address.
		if err := checkNodesAnswer(cluster.Client.Fetch, pooled, 80, "n1", "n2"); err != nil {
			t.Error(err)
		}
		if err := checkNodesAnswer(n1.Fetch, n1.IPv4, forwardedPort, "n1", "n2"); err != nil {
			t.Errorf("from the node itself: %v", err)
		}
	})
	t.Run("handshakes and UDP flows leave the dead pod, and other connections stay", func(t *testing.T) {
		if err := handshakes(); err != nil {
			t.Error(err)
		}
		for _, flow := range flows {
			waitFlowAnswers(t, flow)
		}
		connections.RequireKept(t, lab.OnNodes(n3))
	})
	t.Run("source ranges hold", func(t *testing.T) {
		var running sync.WaitGroup
		for _, n := range []*lab.Node{n1, n2} {
			running.Go(func() {
				if answer, err := other.Fetch(n.IPv4, restrictedPort); err == nil {
					t.Errorf("%s let a forbidden client reach %s", n.Name, answer)
				}
			})
		}
		running.Wait()
	})
	t.Run("only the dead pod's clients change pods", func(t *testing.T) {
		nodesAfter := askEachClient(t, other, clients)
		for i, before := range nodesBefore {
			if before != "n3" && nodesAfter[i] != before {
				t.Errorf("%v moved from %s to %s", clients[i], before, nodesAfter[i])
			}
		}
		if again := askEachClient(t, other, clients); !slices.Equal(again, nodesAfter) {
			t.Errorf("the clients had the pods on %v, and then on %v", nodesAfter, again)
		}
	})
	t.Run("the rules are renewed and restored, and outlast a restart", func(t *testing.T) {
		waitOverridesRenewed(t, n1)
		n1.Run(t, "nft", "delete", "table", "inet", "berth-avoid")
		lab.Eventually(t, "the table to return", func() error { return checkOverrides(t, n1, true) })
		probe := cluster.Client.ProbeConnects(t, n1.IPv4, forwardedPort)
		n1.Agent.Restart(t)
		n1.WaitMetric(t, lab.AgentPort, `berth_node_unreachable{other_node="n3"} 1`)
		probe.WaitRecovered(t)
		requireHitless(t, probe)
	})

	cluster.APIServer.Thaw()
	waitReport(t, n2, "n3 as unreachable", func(report v1alpha1.Report) bool {
		return slices.Equal(report.UnreachableNodes, []string{"n3"})
	})
	n3.PowerOn(t)
	for _, n := range []*lab.Node{n1, n2} {
		lab.Eventually(t, "the table to go", func() error { return checkOverrides(t, n, false) })
		waitNodesAnswer(t, cluster.Client.Fetch, n.IPv4, forwardedPort, "n1", "n2", "n3")
	}
}

// startHandshakes begins many connects, some of which kube-proxy sends to the dead pod. wait returns their errors.
func startHandshakes(t *testing.T) (wait func() error) {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Timeout/3)
	t.Cleanup(cancel)
	errs := make([]error, 40)
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() {
			to := netip.AddrPortFrom(survivorAddresses()[i%4], forwardedPort)
			conn, err := cluster.Client.Dial(ctx, "tcp", to.String())
			if err == nil {
				err = conn.Close()
			}
			errs[i] = err
		})
	}
	return func() error {
		running.Wait()
		return errors.Join(errs...)
	}
}

// openFlow returns a UDP socket that a pod has answered.
func openFlow(t *testing.T, addr netip.Addr) net.Conn {
	flow, err := cluster.Client.Dial(t.Context(), "udp", netip.AddrPortFrom(addr, udpPort).String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = flow.Close() })
	waitFlowAnswers(t, flow)
	return flow
}

func waitFlowAnswers(t *testing.T, flow net.Conn) {
	t.Helper()
	lab.Within(t, lab.Timeout/3, "an answer from "+flow.RemoteAddr().String(), func() error {
		_, _ = flow.Write([]byte("?")) // This fails if an earlier datagram was refused.
		_ = flow.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		_, err := flow.Read(make([]byte, 512))
		return err
	})
}

// checkOverrides lists all of the node's rules, which also shows that nft can print berth's.
func checkOverrides(t *testing.T, n *lab.Node, want bool) error {
	if got := strings.Contains(n.Run(t, "nft", "list", "ruleset"), "table inet berth-avoid"); got != want {
		return fmt.Errorf("%s has the table: %t", n.Name, got)
	}
	return nil
}

// waitOverridesRenewed waits until the time that is left to the node's overrides goes up.
func waitOverridesRenewed(t *testing.T, n *lab.Node) {
	expires := regexp.MustCompile(`expires (\w+)`)
	last := time.Hour
	lab.Eventually(t, "a renewal", func() error {
		output := n.Run(t, "nft", "list", "set", "inet", "berth-avoid", "active")
		match := expires.FindStringSubmatch(output)
		if match == nil {
			t.Fatalf("nothing expires in:\n%s", output)
		}
		left, err := time.ParseDuration(match[1])
		if err == nil && left <= last {
			last = left
			return fmt.Errorf("%s are left", left)
		}
		return err
	})
}
