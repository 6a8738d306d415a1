//go:build e2e

package guest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

// deployLocal creates a Service that only n1 can serve. n1 is the node that runs the firewalls and network managers.
func (c *testCluster) deployLocal(t *testing.T) (*lab.Service, []netip.Addr) {
	t.Helper()
	service := c.Deploy(t, "local", func(service *corev1.Service) {
		lab.DualStack(service)
		lab.Local(service)
	}, c.n1)
	addresses := service.WaitAddresses(t, 2)
	c.waitServed(t, addresses, nil)
	service.WaitCondition(t, metav1.ConditionTrue, "Serving")
	return service, addresses
}

// checkBlamesFirewall returns an error unless the Service's condition is False and names the firewall of n1.
func checkBlamesFirewall(service *corev1.Service) error {
	ready := meta.FindStatusCondition(service.Status.Conditions, model.ConditionReady)
	if ready == nil || ready.Status != metav1.ConditionFalse {
		return fmt.Errorf("its condition is %v", ready)
	}
	if !strings.Contains(strings.ToLower(ready.Message), "firewall") || !strings.Contains(ready.Message, "n1") {
		return fmt.Errorf("its condition does not name the firewall of n1: %v", ready)
	}
	return nil
}

func (c *testCluster) enableUFW(t *testing.T) {
	t.Cleanup(func() { c.n1.Run(t, "ufw", "disable") })
	c.n1.Run(t, "ufw", "--force", "enable")
}

func (c *testCluster) startFirewalld(t *testing.T) {
	t.Cleanup(func() { c.n1.Run(t, "systemctl", "stop", "firewalld") })
	c.n1.Run(t, "systemctl", "start", "firewalld")
	lab.Eventually(t, "firewalld to run", func() error { return c.n1.Command("firewall-cmd", "--state").Run() })
}

func TestFirewalls(t *testing.T) {
	c := startCluster(t)
	c.AddPool(t, "lan", untagged.pool...)
	local, localAddresses := c.deployLocal(t)
	web := c.Deploy(t, "web", lab.DualStack, c.n2)
	webAddresses := web.WaitAddresses(t, 2)
	c.waitServed(t, webAddresses, nil)
	requireServing := func(t *testing.T) {
		t.Helper()
		c.GuestClient.FlushNeighbors(t)
		for _, addr := range slices.Concat(localAddresses, webAddresses) {
			c.waitHolder(t, "eth0", addr)
			c.GuestClient.WaitAnswer(t, addr, 80)
		}
		local.WaitCondition(t, metav1.ConditionTrue, "Serving")
		web.WaitCondition(t, metav1.ConditionTrue, "Serving")
	}

	t.Run("ufw", func(t *testing.T) {
		c.enableUFW(t)
		// ufw forwards nothing, and kube-proxy lets through only what it masquerades.
		for _, addr := range localAddresses {
			c.GuestClient.WaitNoAnswer(t, addr, 80)
		}
		local.WaitFor(t, checkBlamesFirewall)
		c.waitServed(t, webAddresses, nil)

		c.n1.Run(t, "ufw", "default", "allow", "routed")
		requireServing(t)
	})
	// firewalld forwards what has been translated, but flushes kube-proxy's rules, which come back by themselves.
	t.Run("firewalld", func(t *testing.T) {
		c.startFirewalld(t)
		requireServing(t)
		c.n1.Run(t, "firewall-cmd", "--reload")
		requireServing(t)
	})
}

// networkdConfig and networkManagerProfile configure n1's uplink as the lab does, with its routes to the pods of n2.
const (
	networkdConfig = `[Match]
Name=eth0
[Network]
Address=198.18.0.11/16
Address=2001:db8::11/64
Gateway=198.18.0.1
Gateway=2001:db8::1
IPv6AcceptRA=no
[Route]
Destination=198.19.2.0/24
Gateway=198.18.0.12
[Route]
Destination=2001:db8:42:2::/64
Gateway=2001:db8::12
`
	networkManagerProfile = `[connection]
id=uplink
type=ethernet
interface-name=eth0
[ipv4]
method=manual
address1=198.18.0.11/16,198.18.0.1
route1=198.19.2.0/24,198.18.0.12
[ipv6]
method=manual
address1=2001:db8::11/64,2001:db8::1
route1=2001:db8:42:2::/64,2001:db8::12
`
	// networkManagerConfig follows the usual advice for a Kubernetes node, which is to leave the pod network alone.
	networkManagerConfig = `[keyfile]
unmanaged-devices=except:interface-name:eth0
`
)

func (c *testCluster) writeOnN1(t *testing.T, path, content, mode string) {
	t.Helper()
	c.n1.Run(t, "sh", "-ec", `printf %s "$1" >"$0"; chmod "$2" "$0"`, path, content, mode)
}

func TestNetworkManagers(t *testing.T) {
	c := startCluster(t)
	c.AddPool(t, "lan", untagged.pool...)
	service, web := c.deployLocal(t)
	c.startVIPUnit(t, untagged.api)
	c.waitServed(t, nil, untagged.api)
	// After each command, and the wait for the network to settle, all addresses must still be served.
	survive := func(t *testing.T, settle string, commands ...string) {
		t.Helper()
		for _, command := range commands {
			t.Log(command)
			shell(t, c.n1, command+"; "+settle)
			c.GuestClient.FlushNeighbors(t)
			c.waitServed(t, web, untagged.api)
			service.WaitCondition(t, metav1.ConditionTrue, "Serving")
		}
	}

	t.Run("systemd-networkd", func(t *testing.T) {
		c.writeOnN1(t, "/etc/systemd/network/uplink.network", networkdConfig, "644")
		t.Cleanup(func() { shell(t, c.n1, "systemctl stop systemd-networkd.socket systemd-networkd") })
		survive(t, "/lib/systemd/systemd-networkd-wait-online --interface=eth0",
			"systemctl start systemd-networkd",
			"systemctl restart systemd-networkd",
			"networkctl reconfigure eth0",
			"networkctl down eth0; networkctl up eth0")
	})
	t.Run("NetworkManager", func(t *testing.T) {
		c.writeOnN1(t, "/etc/NetworkManager/conf.d/node.conf", networkManagerConfig, "644")
		c.writeOnN1(t, "/etc/NetworkManager/system-connections/uplink.nmconnection", networkManagerProfile, "600")
		const settle = "nm-online --quiet --wait-for-startup --timeout=120"
		survive(t, settle,
			"systemctl start NetworkManager; "+settle+"; nmcli connection up uplink",
			"systemctl restart NetworkManager",
			"nmcli device reapply eth0",
			"nmcli connection down uplink; nmcli connection up uplink")
	})
}
