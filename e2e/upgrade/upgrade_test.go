//go:build e2e

package upgrade

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/e2e/bgp/rack"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

const (
	// podReplacementTime is how long a daemon is away while its pod is replaced.
	podReplacementTime = 500 * time.Millisecond
	// settleTime covers kube-proxy's delay of a second, and a failover that an upgrade might cause.
	settleTime = 2 * time.Second
	// unbindTimeout is far less than the 70 s after which the old release's bindings expire by themselves.
	unbindTimeout = 10 * time.Second
)

func TestUpgradeUnderTraffic(t *testing.T) {
	c := installOld(t)
	if !strings.Contains(c.n1.Run(t, "ip", "address"), "169.254.77.") {
		t.Fatal("the old release has bound nothing, so there is nothing to upgrade from")
	}
	requirePoolAddressesKept := c.watchAddresses(t, c.onPool, c.routed)

	c.requireHitless(t, "the CRDs and the controller", func() { c.upgradeController(t, c.n1) })
	c.requireHitless(t, "a holder with old backups", func() { c.upgradeNode(t, c.n1, c.n1) })

	t.Log("A new holder fails over to an old node.")
	c.failOver(t, c.n1, c.n2)
	t.Log("An old holder fails over to a new node.")
	c.failOver(t, c.n2, c.n1)
	t.Log("The old node gets the addresses again, so that it has bindings when it is upgraded.")
	c.failOver(t, c.n1, c.n2)

	c.requireHitless(t, "a node that holds nothing, and then a holder with new backups", func() {
		c.upgradeNode(t, c.n3, c.n2)
		c.upgradeNode(t, c.n2, c.n2)
		waitIPModeProxy(t, c.onNodes)
		waitIPModeProxy(t, c.onNodesLocal)
		c.requireHolder(t, c.n2, settleTime)
	})
	c.waitServing(t)
	for _, n := range c.Nodes {
		c.waitNoBindings(t, n)
	}
	requirePoolAddressesKept()
}

// upgradeController replaces the controller. The addresses must stay on the holder.
func (c *testCluster) upgradeController(t *testing.T, holder *lab.Node) {
	c.replaceController(t)
	c.requireHolder(t, holder, settleTime)
}

// replaceController applies the new manifests, and starts the new controller in place of the old.
func (c *testCluster) replaceController(t *testing.T) {
	c.applyManifests(t, newRelease)
	c.Controller.Stop(t)
	c.Controller.Argv[0] = newRelease.binary
	c.Controller.Start(t)
	c.Control.WaitMetric(t, lab.ControllerPort, "berth_controller_leader 1")
}

// upgradeNode replaces the agent, and then berth vip. Each must leave the other's addresses alone.
func (c *testCluster) upgradeNode(t *testing.T, n, holder *lab.Node) {
	for _, daemon := range []*lab.Process{n.Agent, c.vips[n]} {
		daemon.Stop(t)
		c.requireHolder(t, holder, podReplacementTime)
		daemon.Argv[0] = newRelease.binary
		daemon.Start(t)
		n.WaitAgent(t)
		c.requireHolder(t, holder, settleTime)
	}
	c.waitNoBindings(t, n)
	c.waitSession(t, n)
}

// failOver cuts the holder's power, and boots it again on the release that it had.
func (c *testCluster) failOver(t *testing.T, from, to *lab.Node) {
	var probes []*lab.Probe
	for _, target := range c.layer2Targets() {
		probes = append(probes, c.Client.Probe(t, target.Addr(), target.Port()))
	}
	from.PowerOff(t)
	for i, probe := range probes {
		// The client has the old MAC in its neighbor cache, so only the new holder's announcement can be this quick.
		report := probe.StopAfterMove(t)
		t.Logf("%s: outage of %s", c.layer2Targets()[i], report.Outage.Round(time.Millisecond))
		if report.LongestGap > 3*time.Second {
			t.Errorf("%s was slow to move from %s to %s: %s", c.layer2Targets()[i], from.Name, to.Name, report)
		}
	}
	c.waitHolder(t, to)
	// BIRD takes no new session from a node until it has given up the old one.
	c.routes.Wait(t, c.routedAddresses[0], to, c.n3)

	from.PowerOn(t)
	c.startControlPlaneListeners(t, from)
	from.WaitProxy(t)
	from.WaitAgent(t)
	c.waitServing(t)
	c.requireHolder(t, to, time.Second)
}

// requireHitless runs an upgrade while clients use every kind of address.
func (c *testCluster) requireHitless(t *testing.T, what string, upgrade func()) {
	t.Logf("Upgrading %s.", what)
	requireNodeAddressesKept := c.watchAddresses(t, c.onNodes, c.onNodesLocal)
	routeStates := map[netip.Addr]func() []string{}
	probes := map[netip.AddrPort]*lab.Probe{}
	for _, addr := range c.routedAddresses {
		routeStates[addr] = c.routes.Record(t, addr)
	}
	probes[netip.AddrPortFrom(c.routedAddresses[0], webPort)] = c.remote.Probe(t, c.routedAddresses[0], webPort)
	for _, target := range slices.Concat(c.layer2Targets(), c.nodeTargets()) {
		probes[target] = c.Client.Probe(t, target.Addr(), target.Port())
	}

	upgrade()

	for target, probe := range probes {
		if report := probe.Stop(t); !report.Hitless() {
			t.Errorf("upgrading %s disturbed %s: %s", what, target, report)
		}
	}
	for addr, states := range routeStates {
		if got := states(); len(got) != 1 {
			t.Errorf("upgrading %s made the route to %s change: it led to %q", what, addr, got)
		}
	}
	requireNodeAddressesKept()
}

func (c *testCluster) layer2Targets() []netip.AddrPort {
	var targets []netip.AddrPort
	for _, addr := range c.poolAddresses {
		targets = append(targets, netip.AddrPortFrom(addr, webPort))
	}
	for _, addr := range apiAddresses {
		targets = append(targets, netip.AddrPortFrom(addr, hostPort))
	}
	return targets
}

// nodeTargets covers each node, family and traffic policy once. More probes would starve a small machine.
func (c *testCluster) nodeTargets() []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(c.n1.IPv4, webPort),
		netip.AddrPortFrom(c.n2.IPv6, webPort),
		netip.AddrPortFrom(c.n3.IPv4, localPort),
	}
}

// waitServing waits until every Service is published, and answers through every node that should serve it.
func (c *testCluster) waitServing(t *testing.T) {
	t.Helper()
	c.onNodes.WaitAddresses(t, 2*len(c.Nodes))
	c.onNodesLocal.WaitAddresses(t, 2)
	for _, service := range []*lab.Service{c.onPool, c.routed, c.onNodes, c.onNodesLocal} {
		service.WaitCondition(t, metav1.ConditionTrue, string(model.ReasonServing))
	}
	for _, n := range c.Nodes {
		c.waitSession(t, n)
		for _, addr := range slices.Concat(c.poolAddresses, c.routedAddresses) {
			n.WaitProxyRule(t, addr)
		}
	}
	for _, addr := range c.routedAddresses {
		c.routes.Wait(t, addr, c.Nodes...)
		c.remote.WaitAnswer(t, addr, webPort)
	}
	for _, target := range slices.Concat(c.layer2Targets(), c.nodeTargets()) {
		c.Client.WaitAnswer(t, target.Addr(), target.Port())
	}
}

// waitSession waits until the node's BGP and BFD sessions are up, and it advertises both routed addresses.
func (c *testCluster) waitSession(t *testing.T, n *lab.Node) {
	t.Helper()
	n.WaitMetric(t, lab.AgentPort, `berth_bgp_advertised_routes{router="tor"} 2`)
	n.WaitMetric(t, lab.AgentPort, `berth_bfd_session_up{router="tor"} 1`)
}

// checkHolder asks by ARP and NDP, because the clients' caches hide an address that nobody answers for.
func (c *testCluster) checkHolder(t *testing.T, holder *lab.Node) error {
	for _, addr := range slices.Concat(c.poolAddresses, apiAddresses) {
		if got := c.Client.WhoAnswers(t, addr); !slices.Equal(got, []string{holder.Name}) {
			return fmt.Errorf("%v answer for %s", got, addr)
		}
	}
	return nil
}

func (c *testCluster) waitHolder(t *testing.T, holder *lab.Node) {
	t.Helper()
	lab.Within(t, rack.Timeout, holder.Name+" to hold every address", func() error { return c.checkHolder(t, holder) })
}

func (c *testCluster) requireHolder(t *testing.T, holder *lab.Node, period time.Duration) {
	t.Helper()
	lab.Throughout(t, period, holder.Name+" as the only holder", func() error { return c.checkHolder(t, holder) })
}

// waitNoBindings waits until the addresses that the old release bound are gone from the node's interfaces.
func (c *testCluster) waitNoBindings(t *testing.T, n *lab.Node) {
	t.Helper()
	want := slices.Sorted(slices.Values(c.ownAddresses[n]))
	lab.Within(t, unbindTimeout, n.Name+" to have only its own addresses", func() error {
		got := interfaceAddresses(t, n)
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("it has %q, want %q", got, want)
		}
		return nil
	})
}

func waitIPModeProxy(t *testing.T, service *lab.Service) {
	t.Helper()
	service.WaitFor(t, func(object *corev1.Service) error {
		for _, ingress := range object.Status.LoadBalancer.Ingress {
			if mode := ptr.Deref(ingress.IPMode, ""); mode != corev1.LoadBalancerIPModeProxy {
				return fmt.Errorf("%s has ipMode %q", ingress.IP, mode)
			}
		}
		return nil
	})
}

// watchAddresses sees every write to the Services. The function that it returns fails t if one changed an address.
func (c *testCluster) watchAddresses(t *testing.T, services ...*lab.Service) (requireKept func()) {
	watch, err := c.Clientset.CoreV1().Services(metav1.NamespaceDefault).Watch(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	history := map[string][]string{}
	var watching sync.WaitGroup
	watching.Go(func() {
		for event := range watch.ResultChan() {
			if object, ok := event.Object.(*corev1.Service); ok {
				addresses := lab.Addresses(object)
				slices.SortFunc(addresses, netip.Addr.Compare)
				versions := append(history[object.Name], fmt.Sprint(addresses))
				history[object.Name] = slices.Compact(versions)
			}
		}
	})
	return func() {
		t.Helper()
		watch.Stop()
		watching.Wait()
		for _, service := range services {
			if got := history[service.Name]; len(got) != 1 {
				t.Errorf("the addresses of the Service %s changed: it had %v", service.Name, got)
			}
		}
	}
}
