package plan

import (
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/internal/model"
)

func conflict(addr netip.Addr, mac string) *finding {
	return failure(model.ReasonAddressConflict, "The machine at %s answers for %s: give that machine another address, or ask for another with the annotation %s.", mac, addr, model.AnnotationAddresses)
}

func (n *node) linkFor(record *model.Record) (model.Link, bool) {
	return model.LinkFor(record.Addr, n.report.Links, record.Interfaces)
}

func linkName(record *model.Record) func(*node) string {
	return func(n *node) string {
		link, _ := n.linkFor(record)
		return link.Name
	}
}

// carriers lists the nodes that have a link for an address and may hold it, or says why none does.
func (c *Cluster) carriers(record *model.Record) ([]*node, *finding) {
	nodes := c.network().agents
	if len(nodes) == 0 {
		return nil, noAgent()
	}
	if nodes = filter(nodes, func(n *node) bool { return record.NodeSelectors.Match(n.Labels) }); len(nodes) == 0 {
		return nil, failure(model.ReasonNoEligibleNode, "No node with an agent matches the spec.nodeSelectors of Pool %s: label a node, or change the selectors.", record.Pool)
	}
	linked := filter(nodes, func(n *node) bool { _, ok := n.linkFor(record); return ok })
	switch {
	case len(linked) == 0 && len(record.Interfaces) > 0:
		return nil, failure(model.ReasonNoNodeOnSubnet, "No node has the link %s: correct the spec.interfaces of Pool %s.", listed(record.Interfaces), record.Pool)
	case len(linked) == 0:
		return nil, failure(model.ReasonNoNodeOnSubnet, "No node is on the subnet of %s; the nodes are on %s. Give Pool %s addresses from there, or name a link in its spec.interfaces, or set its spec.announce to [none] if a router sends the addresses to the nodes.",
			record.Addr, subnets(nodes, model.FamilyOf(record.Addr)), record.Pool)
	case !c.options.StrictExclusion:
		return linked, nil
	}
	if linked = filter(linked, (*node).included); len(linked) == 0 {
		return nil, allExcluded()
	}
	return linked, nil
}

func subnets(nodes []*node, family model.Family) string {
	var found []netip.Prefix
	for _, n := range nodes {
		for _, link := range n.report.Links {
			found = append(found, filter(link.Subnets, func(subnet netip.Prefix) bool {
				return link.MAC != "" && model.FamilyOf(subnet.Addr()) == family && !subnet.Addr().IsLinkLocalUnicast()
			})...)
		}
	}
	if len(found) == 0 {
		return "no " + string(family) + " subnet"
	}
	slices.SortFunc(found, netip.Prefix.Compare)
	return listed(slices.Compact(found))
}

// whyUnheld explains an address that no live node holds.
func (d *decider) whyUnheld(record *model.Record) *finding {
	nodes, fault := d.carriers(record)
	if fault != nil {
		return fault
	}
	if fault := d.answeringNode(record, nodes); fault != nil {
		return fault
	}
	unanswered := func(cause string, nodes []*node) *finding {
		return failure(model.ReasonUnanswered, "Nobody answers for %s: "+cause, record.Addr, listed(names(nodes))).mayPass()
	}
	live := filter(nodes, func(n *node) bool { return !n.Lost })
	up := filter(live, func(n *node) bool { link, _ := n.linkFor(record); return link.Up })
	forwarding := filter(up, func(n *node) bool { return n.report.Forwarding })
	problem := nodeProblem(forwarding, linkName(record))
	switch {
	case len(live) == 0:
		return unanswered("the nodes that could hold it (%s) have stopped reporting. Bring one back.", nodes)
	case len(up) == 0:
		return unanswered("its link is down on %s. Bring the link up.", live)
	case len(forwarding) == 0:
		return unanswered("kube-proxy does not forward on %s. Start or repair it.", up)
	case problem != nil:
		return failure(model.ReasonUnanswered, "Nobody answers for %s. %s", record.Addr, problem.Message).mayPass()
	case d.svc.Local && len(d.withEndpoints(d.svc.Key, model.FamilyOf(record.Addr), forwarding)) == 0:
		return noEndpoints(model.FamilyOf(record.Addr))
	case d.published(record):
		return unanswered("none of %s has taken it. Check that their agents run, and read their logs.", forwarding)
	default:
		return announcing(record.Addr)
	}
}

// answeringNode finds one of the cluster's own nodes answering for an address that its agent does not hold.
func (d *decider) answeringNode(record *model.Record, nodes []*node) *finding {
	for _, witness := range nodes {
		mac := witness.report.Foreign[record.Addr]
		culprit := d.net.nodeOfMAC[mac]
		if mac == "" || culprit == nil || witness.Lost || contains(culprit.report.Held, record.Addr) {
			continue
		}
		if lax := laxARP(record, []*node{culprit}); lax != nil {
			lax.Ready = false
			return lax
		}
		return failure(model.ReasonAddressConflict, "Node %s answers for %s from %s, but not through berth: stop the MetalLB speaker, kube-vip or keepalived there, or remove the address from its link.", culprit.Name, record.Addr, mac).mayPass()
	}
	return nil
}

// health lists what is wrong with a published address, or worth knowing.
func (d *decider) health(record *model.Record) []*finding {
	findings := []*finding{d.policyClash(record)}
	switch {
	case record.APIServer && !d.net.vips[record.Addr]:
		findings = append(findings, failure(model.ReasonUnanswered, "No agent hears berth vip serve %s: start it on the control planes, or ask for another address.", record.Addr).mayPass())
	case record.APIServer:
	case d.net.vips[record.Addr]:
		findings = append(findings, failure(model.ReasonAddressConflict, "berth vip now serves %s for the API server: ask for that address, or another, with the annotation %s.", record.Addr, model.AnnotationAddresses))
	case record.L2:
		findings = append(findings, d.wireHealth(record)...)
	}
	if d.svc.Local && len(d.withEndpoints(d.svc.Key, model.FamilyOf(record.Addr), d.net.nodes)) == 0 {
		findings = append(findings, noEndpoints(model.FamilyOf(record.Addr)))
	}
	if name := d.net.reportedBy[record.Addr]; name != "" {
		findings = append(findings, note(model.ReasonAddressOnNode, "Node %s reports %s as its own address, which breaks its logs and routes when the address moves: start its kubelet with --node-ip.", name, record.Addr))
	}
	if d.poolOf(record.Addr) == nil {
		findings = append(findings, note(model.ReasonOutsidePool, "%s is no longer in any Pool, and the Service keeps it. Put it back in a Pool, or get another with: berth move svc/%s -n %s", record.Addr, d.svc.Name, d.svc.Namespace))
	}
	if !record.L2 && !record.APIServer {
		findings = append(findings, note(model.ReasonAllocated, "Pool %s announces nothing, so your network must route %s to the nodes. For berth to announce it, set the Pool's spec.announce to [l2].", record.Pool, record.Addr))
	}
	return findings
}

func (d *decider) wireHealth(record *model.Record) []*finding {
	if mac := d.net.stranger(record.Addr); mac != "" {
		return []*finding{conflict(record.Addr, mac)}
	}
	holders := filter(d.net.holders(record.Addr), func(n *node) bool { return !n.Lost })
	if len(holders) == 0 {
		return []*finding{d.whyUnheld(record)}
	}
	findings := []*finding{d.unattended(record, holders), d.unheard(record, holders), d.answeringNode(record, d.net.agents)}
	if d.svc.Local && len(d.withEndpoints(d.svc.Key, model.FamilyOf(record.Addr), holders)) == 0 {
		findings = append(findings, noEndpoints(model.FamilyOf(record.Addr)))
	}
	if d.net.ipvs {
		findings = append(findings, laxARP(record, d.net.agents))
	}
	findings = append(findings, nodeProblem(holders, linkName(record)), linkHealth(record, holders[0]))
	if !slices.ContainsFunc(holders, (*node).included) && !d.hasIncludedCarrier(record) {
		findings = append(findings, excludedUsed())
	}
	return findings
}

func (d *decider) hasIncludedCarrier(record *model.Record) bool {
	nodes, _ := d.carriers(record)
	if d.svc.Local {
		nodes = d.withEndpoints(d.svc.Key, model.FamilyOf(record.Addr), nodes)
	}
	return slices.ContainsFunc(nodes, func(n *node) bool { return n.included() && !n.Lost && n.report.Forwarding })
}

// addressLifetime is the least time for which the kernel keeps an address without its agent.
const addressLifetime = time.Minute

// unattended finds an address whose holder's agent has been down for too long to vouch for it.
func (d *decider) unattended(record *model.Record, holders []*node) *finding {
	var left time.Duration
	for _, n := range holders {
		if len(d.downAgents[n.Name]) == 0 {
			return nil
		}
		for key := range d.downAgents[n.Name] {
			left = max(left, d.pods[key].AgentDown.Add(addressLifetime).Sub(d.now))
		}
	}
	if left > 0 {
		d.out.Recheck = min(left, addressLifetime)
		return nil
	}
	return failure(model.ReasonUnanswered, "The agent on %s has been down for over a minute, which is when %s expires there, and no other node has taken it. See why with: kubectl -n %s get pods -o wide",
		listed(names(holders)), record.Addr, model.Namespace)
}

// unheard trusts a node that looked for the address in vain over a holder, whose last report outlives it.
func (d *decider) unheard(record *model.Record, holders []*node) *finding {
	for _, n := range d.net.agents {
		if contains(n.report.Unanswered, record.Addr) && !n.Lost {
			return failure(model.ReasonUnanswered, "Node %s gets no answer for %s and cannot take it over, though %s last reported holding it: check that node and its link.", n.Name, record.Addr, listed(names(holders))).mayPass()
		}
	}
	return nil
}

func laxARP(record *model.Record, nodes []*node) *finding {
	lax := filter(nodes, func(n *node) bool {
		_, linked := n.linkFor(record)
		return linked && n.report.IPVS && !n.report.StrictARP
	})
	if len(lax) == 0 || !record.Addr.Is4() {
		return nil
	}
	return note(model.ReasonStrictARPOff, "kube-proxy runs IPVS without strict ARP on %s, so every such node answers for %s and failover is unreliable: set ipvs.strictARP to true in kube-proxy's configuration and restart it.", listed(names(lax)), record.Addr)
}

func linkHealth(record *model.Record, holder *node) *finding {
	link, _ := holder.linkFor(record)
	elsewhere := slices.ContainsFunc(holder.report.Links, func(other model.Link) bool { return other.DefaultRoute })
	switch {
	case link.StrictReversePath && !link.DefaultRoute && elsewhere && record.Addr.Is4():
		return note(model.ReasonAsymmetricRoute, "Node %s has %s on %s and its default route on another link, so strict reverse-path filtering drops clients from other subnets. On each node run: sysctl -w net/ipv4/conf/%[3]s/rp_filter=2. "+
			"If replies must leave by %[3]s, add a policy route: iptables -t mangle -A PREROUTING -m conntrack --ctdir REPLY --ctorigdst %[2]s -j MARK --or-mark 0x10; ip rule add fwmark 0x10/0x10 table 77; ip route add default via ROUTER dev %[3]s table 77",
			holder.Name, record.Addr, link.Name)
	case link.Wireless:
		return note(model.ReasonWirelessLink, "Node %s has %s on the wireless link %s, where some adapters and access points drop a second address. If clients get no answer, use a wired link or set the annotation %s to node.", holder.Name, record.Addr, link.Name, model.AnnotationMethod)
	default:
		return nil
	}
}
