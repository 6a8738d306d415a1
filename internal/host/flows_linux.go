package host

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// UDPEndpoints gives, for each address and port that clients send to, the endpoints that their flows may lead to.
type UDPEndpoints map[netip.AddrPort][]netip.AddrPort

// DeleteStaleFlows deletes the conntrack entries of flows that lead elsewhere, so that their next
// datagram is translated afresh. A UDP entry lasts for as long as its client keeps sending.
func DeleteStaleFlows(endpoints UDPEndpoints) error {
	families := map[netlink.InetFamily]bool{}
	for port := range endpoints {
		families[netlink.InetFamily(familyOf(port.Addr()).number)] = true
	}
	for family := range families {
		_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, staleFlows(endpoints))
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) && !isGone(err) {
			return fmt.Errorf("delete conntrack entries: %w", err)
		}
	}
	return nil
}

type staleFlows UDPEndpoints

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	destination, _ := netipx.FromStdAddr(flow.Forward.DstIP, int(flow.Forward.DstPort), "")
	replier, _ := netipx.FromStdAddr(flow.Reverse.SrcIP, int(flow.Reverse.SrcPort), "")
	endpoints, served := s[destination]
	return served && flow.Forward.Protocol == unix.IPPROTO_UDP && !slices.Contains(endpoints, replier)
}
