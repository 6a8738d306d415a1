package lab

import (
	"fmt"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
)

// Unplug pulls the NIC's cable, until replug is called or t ends. The host loses its carrier, and no other host
// notices.
func (n *NIC) Unplug(t T) (replug func()) {
	t.Helper()
	noError(t, n.setCarrier(false), "unplug "+n.port())
	return undoAtEnd(t, func() {
		if !n.host.off.Load() {
			noError(t, n.setCarrier(true), "replug "+n.port())
		}
	})
}

func (n *NIC) setCarrier(up bool) error {
	switch {
	case n.host.inGuest:
		return n.host.cluster.guest.setCarrier(n.port(), up)
	case up:
		return switchNamespace.withInterface(n.port(), netlink.LinkSetUp)
	default:
		return switchNamespace.withInterface(n.port(), netlink.LinkSetDown)
	}
}

// Unplug pulls the cable of eth0.
func (h *Host) Unplug(t T) (replug func()) {
	t.Helper()
	return h.NICs[0].Unplug(t)
}

// Isolate drops every frame to and from the host, until heal is called or t ends. The host keeps its carrier.
func (h *Host) Isolate(t T) (heal func()) {
	t.Helper()
	return h.cluster.Drop(t, From(h), To(h))
}

// Silence drops every frame to and from the host for a period, and returns after it. Its processes keep running.
func (h *Host) Silence(t T, period time.Duration) {
	t.Helper()
	defer h.startSilence(t, period)()
	time.Sleep(period)
}

// Pause is like Silence, and also freezes the host's processes, as when a virtual machine is paused.
func (h *Host) Pause(t T, period time.Duration) {
	t.Helper()
	defer h.startSilence(t, period)()
	for _, p := range h.processes {
		if p.Running() {
			p.Freeze(t)
			defer p.Thaw()
		}
	}
	time.Sleep(period)
}

// startSilence lets the kernel end the silence, because running nft a second time would add tens of milliseconds.
func (h *Host) startSilence(t T, period time.Duration) (removeRules func()) {
	t.Helper()
	var ports []string
	for _, nic := range h.NICs {
		ports = append(ports, fmt.Sprintf("%q timeout %dms", nic.port(), period.Milliseconds()))
	}
	return switchNamespace.addTable(t, "bridge", fmt.Sprintf(`
		set silent { type ifname; flags timeout; elements = { %s }; }
		chain forward { type filter hook forward priority 0; iifname @silent drop; oifname @silent drop; }`,
		strings.Join(ports, ", ")))
}

// RestartSwitch takes every port of the switch down for a period, and returns when all are up again. Every host
// loses its carrier, and the switch forgets the MAC addresses that it has learned.
func (c *Cluster) RestartSwitch(t T, period time.Duration) {
	t.Helper()
	for _, h := range c.hosts {
		if h.off.Load() {
			continue
		}
		for _, nic := range h.NICs {
			defer nic.Unplug(t)()
		}
	}
	time.Sleep(period)
}

// Shape limits what the host sends through the NIC to a rate, until undo is called, the host loses power or t ends.
func (n *NIC) Shape(t T, megabitsPerSecond int) (undo func()) {
	t.Helper()
	n.host.Run(t, "tc", "qdisc", "add", "dev", n.Name, "root",
		"tbf", "rate", fmt.Sprintf("%dmbit", megabitsPerSecond), "burst", "128kb", "latency", "10ms")
	// A host that has lost power since has no such qdisc.
	return undoAtEnd(t, func() { n.host.Try(t, "tc", "qdisc", "delete", "dev", n.Name, "root") })
}

// Partition drops every frame between the two groups. Other hosts still reach both.
// For one direction only, use Drop(t, From(a)+To(b)).
func (c *Cluster) Partition(t T, left, right []*Host) (heal func()) {
	t.Helper()
	return c.Drop(t, From(left...)+To(right...), From(right...)+To(left...))
}

// From matches frames that the hosts send, for Drop.
func From(hosts ...*Host) string { return matchPorts("iifname", hosts) }

// To matches frames on their way to the hosts, for Drop.
func To(hosts ...*Host) string { return matchPorts("oifname", hosts) }

// matchPorts returns an nft expression that compares key, iifname or oifname, with the hosts' switch ports.
func matchPorts(key string, hosts []*Host) string {
	var ports []string
	for _, h := range hosts {
		for _, nic := range h.NICs {
			ports = append(ports, fmt.Sprintf("%q", nic.port()))
		}
	}
	return fmt.Sprintf("%s { %s } ", key, strings.Join(ports, ", "))
}

// Randomly matches that percentage of frames, for Drop.
func Randomly(percent float64) string {
	return fmt.Sprintf("numgen random mod 10000 < %.0f ", percent*100)
}

// Drop makes the switch drop each frame that fits any of the matches, until heal is called or t ends. A match is in
// nft's syntax, such as "icmp type echo-request" or "ether type 0x88b5", and may start with From, To or Randomly.
func (c *Cluster) Drop(t T, matches ...string) (heal func()) {
	t.Helper()
	chain := "chain forward { type filter hook forward priority 0;\n" + strings.Join(matches, " drop\n") + " drop\n}"
	return switchNamespace.addTable(t, "bridge", chain)
}
