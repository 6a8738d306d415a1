//go:build e2e

package steering

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/lab/web"
	"berth.dev/berth/internal/core/model"
)

func TestEveryPodGetsItsShare(t *testing.T) {
	n1 := cluster.Nodes[0]
	n2 := cluster.Nodes[1]
	n3 := cluster.Nodes[2]
	s := deploy(t, nil, n1, n2, n2, n3, n3, n3)

	// Chance alone puts a count outside these limits less than once in a million runs.
	const perPod, tolerance = 200, 80
	fetches := []fetchFunc{cluster.Client.Fetch, cluster.Client.FetchUDP}
	for i, addr := range s.addrs {
		port := []uint16{80, 53}[i%2]
		counts, err := countAnswers(fetches[i%2], addr, port, perPod*len(s.pods))
		if err != nil {
			t.Fatal(err)
		}
		for _, pod := range s.pods {
			if got := counts[pod.Name]; got < perPod-tolerance || got > perPod+tolerance {
				t.Errorf("%s port %d: the pods got %v, want about %d each", addr, port, counts, perPod)
			}
		}
	}
	waitEndpointsMetric(t, n3, s, 3)
}

func TestPodsReplyDirectlyAndSeeTheUsualClient(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes...)
	for _, addr := range s.addrs {
		holder := cluster.WaitHolder(t, addr)
		connections := cluster.Client.OpenConnections(t, addr, 80, 30)
		for _, connection := range connections.All() {
			isClients := connection.Client == cluster.Client.IPv4 || connection.Client == cluster.Client.IPv6
			if isClients != s.isLocal(addr) {
				t.Fatalf("%s: the pod saw the client %s", addr, connection.Client)
			}
		}
		heal := cluster.Drop(t, lab.From(holder.Host)+lab.To(cluster.Client)+"meta l4proto tcp")
		connections.RequireKept(t, lab.OnNodes(holder))
		heal()
	}

	// An operator, a firewall manager or kube-proxy may list all rules, which some expressions make nft abort.
	for _, flags := range [][]string{{"-n"}, {"--json"}} {
		listing := cluster.Nodes[0].Run(t, append(append([]string{"nft"}, flags...), "list", "ruleset")...)
		if !strings.Contains(listing, "berth-steer-eth0") || strings.Contains(listing, "netlink: Error") {
			t.Fatalf("nft %v lists:\n%s", flags, listing)
		}
	}
}

func TestFragmentsAndPathMTUDiscovery(t *testing.T) {
	s := deploy(t, nil, cluster.Nodes...)
	for _, addr := range s.addrs {
		for range 12 {
			if err := cluster.Client.EchoUDP(addr, 53, 9000); err != nil {
				t.Fatalf("a fragmented datagram to %s: %v", addr, err)
			}
		}
	}

	// Only the router knows of the narrow link, so a download stalls unless its ICMP errors reach the pod.
	remote := cluster.AddHost(t, "remote", lab.Outside)
	link := cluster.Router.NICs[2].Name
	cluster.Router.Run(t, "ip", "link", "set", link, "mtu", "1300")
	t.Cleanup(func() { cluster.Router.Run(t, "ip", "link", "set", link, "mtu", "1500") })
	for _, addr := range s.addrs {
		remote.WaitAnswer(t, addr, 80)
		for reached := map[string]bool{}; len(reached) < len(s.pods); {
			for _, pod := range s.pods {
				flushPathMTUs(t, pod)
			}
			download := remote.StartDownload(t, addr, 80, 100_000)
			if err := download.Wait(); err != nil {
				t.Fatalf("a download from %s through %s: %v", download.Pod, addr, err)
			}
			reached[download.Pod] = true
		}
	}
}

func TestSessionAffinity(t *testing.T) {
	n1 := cluster.Nodes[0]
	n2 := cluster.Nodes[1]
	n3 := cluster.Nodes[2]
	s := deployWithoutWaiting(t, func(service *corev1.Service) {
		service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	}, n1, n1, n2)
	waitAllUp(t)
	clients := addClients(t, 24)

	// podsOf returns the pod of each client, for each address.
	podsOf := func(clients []client) map[string]string {
		t.Helper()
		pods := map[string]string{}
		for _, c := range clients {
			for _, addr := range s.addrs {
				counts, err := countAnswers(c.fetch, addr, 80, 3)
				if err != nil || len(counts) != 1 {
					t.Fatalf("%s got answers at %s from %v: %v", c.ipv4, addr, counts, err)
				}
				for pod := range counts {
					pods[fmt.Sprint(c.ipv4, " at ", addr)] = pod
				}
			}
		}
		return pods
	}
	waitEndpointsMetric(t, n1, s, 2)
	waitEndpointsMetric(t, n2, s, 1)
	for _, addr := range s.addrs {
		cluster.Client.WaitAnswer(t, addr, 80)
	}
	before := podsOf(clients)
	if got := distinctValues(before); len(got) != 3 {
		t.Fatalf("the clients got only the pods %v", got)
	}

	gone := s.pods[0]
	s.addPod(t, n3)
	s.addPod(t, n3)
	s.addPod(t, n2)
	s.terminate(t, gone)
	waitEndpointsMetric(t, n1, s, 1)
	waitEndpointsMetric(t, n2, s, 2)
	waitEndpointsMetric(t, n3, s, 2)
	moveAddresses(t)
	for _, n := range cluster.Nodes {
		n.Agent.Restart(t)
		n.WaitAgent(t)
	}
	waitEndpointsMetric(t, n1, s, 1)

	for key, pod := range podsOf(clients) {
		if pod == gone.Name || (pod != before[key] && before[key] != gone.Name) {
			t.Errorf("%s went from %s to %s, and %s is Terminating", key, before[key], pod, gone.Name)
		}
	}
}

func TestSourceRanges(t *testing.T) {
	s := deploy(t, func(service *corev1.Service) {
		service.Spec.LoadBalancerSourceRanges = []string{
			cluster.Client.IPv4.String() + "/32", cluster.Client.IPv6.String() + "/128",
		}
	}, cluster.Nodes...)

	results := make(chan error)
	const attempts = 6
	for _, addr := range s.addrs {
		for range attempts {
			go func() {
				_, err := cluster.Router.FetchUDP(addr, 53)
				results <- err
			}()
		}
	}
	for range attempts * len(s.addrs) {
		if err := <-results; err == nil {
			t.Error("a client outside the source ranges got an answer")
		}
	}
}

func TestServicesWithDifferentPodsShareAnAddress(t *testing.T) {
	addPool(t)
	var addr netip.Addr
	var services []*lab.Service
	for i, n := range cluster.Nodes {
		services = append(services, cluster.Deploy(t, fmt.Sprint("part", i), func(service *corev1.Service) {
			lab.Local(service)
			service.Annotations[model.AnnotationShare] = "key"
			service.Spec.Ports = []corev1.ServicePort{lab.TCP(int32(80 + i))}
		}, n))
		got := services[i].WaitAddresses(t, 1)[0]
		if addr.IsValid() && got != addr {
			t.Fatalf("the Services got %s and %s", addr, got)
		}
		addr = got
	}
	for i, service := range services {
		waitReaches(t, addr, uint16(80+i), service.Pods...)
		service.WaitCondition(t, metav1.ConditionTrue, "")
	}
}

// A Service without a selector has a host-network pod on each of two nodes, and a server that is on no node.
func TestEndpointsOnTheHostAndOutsideTheCluster(t *testing.T) {
	addPool(t)
	n1 := cluster.Nodes[0]
	n3 := cluster.Nodes[2]
	outside := cluster.AddHost(t, "database", lab.Second)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: "manual",
			Labels: map[string]string{discoveryv1.LabelServiceName: "manual"},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new(lab.TCP(80).Name), Port: new(int32(web.Port))}},
		Endpoints: []discoveryv1.Endpoint{
			{Addresses: []string{n1.IPv4.String()}, NodeName: &n1.Name},
			{Addresses: []string{n3.IPv4.String()}, NodeName: &n3.Name},
			{Addresses: []string{outside.IPv4.String()}},
		},
	}
	for _, h := range []*lab.Host{n1.Host, n3.Host, outside} {
		h.Listen(t, web.Port)
	}
	cluster.Create(t, slice)
	addr := cluster.Deploy(t, "manual", func(s *corev1.Service) { s.Spec.Selector = nil }).WaitAddresses(t, 1)[0]
	for _, n := range []*lab.Node{n1, n3} {
		n.WaitMetric(t, lab.AgentPort, fmt.Sprintf(
			`berth_steering_endpoints{address="%s",namespace="default",service="manual"} 1`, addr))
	}
	for _, n := range cluster.Nodes {
		n.WaitProxyRule(t, addr)
	}
	cluster.Client.WaitAnswer(t, addr, 80)

	connections := cluster.Client.OpenConnections(t, addr, 80, 150)
	if got := lab.CountByNode(connections.All()); len(got) != 3 {
		t.Fatalf("the connections went to %v", got)
	}
	// Those that kube-proxy has translated stay on the old holder, where the new one finds them.
	moveAddresses(t)
	connections.RequireKept(t)
}

// Under externalTrafficPolicy: Cluster, a NetworkPolicy that admits only the nodes works as long as the holder has no
// pod, since it then sees masqueraded connections. It is applied in the forward hook, as by Calico and kube-router.
func TestNetworkPolicyThatAdmitsOnlyNodes(t *testing.T) {
	holder := cluster.Nodes[0]
	s := deploy(t, nil, othersThan(holder)...)
	s.addrs = s.addrs[:2]
	cluster.Service(metav1.NamespaceDefault, "local").Delete(t)
	for _, n := range othersThan(holder) {
		excludeUntilEmpty(t, n)
		setRules(t, n.Host, "inet network_policy", fmt.Sprintf(`chain forward {
			type filter hook forward priority 0
			ct state new ip saddr %s drop
			ct state new ip6 saddr %s drop
		}`, cluster.Router.IPv4, cluster.Router.IPv6))
	}
	for _, addr := range s.addrs {
		lab.Eventually(t, "the policy to admit every connection to "+addr.String(), func() error {
			_, err := countAnswers(cluster.Router.Fetch, addr, 80, 30)
			return err
		})
	}
}
