//go:build e2e

// Package guest tests berth on Debian's kernel, with kube-proxy in IPVS mode. The long cases are in e2e/soak/guest.
package guest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Guest, nil) }

func TestPoolUnderIPVS(t *testing.T) {
	c := lab.StartGuest(t, lab.Options{Nodes: 2, Node: lab.NodeOptions{
		ProxyMode:  "ipvs",
		ProxyFlags: []string{"--ipvs-sync-period=1h"}, // periodic syncs would keep the emulated CPU busy
	}})
	before := map[*lab.Node]string{}
	for _, n := range c.Nodes {
		before[n] = uplinkAddresses(t, n)
	}
	c.StartBerth(t)
	c.AddPool(t, "lan", "198.18.1.0/28", "2001:db8::1:0/124")
	web := c.Deploy(t, "web", lab.DualStack, c.Nodes...)
	addresses := web.WaitAddresses(t, 2)
	// IPVS binds the addresses on every node, so without berth's filter they would all answer for them.
	for _, n := range c.Nodes {
		for _, addr := range addresses {
			waitBoundByProxy(t, n, addr)
		}
	}

	check := func(t *testing.T) {
		web.WaitCondition(t, metav1.ConditionTrue, "Serving")
		for _, addr := range addresses {
			requireServed(t, c, addr)
		}
		for _, n := range c.Nodes {
			waitNoDeliveryFaults(t, c, n)
			if after := uplinkAddresses(t, n); after != before[n] {
				t.Errorf("the uplink of %s had\n%sand now has\n%s", n.Name, before[n], after)
			}
		}

		for _, addr := range addresses {
			failOver(t, c, web, addr)
		}
	}
	t.Run("strict ARP off", check)
	t.Run("strict ARP on", func(t *testing.T) {
		// This is all that kube-proxy's strictARP does.
		for _, n := range c.Nodes {
			n.Sysctl(t, "ipv4/conf/all/arp_ignore", "1")
			n.Sysctl(t, "ipv4/conf/all/arp_announce", "2")
		}
		check(t)
	})
	t.Run("steering", func(t *testing.T) { testSteering(t, c) })
}

func uplinkAddresses(t *testing.T, n *lab.Node) string {
	t.Helper()
	return n.Run(t, "ip", "-oneline", "address", "show", "dev", "eth0")
}

func waitBoundByProxy(t *testing.T, n *lab.Node, addr netip.Addr) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("kube-proxy on %s to bind %s", n.Name, addr), func() error {
		bound := n.Run(t, "ip", "-brief", "address", "show", "dev", "kube-ipvs0")
		if !strings.Contains(bound, " "+addr.String()+"/") {
			return fmt.Errorf("it has %s", bound)
		}
		return nil
	})
}

// requireServed checks that the address answers HTTP and ping, and that only one node answers ARP or NDP for it.
func requireServed(t *testing.T, c *lab.Cluster, addr netip.Addr) {
	t.Helper()
	c.WaitHolder(t, addr)
	c.Client.FlushNeighbors(t)
	c.Client.WaitAnswer(t, addr, 80)
	c.Client.Run(t, "ping", "-c", "1", "-w", "20", addr.String())
	if names := c.Client.WhoAnswers(t, addr); len(names) > 1 {
		t.Errorf("%v all answer for %s", names, addr)
	}
}

// failOver isolates the holder of an address, and checks that the other node announces and serves it.
func failOver(t *testing.T, c *lab.Cluster, web *lab.Service, addr netip.Addr) {
	t.Helper()
	holder := c.WaitHolder(t, addr)
	c.Client.WaitAnswer(t, addr, 80)
	index := slices.Index(c.Nodes, holder)
	other := c.Nodes[1-index]
	lostPod := web.Pods[index]

	reconnect := holder.Isolate(t)
	// Nothing in this tier notices a lost node, whose pod would go on getting half of the connections.
	lostPod.SetReady(t, false)
	// The client sends nothing meanwhile, so only a gratuitous ARP or an unsolicited neighbor advertisement can
	// change its neighbor entry.
	lab.Eventually(t, other.Name+" to announce "+addr.String(), func() error {
		entry := c.Client.Run(t, "ip", "neighbour", "show", addr.String())
		if !strings.Contains(entry, other.NICs[0].MAC.String()) {
			return fmt.Errorf("the client has %q", entry)
		}
		return nil
	})
	if answer := c.Client.WaitAnswer(t, addr, 80); answer.Node != other.Name {
		t.Errorf("got the answer %q while %s is cut off", answer, holder.Name)
	}
	reconnect()
	lostPod.SetReady(t, true)
	c.WaitHolder(t, addr)
}

func waitNoDeliveryFaults(t *testing.T, c *lab.Cluster, n *lab.Node) {
	t.Helper()
	report := &v1alpha1.NodeReport{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}
	c.WaitFor(t, report, func() error {
		if faults := report.Report.DeliveryFaults; len(faults) > 0 {
			return fmt.Errorf("it has the delivery faults %+v", faults)
		}
		return nil
	})
}
