package netconf

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"

	"berth.dev/berth/internal/node/steering"
)

// This file has the sets and maps of a steering table. The rules never change. A steering.Plan changes only elements.

const (
	// flowLifetime is how long the holder remembers where an idle flow was found. After that it searches again.
	flowLifetime = 5 * time.Minute
	// udpSearchPeriod is how long after a change each unknown UDP flow is searched for. A flow that is idle for so
	// long has left conntrack, whose timeout is 120 seconds, or 180 on old kernels.
	udpSearchPeriod = 3 * time.Minute
	// resetDelay is how long after a node has gone down or come up no connection is reset for being nowhere.
	resetDelay = 10 * time.Second
	// A connection is nowhere if a packet comes between copyRoundTrip and missedLifetime after all peers got a copy.
	copyRoundTrip  = time.Second
	missedLifetime = 30 * time.Second
	// foundLifetime is how long a node that is thought to be down is trusted to have a flow, since it last said so.
	// The flow is then searched for again, and must no longer count as missed.
	foundLifetime = missedLifetime + 10*time.Second
	// answerTime is how long a pod may take to answer a new connection. It ends before TCP sends a SYN again.
	answerTime = 900 * time.Millisecond
	// triedLifetime covers the pause before a client sends a lost first packet again.
	triedLifetime = 10 * time.Second
	// BlockedLifetime is how long pods count as blocked, once the node has dropped new connections to them.
	// It is short, because the cause may be brief: a firewall's reload, or a new pod whose policy is not in place yet.
	BlockedLifetime = 30 * time.Second

	// standInPosition is where the map search has a table's stand-in: after the longest search list.
	standInPosition = steering.MaxAsks

	// maxRemembered limits each set that has an element for each flow or client.
	maxRemembered = 1 << 18
)

// affinityTimeouts lists the timeouts for which the rules remember a client. A Service's is rounded up to one of them.
// Kubernetes' default is 3 hours, and it allows up to a day.
var affinityTimeouts = [...]time.Duration{
	10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 3 * time.Hour, 24 * time.Hour,
}

// The rules pass a value from one to the next in the packet's priority, which is unused until the packet is routed.
// Its mark would do too, but other programs keep their own values there. The highest byte says what the value is.
// Under sessionAffinity it is also, within one chain, the ID of an endpoint.
const (
	kindMask = 0xff000000
	// kindTable, plus one more than the position in steering.BucketCounts, is for the ID of a steering.Table.
	kindTable = 0x80000000
	// kindTargets, plus the number of slots, is for the ID of a list of endpoints on this node.
	kindTargets     = 0xa0000000
	kindTargetsMask = 0xe0000000
	// kindNode is for a steering.Node, which is in the lowest byte.
	kindNode = 0xde000000
	kindStep = 0x01000000

	// flagMayFragment, with kindNode, says that the client of an IPv4 packet did not set Don't Fragment.
	flagMayFragment = 0x100
)

// A list of up to maxExactSlots endpoints has a slot for each. A longer one is repeated over manySlots.
const (
	maxExactSlots = 16
	manySlots     = 2048
)

// The names of the sets that the agent reads.
const (
	steeredSet = "steered"
	blockedSet = "blocked"
)

// steerSets holds the sets and maps of one steering table.
type steerSets struct {
	// peers maps a peer's MAC to its node, and nextHops a node to its address. proven has the nodes to steer to.
	peers, nextHops, proven *set
	// peerMACs has the keys of peers, since a map cannot serve as a set before Linux 6.5.
	peerMACs *set
	// pool has the addresses for which peers may send steered packets, and steered those that this node steers.
	pool, steered *set
	// tables maps a port to its table. buckets and search map a table and a number to a node.
	tables, buckets, search *set
	// local and affinity have the ports with externalTrafficPolicy: Local and with sessionAffinity: ClientIP.
	local, affinity *set
	// serving maps a port to its list of endpoints on this node. slots maps a list and a number to an endpoint.
	serving, slots *set
	// For sessionAffinity, affinitySlots is like slots and has the endpoints' IDs.
	// affinityTargets maps a port and such an ID to the endpoint.
	affinitySlots, affinityTargets *set
	// byTimeout has the ports of each of affinityTimeouts.
	byTimeout [len(affinityTimeouts)]*set

	// Commands keep the following sets. Those that are keyed by the EtherType are flags.

	// running expires if the agent is gone. The node then only serves the connections that it has.
	running *set
	down    *set
	// changed has the addresses whose UDP flows may be on other nodes than their buckets say. allChanged says that of
	// every address. unsettled keeps connections from being reset.
	changed, allChanged, unsettled *set

	// Packets keep the following sets.

	// flows maps a flow that is not on its bucket's node to the node that has it. justFound pairs those
	// lately found with their nodes.
	flows, justFound *set
	// missed and justMissed have the flows for which all peers got a copy.
	missed, justMissed *set
	// clients maps a port and a client to the ID of its endpoint, for sessionAffinity.
	clients *set
	// tried has the endpoints that new connections were translated to, and justTried those for which that has only
	// just begun. passed has those that a connection has reached.
	// blocked has the lists with an endpoint that was tried in vain.
	tried, justTried, passed, blocked *set
	// searchRates, copyRates and errorRates limit each address's searches, copies to all peers, and ICMP errors.
	searchRates, copyRates, errorRates *set
}

func (t *table) addSteerSets(f family) steerSets {
	concat := nftables.MustConcatSetType
	id := nftables.TypeClassID
	port := nftables.TypeInetService
	protocol := nftables.TypeInetProto
	number := nftables.TypeMark
	flag := nftables.TypeEtherType
	address := f.addressType
	servicePort := concat(address, protocol, port)
	flow := concat(address, protocol, port, address, port)

	// A key has at most five fields, so the protocol is left out here.
	flowAndNode := concat(address, port, address, port, id)

	expiring := func(s *set, timeout time.Duration) *set {
		s.timeout = timeout
		s.size = maxRemembered
		return s
	}
	sets := steerSets{
		peers:    t.addMap("peers", nftables.TypeEtherAddr, id),
		peerMACs: t.addSet("peer_macs", nftables.TypeEtherAddr),
		nextHops: t.addMap("next_hops", id, address),
		proven:   t.addSet("proven", id),
		pool:     t.addSet("pool", address),
		steered:  t.addSet(steeredSet, address),
		tables:   t.addMap("tables", servicePort, id),
		buckets:  t.addMap("buckets", concat(id, number), id),
		search:   t.addMap("search", concat(id, number), id),
		local:    t.addSet("local_ports", servicePort),
		affinity: t.addSet("affinity_ports", servicePort),
		serving:  t.addMap("serving", servicePort, id),
		slots:    t.addMap("slots", concat(id, number), f.targetType()),

		affinitySlots:   t.addMap("affinity_slots", concat(id, number), id),
		affinityTargets: t.addMap("affinity_targets", concat(address, protocol, port, id), f.targetType()),

		running:    expiring(t.addSet("running", flag), AddressLifetime),
		down:       expiring(t.addSet("down", id), AddressLifetime),
		changed:    expiring(t.addSet("changed", address), udpSearchPeriod),
		allChanged: expiring(t.addSet("all_changed", flag), udpSearchPeriod),
		unsettled:  expiring(t.addSet("unsettled", flag), resetDelay),

		flows:      expiring(t.addMap("flows", flow, id), flowLifetime),
		justFound:  expiring(t.addSet("just_found", flowAndNode), foundLifetime),
		missed:     expiring(t.addSet("missed", flow), missedLifetime),
		justMissed: expiring(t.addSet("just_missed", flow), copyRoundTrip),
		clients:    expiring(t.addMap("clients", concat(address, protocol, port, address), id), 24*time.Hour),
		tried:      expiring(t.addSet("tried", f.targetType()), triedLifetime),
		justTried:  expiring(t.addSet("just_tried", f.targetType()), answerTime),
		// passed outlasts tried, or an endpoint that gets no more connections would look blocked.
		passed:      expiring(t.addSet("passed", f.targetType()), triedLifetime+time.Second),
		blocked:     expiring(t.addSet(blockedSet, id), BlockedLifetime),
		searchRates: expiring(t.addSet("search_rates", address), time.Minute),
		copyRates:   expiring(t.addSet("copy_rates", address), time.Minute),
		errorRates:  expiring(t.addSet("error_rates", address), time.Minute),
	}
	for i, timeout := range affinityTimeouts {
		sets.byTimeout[i] = t.addSet(fmt.Sprintf("affinity_%d", int(timeout.Seconds())), servicePort)
	}
	for _, s := range []*set{sets.nextHops, sets.proven, sets.down, sets.blocked} {
		s.hostByteOrder = true
	}
	return sets
}

func nodeValue(node steering.Node) uint32 { return kindNode | uint32(node) }

// numberKey concatenates 32-bit numbers, as a key or a value.
func numberKey(numbers ...uint32) string {
	var key []byte
	for _, number := range numbers {
		key = append(key, nativeEndian32(number)...)
	}
	return string(key)
}

// numberedPlan is a plan with the IDs of its tables and lists. Ports that have the same ones share their elements.
// An ID is a hash of the contents, so it stays the same from one plan to the next, and across a restart.
type numberedPlan struct {
	steering.Plan
	tables  map[uint32]*steering.Table
	targets map[uint32][]netip.AddrPort
	// tableIDs and targetsIDs have the IDs for each of Routes. The latter is zero for a route without targets.
	tableIDs, targetsIDs []uint32
}

func numberPlan(plan steering.Plan) *numberedPlan {
	p := &numberedPlan{Plan: plan, tables: map[uint32]*steering.Table{}, targets: map[uint32][]netip.AddrPort{}}
	tableIDs := map[*steering.Table]uint32{}
	for _, route := range plan.Routes {
		if tableIDs[route.Table] == 0 {
			tableIDs[route.Table] = p.addTable(route.Table)
		}
		p.tableIDs = append(p.tableIDs, tableIDs[route.Table])
		p.targetsIDs = append(p.targetsIDs, p.addTargets(route.Targets))
	}
	return p
}

func (p *numberedPlan) addTable(added *steering.Table) uint32 {
	var contents []byte
	for _, node := range slices.Concat(added.Buckets, added.Search, []steering.Node{added.StandIn}) {
		contents = append(contents, byte(node))
	}
	kind := tableKind(len(added.Buckets))
	for hash := crc32.ChecksumIEEE(contents); ; hash++ {
		id := kind | hash&^kindMask
		if p.tables[id] == nil {
			p.tables[id] = added
			return id
		}
	}
}

func (p *numberedPlan) addTargets(targets []netip.AddrPort) uint32 {
	if len(targets) == 0 {
		return 0
	}
	var contents []byte
	for _, target := range targets {
		contents = append(contents, targetValue(target)...)
	}
	kind := targetsKind(len(targets))
	for hash := crc32.ChecksumIEEE(contents); ; hash++ {
		id := kind | hash&^kindMask
		if p.targets[id] == nil || slices.Equal(p.targets[id], targets) {
			p.targets[id] = targets
			return id
		}
	}
}

func tableKind(bucketCount int) uint32 {
	return kindTable + kindStep*uint32(1+slices.Index(steering.BucketCounts[:], bucketCount))
}

func targetsKind(count int) uint32 { return kindTargets + kindStep*uint32(min(count, maxExactSlots+1)) }

// slotCount returns the number of slots of a list with this many endpoints.
func slotCount(count int) int {
	if count > maxExactSlots {
		return manySlots
	}
	return count
}

// fill adds a plan's elements to the sets. It leaves out the tables and lists that the other plan has too, since they
// are many, and only the difference between the two plans is needed. A Planner gives equal tables the same pointer.
func (s steerSets) fill(plan, other *numberedPlan, family steering.Family) {
	for _, peer := range plan.Peers {
		node := numberKey(nodeValue(peer.Node))
		s.peers.put(string(peer.MAC[:]), node)
		s.peerMACs.keys[string(peer.MAC[:])] = true
		s.nextHops.put(node, string(peer.NextHops[family].AsSlice()))
		if peer.Paths[family].IsProven() {
			s.proven.keys[node] = true
		}
	}
	for _, addr := range plan.PoolAddresses {
		s.pool.addAddress(addr)
	}
	for i, route := range plan.Routes {
		s.addRoute(route, plan.tableIDs[i], plan.targetsIDs[i])
	}

	for id, added := range plan.tables {
		if other.tables[id] == added {
			continue
		}
		for bucket, node := range added.Buckets {
			s.buckets.put(numberKey(id, uint32(bucket)), numberKey(nodeValue(node)))
		}
		for i, node := range added.Search {
			s.search.put(numberKey(id, uint32(i)), numberKey(nodeValue(node)))
		}
		if added.StandIn != steering.KubeProxy {
			s.search.put(numberKey(id, standInPosition), numberKey(nodeValue(added.StandIn)))
		}
	}
	for id, targets := range plan.targets {
		if slices.Equal(other.targets[id], targets) {
			continue
		}
		for slot := range slotCount(len(targets)) {
			s.slots.put(numberKey(id, uint32(slot)), targetValue(targets[slot%len(targets)]))
		}
	}
}

func (s steerSets) addRoute(route steering.Route, tableID, targetsID uint32) {
	key := portKey(route.Addr(), Port{Protocol: route.Protocol, Number: route.Port.Port()})
	s.steered.addAddress(route.Addr())
	s.tables.put(key, numberKey(tableID))
	if route.Local {
		s.local.keys[key] = true
	}
	if targetsID != 0 {
		s.serving.put(key, numberKey(targetsID))
	}
	if route.Affinity > 0 {
		i, _ := slices.BinarySearch(affinityTimeouts[:], route.Affinity)
		s.byTimeout[min(i, len(s.byTimeout)-1)].keys[key] = true
		s.affinity.keys[key] = true
		for slot := range slotCount(len(route.Targets)) {
			target := targetValue(route.Targets[slot%len(route.Targets)])
			id := numberKey(crc32.ChecksumIEEE([]byte(target)))
			s.affinitySlots.put(numberKey(targetsID, uint32(slot)), id)
			s.affinityTargets.put(key+id, target)
		}
	}
}
