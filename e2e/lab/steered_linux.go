package lab

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// WaitSteered waits until new connections from the host reach pods on each of the nodes and on no other, and none of
// them passes through another node's kube-proxy. A connection that is opened before then may not survive a move.
func (h *Host) WaitSteered(t T, addr netip.Addr, port uint16, nodes ...*Node) {
	t.Helper()
	what := fmt.Sprintf("%s to be steered to %d nodes", netip.AddrPortFrom(addr, port), len(nodes))
	Eventually(t, what, func() error {
		counts := map[string]int{}
		for range 10 * len(nodes) {
			answer, err := h.Fetch(addr, port)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(nodes, func(n *Node) bool { return n.Name == answer.Node }) {
				return fmt.Errorf("%s on %s answers", answer.Pod, answer.Node)
			}
			if via := h.cluster.ForwardedBy(answer); via != nil {
				return fmt.Errorf("%s on %s was reached through kube-proxy on %s", answer.Pod, answer.Node, via.Name)
			}
			counts[answer.Node]++
		}
		return errorUnless(len(counts) == len(nodes), fmt.Sprint("the answers came from ", counts))
	})
}

// ForwardedBy returns the node that masqueraded a request on its way to a pod on another node, or nil if none did.
func (c *Cluster) ForwardedBy(answer Answer) *Node {
	for _, n := range c.Nodes {
		if n.Name != answer.Node && (answer.Client == n.IPv4 || answer.Client == n.IPv6) {
			return n
		}
	}
	return nil
}

// MoveAddresses makes each address move at least once, by excluding each node from load balancers in turn.
// It calls check whenever the host's neighbor cache has none of the addresses on the excluded node.
// The host must be sending to all of them.
func (h *Host) MoveAddresses(t T, addrs []netip.Addr, check func()) {
	t.Helper()
	for _, n := range h.cluster.Nodes {
		include := n.Label(t, corev1.LabelNodeExcludeBalancers, "")
		Eventually(t, h.Name+" to send to other nodes than "+n.Name, func() error {
			for entry := range strings.Lines(h.Run(t, "ip", "neighbour")) {
				addr, _ := netip.ParseAddr(strings.Fields(entry)[0])
				if slices.Contains(addrs, addr) && strings.Contains(entry, n.NICs[0].MAC.String()) {
					return fmt.Errorf("it has %q", entry)
				}
			}
			return nil
		})
		check()
		include()
	}
}
