package steering

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

// Port is one port of a Service, on one address.
type Port struct {
	netip.AddrPort
	// Protocol is the IP protocol number.
	Protocol uint8
	// Local is true for externalTrafficPolicy: Local.
	Local bool
	// Affinity is the timeout of sessionAffinity: ClientIP, or zero.
	Affinity time.Duration
}

// Endpoint is an endpoint of a Port.
type Endpoint struct {
	Target netip.AddrPort
	// NodeName is empty for an endpoint that is on no node.
	NodeName string
	// Ready is true if the endpoint is ready. Terminating is true if it is not, but still serves.
	// An endpoint that is neither may still have connections.
	Ready, Terminating bool
}

// Route says what this node does with the packets of a Port.
type Route struct {
	Port
	// Table applies to the packets that come from clients.
	Table *Table
	// Targets lists the endpoints on this node that get new connections. With none, the node refuses those.
	Targets []netip.AddrPort
	// Declined is true if the node has ready endpoints, and yet no buckets.
	Declined bool
}

// Plan is the desired state of steering on one interface, in one family.
type Plan struct {
	// Peers lists the nodes whose steered packets are accepted.
	Peers []Peer
	// PoolAddresses lists the addresses for which peers may send such packets.
	PoolAddresses []netip.Addr
	// Routes lists the ports that this node steers.
	Routes []Route
}

// minSearched is how many nodes a Table has at least, if so many may have flows. A node without endpoints may
// have some too: those that its kube-proxy translated while it held the address.
const minSearched = 8

// Planner computes Routes from one view of the nodes on a segment.
type Planner struct {
	// nodes has this node and its proven peers, and byName their positions in it.
	nodes  []Peer
	byName map[string]int
	// tables and previousTables hold the Tables of this Planner and the last, by their shares.
	tables, previousTables map[string]*Table
}

// NewPlanner returns a Planner for the node self. It takes over the Tables of previous, which may be nil.
func NewPlanner(self Peer, peers []Peer, family Family, previous *Planner) *Planner {
	self.Node = Self
	p := &Planner{nodes: []Peer{self}, byName: map[string]int{self.Name: 0}, tables: map[string]*Table{}}
	for _, peer := range peers {
		if peer.Paths[family].IsProven() {
			p.byName[peer.Name] = len(p.nodes)
			p.nodes = append(p.nodes, peer)
		}
	}
	if previous != nil {
		p.previousTables = previous.tables
	}
	return p
}

// HasPeers reports whether there is any node to steer to.
func (p *Planner) HasPeers() bool { return len(p.nodes) > 1 }

// Reaches reports whether the named node is this node or one that it steers to.
func (p *Planner) Reaches(nodeName string) bool {
	_, found := p.byName[nodeName]
	return found
}

// find returns the position of a node to which a port can be steered.
func (p *Planner) find(nodeName string, port Port) (position int, reached bool) {
	position, reached = p.byName[nodeName]
	return position, reached && !covers(p.nodes[position].Absent, port.Addr())
}

// Route returns the Route of a port.
func (p *Planner) Route(port Port, endpoints []Endpoint) Route {
	chosen := p.choose(port, endpoints)
	route := Route{Port: port, Table: p.table(p.shares(port, chosen, endpoints))}
	for _, endpoint := range chosen {
		if endpoint.NodeName == p.nodes[0].Name {
			route.Targets = append(route.Targets, endpoint.Target)
		}
	}
	isOwnAndReady := func(endpoint Endpoint) bool { return endpoint.Ready && endpoint.NodeName == p.nodes[0].Name }
	route.Declined = len(route.Targets) == 0 && slices.ContainsFunc(endpoints, isOwnAndReady)
	return route
}

// SearchOnlyRoute returns a Route that leaves all new connections to kube-proxy, and still finds the old ones.
func (p *Planner) SearchOnlyRoute(port Port, endpoints []Endpoint) Route {
	return Route{Port: port, Table: p.table(p.shares(port, nil, endpoints))}
}

// preference ranks endpoints. Only those with the highest preference get new connections.
type preference int

const (
	unusable preference = iota
	terminatingOnExcludedNode
	terminating
	readyOnExcludedNode
	ready
)

// choose returns the endpoints that get new connections.
func (p *Planner) choose(port Port, endpoints []Endpoint) (chosen []Endpoint) {
	best := terminatingOnExcludedNode
	for _, endpoint := range endpoints {
		rank := p.preferenceOf(port, endpoint)
		if rank > best {
			best = rank
			chosen = nil
		}
		if rank == best {
			chosen = append(chosen, endpoint)
		}
	}

	// Under externalTrafficPolicy: Cluster, kube-proxy may yet reach a ready endpoint on a faulty node.
	anyReady := slices.ContainsFunc(endpoints, func(endpoint Endpoint) bool { return endpoint.Ready })
	if !port.Local && best != ready && anyReady {
		return nil
	}
	return chosen
}

// preferenceOf ranks an endpoint. Under externalTrafficPolicy: Cluster any node's pods serve, as they do through
// kube-proxy. Under Local, only those of a node that could hold the address do, in the order of the election.
func (p *Planner) preferenceOf(port Port, endpoint Endpoint) preference {
	var rank preference
	switch {
	case endpoint.Ready:
		rank = ready
	case endpoint.Terminating:
		rank = terminating
	default:
		return unusable
	}

	i, reached := p.find(endpoint.NodeName, port)
	switch {
	case reached && covers(p.nodes[i].Faulty, port.Addr()):
		return unusable
	case !port.Local:
		return rank
	case !reached || covers(p.nodes[i].Unselected, port.Addr()):
		return unusable
	case p.nodes[i].Excluded:
		return rank - 1
	default:
		return rank
	}
}

// shares weighs each node by its chosen endpoints. kube-proxy gets the share of those that steering cannot reach.
func (p *Planner) shares(port Port, chosen, all []Endpoint) (shares []Share) {
	weights := make([]int, len(p.nodes))
	unreached := 0
	for _, endpoint := range chosen {
		if i, reached := p.find(endpoint.NodeName, port); reached {
			weights[i]++
		} else {
			unreached++
		}
	}
	if unreached > 0 {
		shares = append(shares, Share{Node: KubeProxy, Weight: unreached})
	}

	// In a rollout, the node of the only ready pod may be the last to learn of it, and refuses connections until then.
	// Under externalTrafficPolicy: Local, only a node with another serving pod can take those.
	needsStandIn := port.Local && len(chosen) > 0
	hasEndpoints := make([]bool, len(p.nodes))
	canStandIn := make([]bool, len(p.nodes))
	for _, endpoint := range all {
		if i, reached := p.find(endpoint.NodeName, port); reached {
			hasEndpoints[i] = true
			isSpare := weights[i] == 0 && p.preferenceOf(port, endpoint) != unusable
			canStandIn[i] = canStandIn[i] || (needsStandIn && isSpare)
		}
	}
	for i, node := range p.nodes {
		if hasEndpoints[i] {
			shares = append(shares, Share{ID: node.ID, Node: node.Node, Weight: weights[i], IsStandIn: canStandIn[i]})
		}
	}
	for i, node := range p.nodes {
		mayHaveFlows := node.MayHaveFlows && !covers(node.Absent, port.Addr())
		if !hasEndpoints[i] && mayHaveFlows && len(shares) < minSearched {
			shares = append(shares, Share{ID: node.ID, Node: node.Node})
		}
	}
	return shares
}

// table returns the Table for the shares. It computes one only if no other port has the same shares.
func (p *Planner) table(shares []Share) *Table {
	var key []byte
	for _, share := range shares {
		key = binary.BigEndian.AppendUint64(key, share.ID)
		key = binary.AppendUvarint(append(key, byte(share.Node)), uint64(share.Weight))
		key = strconv.AppendBool(key, share.IsStandIn)
	}
	table := p.tables[string(key)]
	if table == nil {
		table = p.previousTables[string(key)]
	}
	if table == nil {
		table = NewTable(shares)
	}
	p.tables[string(key)] = table
	return table
}
