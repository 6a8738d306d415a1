//go:build e2e

package guest

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

func TestInterfaceTypes(t *testing.T) {
	c := startCluster(t)
	t.Run("VLAN", c.testVLAN)
	t.Run("untagged", c.testUntagged)
	t.Run("bond", c.testBond)
	t.Run("bridge", c.testBridge)
}

// serveOnSubnet creates a Service and starts berth vip on a subnet, and checks both from an interface of the guest's
// client. It returns the Service's addresses.
func (c *testCluster) serveOnSubnet(t *testing.T, iface string, on subnet) []netip.Addr {
	t.Helper()
	before := c.nodeAddresses(t)
	c.AddPool(t, "lan", on.pool...)
	service := c.Deploy(t, "web", lab.DualStack, c.Nodes...)
	web := service.WaitAddresses(t, 2)
	// The unit starts alone, so that it is the one that holds the API server's address.
	c.startVIPUnit(t, on.api)
	c.waitServed(t, web, on.api)
	c.startVIPProcess(t, on.api)

	c.GuestClient.FlushNeighbors(t)
	for _, addr := range slices.Concat(web, on.api) {
		c.waitHolder(t, iface, addr)
		ping(t, c.GuestClient, addr)
	}
	service.WaitCondition(t, metav1.ConditionTrue, "Serving")
	if after := c.nodeAddresses(t); after != before {
		t.Errorf("the nodes had the addresses\n%sand now have\n%s", before, after)
	}
	return web
}

// nodeAddresses lists the addresses on the nodes' interfaces, except for link-local ones, which come and go with pods.
func (c *testCluster) nodeAddresses(t *testing.T) (all string) {
	t.Helper()
	for _, n := range c.Nodes {
		all += n.Run(t, "sh", "-c", `ip -oneline address | awk '!/fe80::/ { print $2, $4 }'`)
	}
	return all
}

// failOver cuts off each node in turn, so that every address moves at least once.
// The client keeps its neighbor cache, so the new holder must announce itself.
func (c *testCluster) failOver(t *testing.T, iface string, web, api []netip.Addr) {
	t.Helper()
	for _, n := range c.Nodes {
		reconnect := n.Isolate(t)
		c.waitServed(t, web, api)
		reconnect()
		for _, addr := range slices.Concat(web, api) {
			c.waitHolder(t, iface, addr)
		}
	}
}

func addVLAN(t *testing.T, h *lab.Host, id int, network lab.Network) {
	t.Helper()
	iface := fmt.Sprintf("eth0.%d", id)
	commands := []string{fmt.Sprintf("link add link eth0 name %s up type vlan id %d", iface, id)}
	for _, prefix := range h.AddressesOn(network) {
		commands = append(commands, fmt.Sprintf("address add %s dev %s", prefix, iface))
	}
	h.IP(t, commands...)
	t.Cleanup(func() { h.IP(t, "link delete "+iface) })
}

func (c *testCluster) addVLANs(t *testing.T) {
	for _, h := range []*lab.Host{c.n1.Host, c.n2.Host, c.GuestClient} {
		addVLAN(t, h, 100, lab.Second)
	}
	// The nodes get this VLAN's frames, but are not members of it.
	addVLAN(t, c.GuestClient, 200, lab.Outside)
}

func (c *testCluster) requireNoAnswers(t *testing.T, addresses []netip.Addr, interfaces ...string) {
	t.Helper()
	for _, iface := range interfaces {
		for _, addr := range addresses {
			if names := c.whoAnswers(t, iface, addr); len(names) > 0 {
				t.Errorf("%v answer for %s on %s", names, addr, iface)
			}
		}
	}
}

func (c *testCluster) testVLAN(t *testing.T) {
	c.addVLANs(t)
	web := c.serveOnSubnet(t, "eth0.100", tagged)
	c.requireNoAnswers(t, slices.Concat(web, tagged.api), "eth0", "eth0.200")
	c.failOver(t, "eth0.100", web, tagged.api)
}

func (c *testCluster) testUntagged(t *testing.T) {
	c.addVLANs(t)
	web := c.serveOnSubnet(t, "eth0", untagged)
	c.requireNoAnswers(t, slices.Concat(web, untagged.api), "eth0.100", "eth0.200")
}

// moveUplink replaces each node's uplink by a new bond or bridge with these ports, until the test ends.
func (c *testCluster) moveUplink(t *testing.T, iface, kind string, ports ...string) {
	t.Helper()
	for _, n := range c.Nodes {
		// Without a MAC here, udev would make one up.
		add := fmt.Sprintf("link add %s address %s type %s", iface, n.NICs[0].MAC, kind)
		commands := []string{"address flush dev eth0", add}
		undo := []string{"link delete " + iface}
		for _, port := range ports {
			commands = append(commands, "link set "+port+" down") // a bond takes no port that is up
			commands = append(commands, "link set "+port+" master "+iface, "link set "+port+" up")
			undo = append(undo, "link set "+port+" down")
		}
		n.IP(t, slices.Concat(commands, n.UplinkCommands(iface))...)
		t.Cleanup(func() { n.IP(t, slices.Concat(undo, n.UplinkCommands("eth0"))...) })
	}
}

func (c *testCluster) testBond(t *testing.T) {
	c.moveUplink(t, "bond0", "bond mode active-backup miimon 100", "eth0", "eth1")
	web := c.serveOnSubnet(t, "eth0", untagged)
	for _, n := range c.Nodes {
		n.Unplug(t)
		lab.Eventually(t, "the bond of "+n.Name+" to use eth1", func() error {
			return n.Command("grep", "-qx", "eth1", "/sys/class/net/bond0/bonding/active_slave").Run()
		})
	}
	c.waitServed(t, web, untagged.api)
	for _, addr := range slices.Concat(web, untagged.api) {
		c.waitHolder(t, "eth0", addr)
	}
	c.failOver(t, "eth0", web, untagged.api)
}

func (c *testCluster) setBridgeNetfilter(t *testing.T, value string) {
	for _, n := range c.Nodes {
		n.Sysctl(t, "bridge/bridge-nf-call-iptables", value)
		n.Sysctl(t, "bridge/bridge-nf-call-ip6tables", value)
	}
}

func (c *testCluster) testBridge(t *testing.T) {
	// With br_netfilter on the uplink's bridge, kube-proxy reaches no pod on another node, with or without berth.
	c.setBridgeNetfilter(t, "0")
	c.moveUplink(t, "br0", "bridge", "eth0")
	web := c.serveOnSubnet(t, "eth0", untagged)
	c.failOver(t, "eth0", web, untagged.api)
}
