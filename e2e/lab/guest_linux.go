package lab

import (
	"fmt"
	"net/netip"
	"strings"

	"berth.dev/berth/e2e/lab/console"
	"berth.dev/berth/e2e/lab/web"
)

// StartGuest starts a cluster of the guest tier, which runs until t ends. It is the light tier with its nodes
// on Debian's kernel, which has IPVS, VLANs, bonds and SCTP. The control plane, router and client stay outside.
//
// n1 is the guest itself, under systemd, with systemd-networkd, NetworkManager, firewalld and ufw installed and
// switched off. The other nodes, the pods and Cluster.GuestClient are network namespaces in it.
// Each node has a second NIC on the LAN, eth1, which is down. The guest reads the files of Cluster.Path.
//
// The guest is emulated, so a test must not measure times. Do, Listen, AddNIC and PowerOff do not work on its
// hosts, nor does Freeze on its processes. Use Run, Start, Unplug and Isolate.
func StartGuest(t T, options Options) *Cluster {
	t.Helper()
	c := newCluster(t, Guest, options)
	var hosts []*Host
	for i := range options.Nodes {
		n := &Node{Host: c.newGuestHost(fmt.Sprintf("n%d", i+1), firstNodeNumber+i)}
		n.newNIC(LAN, nil)
		n.StateDir = "/run/berth-" + n.Name
		if n.Name == console.RootHost {
			n.StateDir = "/run/berth" // The systemd unit of berth vip expects this path.
		}
		c.Nodes = append(c.Nodes, n)
		hosts = append(hosts, n.Host)
	}

	c.GuestClient = c.newGuestHost("inside", clientNumber+1)
	hosts = append(hosts, c.GuestClient)
	var nics []*NIC
	for _, h := range hosts {
		nics = append(nics, h.NICs...)
	}

	c.guest = c.startGuest(t, nics)
	c.startLightControlPlane(t)
	c.guest.waitBooted(t)
	c.connectGuestHosts(t, hosts, nics)
	for _, n := range c.Nodes {
		n.bootInGuest(t)
		noError(t, c.Control.Do(n.addPodRoutes), "route to the pods of "+n.Name)
		c.Create(t, n.object(options.Node))
		n.startProxy(t, options.Node)
	}
	c.waitReady(t)
	return c
}

func (c *Cluster) newGuestHost(name string, number int) *Host {
	h := &Host{Name: name, cluster: c, number: number, inGuest: true}
	h.enter = func() []string { return c.guest.enter(name) }
	h.IPv4, h.IPv6 = LAN.addresses(number)
	h.newNIC(LAN, LAN.prefixes(number))
	c.hosts = append(c.hosts, h)
	return h
}

// disableDAD is a shell command that turns off IPv6 duplicate address detection, which would make new addresses
// unusable for a second or two.
const disableDAD = "for file in /proc/sys/net/ipv6/conf/*/accept_dad; do echo 0 >$file; done"

// connectGuestHosts creates the hosts' namespaces in the guest, moves each NIC into its host, and configures eth0.
// hosts[0] is the guest itself.
func (c *Cluster) connectGuestHosts(t T, hosts []*Host, nics []*NIC) {
	var commands []string
	for _, h := range hosts[1:] {
		commands = append(commands, "netns add "+h.Name)
	}
	for i, nic := range nics {
		commands = append(commands, fmt.Sprintf("link set eth%d netns %s name %s", i+1, nic.host.Name, nic.Name))
	}
	hosts[0].IP(t, commands...)
	for _, h := range hosts {
		h.Run(t, "sh", "-ec", disableDAD)
		h.IP(t, append([]string{"link set lo up"}, h.UplinkCommands("eth0")...)...)
	}
}

// UplinkCommands returns the commands for IP that give an interface the addresses and routes of eth0. It is for
// tests that move them to a bond or a bridge.
func (h *Host) UplinkCommands(iface string) []string {
	commands := interfaceCommands(iface, LAN, h.number)
	commands = append(commands, defaultRouteCommands(LAN)...)
	if h.cluster.Node(h.Name) == nil {
		return commands
	}
	for _, other := range h.cluster.Nodes {
		if other.Host != h {
			commands = append(commands,
				fmt.Sprintf("route replace %s via %s", other.podNetwork().IPv4, other.IPv4),
				fmt.Sprintf("route replace %s via %s", other.podNetwork().IPv6, other.IPv6))
		}
	}
	return commands
}

// interfaceCommands returns the commands that bring an interface up with the addresses of a host number.
func interfaceCommands(iface string, network Network, number int) []string {
	commands := []string{fmt.Sprintf("link set %s up", iface)}
	for _, prefix := range network.prefixes(number) {
		commands = append(commands, fmt.Sprintf("address replace %s dev %s", prefix, iface))
	}
	return commands
}

func defaultRouteCommands(network Network) []string {
	via4, via6 := network.addresses(routerNumber)
	return []string{"route replace 0.0.0.0/0 via " + via4.String(), "route replace ::/0 via " + via6.String()}
}

// bootInGuest turns on forwarding, and creates the node's state directory and pod bridge.
func (n *Node) bootInGuest(t T) {
	n.Run(t, "sh", "-ec", `echo 1 >/proc/sys/net/ipv4/ip_forward
		echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		mkdir -p `+n.StateDir)
	bridge := fmt.Sprintf("link add %s address 02:00:00:42:00:%02x type bridge mcast_snooping 0", podBridge, n.number)
	n.IP(t, append([]string{bridge}, interfaceCommands(podBridge, n.podNetwork(), routerNumber)...)...)
}

// bootInGuest starts a stand-in pod in the guest, where its server has to be a process of its own.
func (p *Pod) bootInGuest(t T) {
	t.Helper()
	node := p.Node
	network := p.Node.podNetwork()
	root := node.cluster.Node(console.RootHost)
	root.IP(t, "netns add "+string(p.ns))
	node.IP(t,
		fmt.Sprintf("link add %s master %s up type veth peer name eth0 netns %s", p.port(), podBridge, p.ns),
		fmt.Sprintf("link set %s type bridge_slave hairpin on", p.port()))

	inside := p.guestHost()
	inside.Run(t, "sh", "-ec", disableDAD)
	commands := []string{"link set lo up"}
	commands = append(commands, interfaceCommands("eth0", network, p.number)...)
	commands = append(commands, defaultRouteCommands(network)...)
	inside.IP(t, commands...)

	server := inside.defineProcess(t, "labweb", []string{"labweb", "sctp"})
	server.Env = []string{"HOSTNAME=" + p.Name, "NODE=" + node.Name}
	server.Start(t)
	server.waitUntil(t, func() error {
		return inside.checkHealth("http://" + netip.AddrPortFrom(p.IPv4, web.Port).String())
	})
	p.stop = server.remove
}

// guestHost returns a Host through which to run programs in the pod's namespace.
func (p *Pod) guestHost() *Host {
	c := p.Node.cluster
	name := string(p.ns)
	return &Host{Name: name, cluster: c, inGuest: true, enter: func() []string { return c.guest.enter(name) }}
}

// Start runs an additional daemon in a pod of the guest, until t ends.
func (p *Pod) Start(t T, name string, argv ...string) *Process {
	t.Helper()
	return p.guestHost().Start(t, name, argv...)
}

func (p *Pod) removeFromGuest(t T) {
	t.Helper()
	p.Node.IP(t, "link delete "+p.port())
	p.Node.cluster.Node(console.RootHost).IP(t, "netns delete "+string(p.ns))
}

func (h *Host) sysctlInGuest(t T, key, value string) {
	t.Helper()
	// This script prints the old value and writes the new one.
	const swap = `cat "$0"; echo "$1" >"$0"`
	path := "/proc/sys/net/" + key
	old := strings.TrimSpace(h.Run(t, "sh", "-ec", swap, path, value))
	t.Cleanup(func() { h.Try(t, "sh", "-ec", swap, path, old) }) // The interface may be gone by then.
}

// requireOutsideGuest fails the test if the host is in the guest, where the action is not supported.
func (h *Host) requireOutsideGuest(t T, action string) {
	t.Helper()
	if h.inGuest {
		t.Fatalf("%s is in the guest, where the lab cannot %s", h.Name, action)
	}
}
