//go:build e2e

package failover

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"

	"berth.dev/berth/e2e/lab"
)

// Other load balancers implement only a part of neighbor discovery.
// https://github.com/cilium/cilium/issues/44311
// https://github.com/metallb/metallb/issues/2920
// https://github.com/metallb/metallb/issues/2685
func TestEveryKindOfSolicitationIsAnswered(t *testing.T) {
	_, addr := serveWeb(t, singleStackIPv6)
	holder := cluster.WaitHolder(t, addr)
	group := solicitedNodeGroup(addr)
	groups := holder.Run(t, "ip", "-6", "maddress", "show", "dev", "eth0")
	if !strings.Contains(groups, group.String()) {
		t.Errorf("a snooping switch would not learn of %s:\n%s", group, groups)
	}
	sourceOption := append([]byte{1, 1}, cluster.Client.NICs[0].MAC...)
	solicitations := map[string]struct {
		to      netip.Addr
		options []byte
	}{
		"multicast":              {group, sourceOption},
		"unicast":                {addr, sourceOption},
		"unicast with no option": {addr, nil},
	}
	for name, s := range solicitations {
		lab.Eventually(t, "an answer by "+name, func() error { return solicit(s.to, addr, s.options) })
	}
}

// solicitedNodeGroup returns the multicast group to which solicitations for addr are sent.
// https://www.rfc-editor.org/rfc/rfc4291#section-2.7.1
func solicitedNodeGroup(addr netip.Addr) netip.Addr {
	a := addr.As16()
	return netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 12: 0xff, 13: a[13], 14: a[14], 15: a[15]})
}

// solicit sends a neighbor solicitation for target, and waits a second for the solicited advertisement.
// https://www.rfc-editor.org/rfc/rfc4861#section-4.3
func solicit(to, target netip.Addr, options []byte) error {
	const (
		solicitation  = 135
		advertisement = 136
		flagSolicited = 0x40
	)
	conn, err := icmp.ListenPacket("ip6:ipv6-icmp", "::")
	if err != nil {
		return err
	}
	defer conn.Close()
	iface, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	packet := slices.Concat([]byte{solicitation, 0, 0, 0, 0, 0, 0, 0}, target.AsSlice(), options)
	control := &ipv6.ControlMessage{HopLimit: 255, IfIndex: iface.Index}
	if _, err := conn.IPv6PacketConn().WriteTo(packet, control, &net.IPAddr{IP: to.AsSlice()}); err != nil {
		return err
	}

	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	reply := make([]byte, 128)
	for {
		if _, _, err := conn.ReadFrom(reply); err != nil {
			return err
		}
		isSolicited := reply[0] == advertisement && reply[4]&flagSolicited != 0
		if isSolicited && netip.AddrFrom16([16]byte(reply[8:])) == target {
			return nil
		}
	}
}

func TestNodeWithNoLinkLocalAddressTakesOver(t *testing.T) {
	_, addr := serveWeb(t, singleStackIPv6)
	first := cluster.WaitHolder(t, addr)
	for _, n := range otherCandidates(first) {
		shown := n.Run(t, "ip", "-6", "-brief", "address", "show", "dev", "eth0", "scope", "link")
		linkLocal := strings.Fields(shown)[2]
		// Without a link-local address, Linux sends no neighbor solicitation for a packet that it forwards.
		n.Run(t, "ip", "neighbour", "replace", cluster.Client.IPv6.String(), "dev", "eth0",
			"lladdr", cluster.Client.NICs[0].MAC.String(), "nud", "reachable")
		n.Run(t, "ip", "address", "delete", linkLocal, "dev", "eth0")
		defer n.Run(t, "ip", "address", "add", linkLocal, "dev", "eth0", "nodad")
	}
	requireStays(t, addr, first, time.Second)
	first.Unplug(t)
	waitMoved(t, addr, first)
	cluster.Client.WaitAnswer(t, addr, 80)
}
