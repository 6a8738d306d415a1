//go:build e2e

// Package guest tests berth on Debian's kernel, beside real firewalls and network managers.
// The guest is emulated, so these tests check what happens and not how soon.
package guest

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"berth.dev/berth/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Guest, nil) }

// subnet holds the addresses that a test uses on one network: a Pool's ranges, and the addresses of berth vip.
type subnet struct {
	pool []string
	api  []netip.Addr
}

var (
	untagged = subnet{
		pool: []string{"198.18.1.16/28", "2001:db8::1:10/124"},
		api:  []netip.Addr{netip.MustParseAddr("198.18.200.1"), netip.MustParseAddr("2001:db8::200:1")},
	}
	tagged = subnet{
		pool: []string{"198.51.100.208/28", "2001:db8:1::1:10/124"},
		api:  []netip.Addr{netip.MustParseAddr("198.51.100.200"), netip.MustParseAddr("2001:db8:1::200:1")},
	}
)

// testCluster is a guest with two nodes. Only n1 has systemd.
type testCluster struct {
	*lab.Cluster
	n1, n2 *lab.Node
}

// startCluster gives a test a guest of its own, with berth running, and kube-proxy in iptables mode.
func startCluster(t *testing.T) *testCluster {
	t.Helper()
	return startClusterWith(t, lab.NodeOptions{})
}

func startClusterWith(t *testing.T, node lab.NodeOptions) *testCluster {
	t.Helper()
	c := lab.StartGuest(t, lab.Options{Nodes: 2, Node: node})
	c.StartBerth(t)
	return &testCluster{Cluster: c, n1: c.Nodes[0], n2: c.Nodes[1]}
}

func shell(t *testing.T, n *lab.Node, script string) {
	t.Helper()
	n.Run(t, "sh", "-ec", script)
}

// relayAPI makes the node look like a control-plane node: its port 6443 leads to the API server.
func (c *testCluster) relayAPI(t *testing.T, n *lab.Node) {
	t.Helper()
	target := "TCP:" + netip.AddrPortFrom(c.Control.IPv4, 6443).String()
	n.Start(t, "api-relay", "socat", "TCP6-LISTEN:6443,ipv6only=0,reuseaddr,fork", target)
}

// waitAPI waits until a host can reach the API server through the address.
func (c *testCluster) waitAPI(t *testing.T, from *lab.Host, addr netip.Addr) {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	config.Host = "https://" + netip.AddrPortFrom(addr, 6443).String()
	config.ServerName = "kubernetes.default.svc"
	config.Dial = from.Dial
	config.Timeout = lab.Timeout / 12
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, fmt.Sprintf("%s to reach the API through %s", from.Name, addr), func() error {
		request := clientset.Discovery().RESTClient().Get().AbsPath("/readyz")
		return request.Do(context.Background()).Error()
	})
}

func addressFlags(addresses []netip.Addr) string {
	var flags []string
	for _, addr := range addresses {
		flags = append(flags, "--address="+addr.String())
	}
	return strings.Join(flags, " ")
}

// startVIPUnit runs berth vip on n1, from the unit that it prints.
func (c *testCluster) startVIPUnit(t *testing.T, addresses []netip.Addr) {
	t.Helper()
	c.relayAPI(t, c.n1)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.n1.Run(t, "journalctl", "--unit=berth-vip", "--lines=40"))
		}
		shell(t, c.n1, "systemctl stop berth-vip; berth vip --clean")
	})
	manifest := fmt.Sprintf("berth vip manifest --format=systemd --binary=%s %s", lab.Berth, addressFlags(addresses))
	shell(t, c.n1, manifest+" >/etc/systemd/system/berth-vip.service")
	shell(t, c.n1, "systemctl daemon-reload; systemctl start berth-vip")
}

// startVIPProcess runs berth vip on n2, which has no systemd of its own.
func (c *testCluster) startVIPProcess(t *testing.T, addresses []netip.Addr) {
	t.Helper()
	c.relayAPI(t, c.n2)
	argv := []string{"berth", "vip", "--state-dir", c.n2.StateDir}
	t.Cleanup(func() { c.n2.Run(t, slices.Concat(argv, []string{"--clean"})...) })
	c.n2.Start(t, "vip", slices.Concat(argv, strings.Fields(addressFlags(addresses)))...)
}

var macPattern = regexp.MustCompile(`\b[0-9a-f]{2}(:[0-9a-f]{2}){5}\b`)

// whoAnswers sends ARP or NDP requests for addr on an interface of the guest's client, which may be a VLAN.
// A node shows by its name if it answers with the MAC of eth0, which its VLAN, bond or bridge also has.
func (c *testCluster) whoAnswers(t *testing.T, iface string, addr netip.Addr) []string {
	t.Helper()
	argv := []string{"arping", "-b", "-c", "2", "-I", iface, addr.String()}
	if addr.Is6() {
		argv = []string{"ndisc6", "--multiple", "--numeric", "--retry=1", "--wait=2000", addr.String(), iface}
	}
	result := c.GuestClient.Try(t, argv...)
	if result.Stderr != "" {
		t.Fatalf("%s: %s", argv[0], result.Stderr)
	}
	var names []string
	for _, name := range macPattern.FindAllString(strings.ToLower(result.Stdout), -1) {
		for _, n := range c.Nodes {
			if n.NICs[0].MAC.String() == name {
				name = n.Name
			}
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// waitHolder waits until one node, and nothing else, answers for addr on the client's interface.
func (c *testCluster) waitHolder(t *testing.T, iface string, addr netip.Addr) (holder *lab.Node) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("one holder of %s on %s", addr, iface), func() error {
		names := c.whoAnswers(t, iface, addr)
		if len(names) != 1 || c.Node(names[0]) == nil {
			return fmt.Errorf("these answer: %v", names)
		}
		holder = c.Node(names[0])
		return nil
	})
	return holder
}

// waitServed waits until a Service's and the API server's addresses answer the guest's client.
func (c *testCluster) waitServed(t *testing.T, web, api []netip.Addr) {
	t.Helper()
	for _, addr := range web {
		c.GuestClient.WaitAnswer(t, addr, 80)
	}
	for _, addr := range api {
		c.waitAPI(t, c.GuestClient, addr)
	}
}

func ping(t *testing.T, from *lab.Host, addr netip.Addr) {
	t.Helper()
	from.Run(t, "ping", "-c", "1", "-w", "20", addr.String())
}
