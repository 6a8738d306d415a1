package lab

import (
	"fmt"
	"net/netip"
	"slices"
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
