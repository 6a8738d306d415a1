package reachability

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

const (
	// idleInterval is the time between steps while no node's state is in doubt, and urgentInterval while one's is.
	idleInterval   = 250 * time.Millisecond
	urgentInterval = 100 * time.Millisecond
	// probesPerStep bounds the load, whatever the number of nodes. At most maxUrgentProbes of them go to nodes whose
	// state is in doubt. The rest go to the other nodes in turn.
	probesPerStep   = 8
	maxUrgentProbes = 6
	// missesUntilDown probes in a row must be lost before a node is down.
	missesUntilDown = 6
	// answersUntilUp probes in a row must be answered before it is up again.
	answersUntilUp = 3
	// maxDownTime is how long a node stays down while the API server is reachable. Kubernetes has removed a dead node's
	// endpoints by then. If it has not, the node is probably alive, and a firewall has begun to drop the probes.
	maxDownTime = 3 * time.Minute
)

// State is what is known of a node. It is saved in a file, so its values must not change.
type State string

const (
	// Unknown is the state of a node that has not answered yet. A firewall may drop its probes, so it is not judged.
	Unknown State = ""
	// Up is the state of a node that has answered.
	Up State = "up"
	// Down is the state of a node that was up, and has stopped answering.
	Down State = "down"
)

// Node is another node of the cluster.
type Node struct {
	Name string `json:"name"`
	// Addr is where its probes go.
	Addr  netip.Addr `json:"address"`
	State State      `json:"state,omitempty"`
}

// Monitor finds out which nodes are down. Its zero value monitors none.
type Monitor struct {
	// nodes is sorted by name, and next is the index of the one whose turn it is to be probed.
	nodes []*monitoredNode
	next  int
	// probed lists the nodes that the last step sent a probe to.
	probed []*monitoredNode
	// witness is the node that answered last. It is probed along with those in doubt, to show that this node's own
	// network works.
	witness *monitoredNode
}

// answersUntilTrusted is more than the burst that a firewall's limit on echo requests usually allows.
const answersUntilTrusted = 20

type monitoredNode struct {
	Node
	// answers counts the probes in a row that were answered.
	answers int
	// mayLimitProbes is true once the node has been down for longer than Kubernetes would have allowed a dead one.
	mayLimitProbes bool
	// misses counts the probes, since the node's last answer, that were lost while another node answered.
	misses int
	// sharedMisses counts the probes in a row that were lost while no node answered. The fault may be this node's own.
	sharedMisses int
	// downFor is how long the node has been down with the API server reachable throughout.
	downFor time.Duration
}

// NewMonitor returns a Monitor that continues from what an earlier one's Nodes returned.
func NewMonitor(nodes []Node) *Monitor {
	m := &Monitor{}
	for _, node := range nodes {
		m.nodes = append(m.nodes, &monitoredNode{Node: node})
	}
	return m
}

// SetNodes replaces the nodes to monitor, which are given by name. A node keeps its state unless its address changes.
func (m *Monitor) SetNodes(addrs map[string]netip.Addr) {
	previous := map[string]*monitoredNode{}
	for _, node := range m.nodes {
		previous[node.Name] = node
	}
	m.nodes = nil
	m.witness = nil
	for _, name := range slices.Sorted(maps.Keys(addrs)) {
		node := previous[name]
		if node == nil || node.Addr != addrs[name] {
			node = &monitoredNode{Node: Node{Name: name, Addr: addrs[name]}}
		}
		m.nodes = append(m.nodes, node)
	}
}

// Nodes lists the monitored nodes, sorted by name.
func (m *Monitor) Nodes() (nodes []Node) {
	for _, node := range m.nodes {
		nodes = append(nodes, node.Node)
	}
	return nodes
}

// Down names the nodes that are down, in order.
func (m *Monitor) Down() (names []string) {
	for _, node := range m.nodes {
		if node.State == Down {
			names = append(names, node.Name)
		}
	}
	return names
}

// Count returns the number of nodes in a state.
func (m *Monitor) Count(state State) (count int) {
	for _, node := range m.nodes {
		if node.State == state {
			count++
		}
	}
	return count
}

// Step is the result of [Monitor.Step].
type Step struct {
	// Probes lists the addresses to send a probe to now.
	Probes []netip.Addr
	// Delay is how long to wait for their answers before the next step.
	Delay time.Duration
	// Changed is true if the state of some node has changed.
	Changed bool
}

// Step takes the addresses that have answered since the last step, and the Delay that the last step asked for.
// The Monitor counts probes and not time, so a pause of the caller makes no node seem down.
func (m *Monitor) Step(elapsed time.Duration, answered []netip.Addr, apiReachable bool) Step {
	step := Step{Delay: idleInterval}
	witnessed := m.canBlameSilentNodes(answered)
	for _, node := range m.nodes {
		before := node.State
		switch {
		case slices.Contains(answered, node.Addr): // A late answer counts too.
			node.recordAnswer()
			m.witness = node
		case slices.Contains(m.probed, node):
			node.recordMiss(witnessed)
		case witnessed:
			node.sharedMisses = min(node.sharedMisses, 1) // Its silence can be judged now, so it is in doubt again.
		}
		node.age(elapsed, apiReachable)
		step.Changed = step.Changed || node.State != before
	}

	isUrgent := m.chooseProbes()
	if isUrgent {
		step.Delay = urgentInterval
	}
	for _, node := range m.probed {
		step.Probes = append(step.Probes, node.Addr)
	}
	return step
}

// chooseProbes fills probed, and reports whether some node is in doubt.
func (m *Monitor) chooseProbes() (isUrgent bool) {
	m.probed = m.probed[:0]
	probe := func(node *monitoredNode) {
		if !slices.Contains(m.probed, node) {
			m.probed = append(m.probed, node)
		}
	}
	for _, node := range m.nodes {
		if node.isInDoubt() && len(m.probed) < maxUrgentProbes {
			probe(node)
		}
	}
	isUrgent = len(m.probed) > 0
	if isUrgent && m.witness != nil {
		probe(m.witness)
	}
	for turns := 0; turns < len(m.nodes) && len(m.probed) < probesPerStep; turns++ {
		m.next = (m.next + 1) % len(m.nodes)
		probe(m.nodes[m.next])
	}
	return isUrgent
}

// canBlameSilentNodes reports whether a lost probe counts against its node. If several nodes fall silent together and
// none answers, the fault is more likely this node's own. With only one node up there is no other to compare it with.
func (m *Monitor) canBlameSilentNodes(answered []netip.Addr) bool {
	up := 0
	for _, node := range m.nodes {
		if slices.Contains(answered, node.Addr) {
			return true
		}
		if node.State == Up {
			up++
		}
	}
	return up == 1
}

func (n *monitoredNode) recordAnswer() {
	n.misses = 0
	n.sharedMisses = 0
	needed := 1
	if n.State == Down {
		needed = answersUntilUp
	} else if n.mayLimitProbes {
		needed = answersUntilTrusted
	}
	n.answers = min(n.answers+1, needed)
	if n.answers == needed {
		n.State = Up
	}
}

func (n *monitoredNode) recordMiss(witnessed bool) {
	n.answers = 0
	switch {
	case n.State != Up:
	case !witnessed:
		n.sharedMisses = min(n.sharedMisses+1, missesUntilDown)
	default:
		n.sharedMisses = 0
		n.misses++
		if n.misses == missesUntilDown {
			n.State = Down
		}
	}
}

// age ends the state Down once it has lasted for maxDownTime.
func (n *monitoredNode) age(elapsed time.Duration, apiReachable bool) {
	if n.State != Down || !apiReachable {
		n.downFor = 0
		return
	}
	n.downFor += elapsed
	if n.downFor >= maxDownTime {
		n.State = Unknown
		n.mayLimitProbes = true
	}
}

// isInDoubt reports whether a few more probes may change the node's state.
func (n *monitoredNode) isInDoubt() bool {
	if n.State == Up {
		return n.misses+n.sharedMisses > 0 && n.sharedMisses < missesUntilDown
	}
	return n.State == Down && n.answers > 0
}
