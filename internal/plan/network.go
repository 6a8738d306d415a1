package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"go4.org/netipx"

	"berth.dev/berth/internal/ipam"
	"berth.dev/berth/internal/model"
)

var apiService = model.Key{Namespace: "default", Name: "kubernetes"}

// network is what the Nodes and their agents' reports say together.
type network struct {
	nodes  []*node // by name
	agents []*node // those with a report
	// owners names what has each address that berth must not hand out.
	owners map[netip.Addr]string
	// reportedBy names the Node whose status lists an address.
	reportedBy map[netip.Addr]string
	ofNode     map[netip.Addr]bool
	nodeOfMAC  map[string]*node
	vips       map[netip.Addr]bool // held by berth vip
	apiPorts   []int32
	ipvs       bool
}

type node struct {
	*model.Node
	report *model.Report
	// annotated is the parsed external address; badAnnotation says why there is none.
	annotated     []netip.Addr
	badAnnotation error
}

func names(nodes []*node) []string {
	var names []string
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names
}

// SetNode notes a Node.
func (c *Cluster) SetNode(name string, value *model.Node) []Topic {
	if reflect.DeepEqual(put(c.nodes, name, value), value) {
		return nil
	}
	return c.networkChanged()
}

func (c *Cluster) networkChanged() []Topic {
	c.networkCache = nil
	return []Topic{topicNodes, TopicPoolStatus}
}

// SetReport notes a NodeReport.
func (c *Cluster) SetReport(name string, report *model.Report) []Topic {
	old := put(c.reports, name, report)
	before, after := cmp.Or(old, &model.Report{}), cmp.Or(report, &model.Report{})
	topics := slices.Concat(
		c.recordedIn(difference(before.Held, after.Held)),
		c.recordedIn(difference(before.Unanswered, after.Unanswered)),
		c.foreignChanges(before, after),
		listenerChanges(before.Listeners, after.Listeners),
	)
	if old == nil || report == nil || !reflect.DeepEqual(lasting(*old), lasting(*report)) {
		return append(topics, c.networkChanged()...)
	}
	if c.networkCache != nil {
		if i := slices.IndexFunc(c.networkCache.agents, func(n *node) bool { return n.Name == name }); i >= 0 {
			c.networkCache.agents[i].report = report
		}
	}
	return topics
}

// lasting is a report without the parts that concern single addresses and ports.
func lasting(report model.Report) model.Report {
	report.Held, report.Unanswered, report.Foreign, report.Listeners = nil, nil, nil, nil
	return report
}

// difference is the addresses in one set and not the other.
func difference(a, b *netipx.IPSet) *netipx.IPSet {
	var onlyA, onlyB netipx.IPSetBuilder
	onlyA.AddSet(a)
	onlyB.AddSet(b)
	if a != nil && b != nil {
		onlyA.RemoveSet(b)
		onlyB.RemoveSet(a)
	}
	set, _ := onlyB.IPSet() // only invalid ranges fail, and sets have none
	onlyA.AddSet(set)
	set, _ = onlyA.IPSet()
	return set
}

// recordedIn touches the recorded addresses in set, by walking the smaller of the two.
func (c *Cluster) recordedIn(set *netipx.IPSet) (topics []Topic) {
	for _, r := range set.Ranges() {
		for addr := r.From(); r.Contains(addr) && len(topics) <= len(c.records); addr = addr.Next() {
			topics = append(topics, topicAddress(addr))
		}
	}
	if len(topics) <= len(c.records) {
		return topics
	}
	topics = nil
	for addr := range c.records {
		if set.Contains(addr) {
			topics = append(topics, topicAddress(addr))
		}
	}
	return topics
}

func (c *Cluster) foreignChanges(before, after *model.Report) (topics []Topic) {
	for addr := range c.squatters {
		if contains(after.Held, addr) && after.Foreign[addr] == "" && c.records[addr] != nil {
			delete(c.squatters, addr)
			topics = append(topics, TopicPoolStatus)
		}
	}
	if maps.Equal(before.Foreign, after.Foreign) {
		return topics
	}
	for addr := range before.Foreign {
		topics = append(topics, topicAddress(addr))
	}
	for addr, mac := range after.Foreign {
		if record := c.records[addr]; record != nil && !record.Published && c.network().nodeOfMAC[mac] == nil {
			c.squatters[addr] = mac
		}
		topics = append(topics, topicAddress(addr))
	}
	return append(topics, TopicPoolStatus)
}

func listenerChanges(before, after []model.Listener) (topics []Topic) {
	if slices.Equal(before, after) {
		return nil
	}
	balance := map[model.Listener]int{}
	for _, listener := range before {
		balance[listener]--
	}
	for _, listener := range after {
		balance[listener]++
	}
	for listener, count := range balance {
		if count != 0 {
			topics = append(topics, topicPort(listener.Port))
		}
	}
	return topics
}

func contains(set *netipx.IPSet, addr netip.Addr) bool { return set != nil && set.Contains(addr) }

func (c *Cluster) network() *network {
	if c.networkCache != nil {
		return c.networkCache
	}
	net := &network{
		owners: map[netip.Addr]string{}, reportedBy: map[netip.Addr]string{}, ofNode: map[netip.Addr]bool{},
		nodeOfMAC: map[string]*node{}, vips: map[netip.Addr]bool{}, apiPorts: []int32{6443},
	}
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		net.add(&node{Node: c.nodes[name], report: c.reports[name]})
	}
	for slice := range c.slicesOf[apiService] {
		for _, server := range c.endpoints[slice].APIServers {
			net.owners[server.Addr()] = cmp.Or(net.owners[server.Addr()], "the API server")
			net.apiPorts = append(net.apiPorts, int32(server.Port()))
		}
	}
	for addr := range net.vips {
		net.owners[addr] = "the API server (berth vip)"
		delete(net.ofNode, addr)
	}
	c.networkCache = net
	return net
}

func (net *network) add(n *node) {
	net.nodes = append(net.nodes, n)
	for _, item := range items(n.ExternalAddress) {
		addr, err := ipam.ParseAddr(item)
		if err != nil {
			n.annotated, n.badAnnotation = nil, err
			break
		}
		n.annotated = append(n.annotated, addr)
	}
	for _, addr := range slices.Concat(n.Internal, n.External) {
		net.reportedBy[addr] = n.Name
	}
	for _, addr := range slices.Concat(n.Internal, n.External, n.annotated, n.linkAddresses()) {
		net.owners[addr], net.ofNode[addr] = "node "+n.Name, true
	}
	if n.report == nil {
		return
	}
	net.agents = append(net.agents, n)
	net.ipvs = net.ipvs || n.report.IPVS
	for _, addr := range n.report.APIAddresses {
		net.vips[addr] = true
	}
	for _, link := range n.report.Links {
		net.addLink(n, link)
	}
}

func (net *network) addLink(n *node, link model.Link) {
	net.nodeOfMAC[link.MAC] = n
	own := func(addr netip.Addr, owner string) { net.owners[addr] = cmp.Or(net.owners[addr], owner) }
	for _, gateway := range link.Gateways {
		own(gateway, "the gateway")
	}
	for _, subnet := range link.Subnets {
		// Point-to-point subnets have no reserved addresses (RFC 3021, RFC 6164).
		if subnet.Bits() >= subnet.Addr().BitLen()-1 {
			continue
		}
		own(subnet.Masked().Addr(), "the network "+subnet.String())
		if subnet.Addr().Is4() {
			own(netipx.PrefixLastIP(subnet), "the broadcast of "+subnet.String())
		}
	}
}

func (n *node) linkAddresses() (addrs []netip.Addr) {
	if n.report == nil {
		return nil
	}
	for _, link := range n.report.Links {
		for _, prefix := range link.Addresses {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

func (net *network) holders(addr netip.Addr) []*node {
	return filter(net.agents, func(n *node) bool { return contains(n.report.Held, addr) })
}

// stranger is the MAC of a machine outside the cluster that answers for addr, if one does.
func (net *network) stranger(addr netip.Addr) string {
	for _, n := range net.agents {
		if mac := n.report.Foreign[addr]; mac != "" && !n.Lost && net.nodeOfMAC[mac] == nil {
			return mac
		}
	}
	return ""
}

// withEndpoints keeps the nodes that have a ready pod of the Service, or else one that is ending.
func (c *Cluster) withEndpoints(key model.Key, family model.Family, nodes []*node) []*node {
	ready, ending := map[string]bool{}, map[string]bool{}
	for name := range c.slicesOf[key] {
		if slice := c.endpoints[name]; slice.Family == family {
			for _, n := range slice.Ready {
				ready[n] = true
			}
			for _, n := range slice.Terminating {
				ending[n] = true
			}
		}
	}
	if found := filter(nodes, func(n *node) bool { return ready[n.Name] }); len(found) > 0 {
		return found
	}
	return filter(nodes, func(n *node) bool { return ending[n.Name] })
}

func (n *node) excluded() bool { return model.Excluded(n.Labels) }

func (n *node) included() bool { return !n.excluded() }
