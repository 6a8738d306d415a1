package netconf

import "github.com/vishvananda/netlink"

// linkStack knows which interfaces a packet passes on its way out, as from a VLAN through a bond to a member.
type linkStack struct {
	// beneath lists the interfaces directly beneath each one, by its index.
	beneath map[int][]netlink.Link
	// hasFairQueue holds the indexes of the interfaces with the queueing discipline fq.
	hasFairQueue map[int]bool
}

func newLinkStack(links []netlink.Link) linkStack {
	stack := linkStack{beneath: map[int][]netlink.Link{}, hasFairQueue: map[int]bool{}}
	byIndex := map[int]netlink.Link{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = link
	}
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.MasterIndex != 0 && !isPodInterface(attrs.Name) {
			stack.beneath[attrs.MasterIndex] = append(stack.beneath[attrs.MasterIndex], link)
		}
		// The parent of a veth is its other end, and that of any interface may be in another namespace.
		parent := byIndex[attrs.ParentIndex]
		if parent != nil && link.Type() != "veth" && attrs.NetNsID < 0 && parent != link {
			stack.beneath[attrs.Index] = append(stack.beneath[attrs.Index], parent)
		}
	}

	qdiscs, _ := netlink.QdiscList(nil) // If this fails, the next reading tries again.
	for _, qdisc := range qdiscs {
		if qdisc.Type() == "fq" {
			stack.hasFairQueue[qdisc.Attrs().LinkIndex] = true
		}
	}
	return stack
}

// describe records in iface what it is about link, and the interfaces beneath that, which rules out steering.
func (s linkStack) describe(iface *Interface, link netlink.Link) {
	seen := map[int]bool{}
	for pending := []netlink.Link{link}; len(pending) > 0; pending = pending[1:] {
		attrs := pending[0].Attrs()
		if seen[attrs.Index] {
			continue
		}
		seen[attrs.Index] = true
		if s.hasFairQueue[attrs.Index] {
			iface.FairQueueOn = attrs.Name
		}
		bond, isBond := pending[0].(*netlink.Bond)
		if isBond && (bond.Mode == netlink.BOND_MODE_BALANCE_TLB || bond.Mode == netlink.BOND_MODE_BALANCE_ALB) {
			iface.BalancingBond = attrs.Name
		}
		pending = append(pending, s.beneath[attrs.Index]...)
	}
}
