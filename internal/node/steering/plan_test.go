package steering

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"go4.org/netipx"
)

var testAddr = netip.MustParseAddr("198.18.1.1")

// testNodes are this node and its peers. Each is named for its condition.
func testNodes() []Peer {
	covering := []netipx.IPRange{netipx.IPRangeFrom(testAddr, testAddr)}
	nodes := []Peer{
		{Advertisement: Advertisement{Name: "self"}},
		{Advertisement: Advertisement{Name: "peer"}},
		{Advertisement: Advertisement{Name: "excluded", Excluded: true}},
		{Advertisement: Advertisement{Name: "unselected", Unselected: covering}},
		{Advertisement: Advertisement{Name: "faulty", Faulty: covering}},
		{Advertisement: Advertisement{Name: "absent", Absent: covering, MayHaveFlows: true}},
		{Advertisement: Advertisement{Name: "down"}},
		{Advertisement: Advertisement{Name: "failed"}},
	}
	for i := range nodes {
		nodes[i].ID = uint64(i + 1)
		nodes[i].Node = Self + Node(i)
		nodes[i].Paths[IPv4] = map[string]PathState{"down": Down, "failed": Failed}[nodes[i].Name]
		if nodes[i].Paths[IPv4] == Untested {
			nodes[i].Paths[IPv4] = Up
		}
	}
	return nodes
}

// parseEndpoints reads node names. The suffix "~" makes an endpoint Terminating, and "!" not ready.
func parseEndpoints(text string) (endpoints []Endpoint) {
	for i, word := range strings.Fields(text) {
		name := strings.TrimRight(word, "~!")
		endpoints = append(endpoints, Endpoint{
			Target:      netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 19, 0, byte(i)}), 8080),
			NodeName:    name,
			Ready:       name == word,
			Terminating: strings.HasSuffix(word, "~"),
		})
	}
	return endpoints
}

func TestWhichNodesGetNewConnections(t *testing.T) {
	cases := []struct{ endpoints, cluster, local string }{
		{"self peer", "peer self", "peer self"},
		{"self~ peer", "peer", "peer"},
		{"self~ peer~ down!", "peer self", "peer self"},
		{"self! peer!", "", ""},
		{"peer down", "down peer", "down peer"},
		{"peer excluded unselected", "excluded peer unselected", "peer"},
		{"peer~ excluded unselected", "excluded unselected", "excluded"},
		{"peer~ unselected", "unselected", "peer"},
		{"peer faulty", "peer", "peer"},
		{"peer~ faulty", "", "peer"},
		{"peer failed absent elsewhere", "kube-proxy peer", "peer"},
		{"self~ elsewhere", "kube-proxy", "self"},
	}
	nodes := testNodes()
	for _, c := range cases {
		for local, want := range map[bool]string{false: c.cluster, true: c.local} {
			port := Port{AddrPort: netip.AddrPortFrom(testAddr, 80), Local: local}
			route := NewPlanner(nodes[0], nodes[1:], IPv4, nil).Route(port, parseEndpoints(c.endpoints))
			if slices.Contains(route.Table.Search, nodes[5].Node) {
				t.Errorf("%q: the node %s is searched", c.endpoints, nodes[5].Name)
			}
			var names []string
			for node := range maps.Keys(countBuckets(route.Table)) {
				if node == KubeProxy {
					names = append(names, "kube-proxy")
				} else {
					names = append(names, nodes[node-Self].Name)
				}
			}
			slices.Sort(names)
			if got := strings.Join(names, " "); got != want ||
				(len(route.Targets) > 0) != slices.Contains(names, "self") {
				t.Errorf("%q, Local %t: got %q and the targets %v, want %q", c.endpoints, local, got, route.Targets,
					want)
			}
		}
	}
}

func TestWhichNodeStandsIn(t *testing.T) {
	nodes := testNodes()
	for endpoints, want := range map[string]Node{
		"self~ peer":       Self,
		"self peer~":       nodes[1].Node,
		"self excluded":    nodes[2].Node,
		"self self~ peer":  KubeProxy,
		"self! peer":       KubeProxy,
		"self faulty~":     KubeProxy,
		"self unselected~": KubeProxy,
	} {
		planner := NewPlanner(nodes[0], nodes[1:], IPv4, nil)
		port := Port{AddrPort: netip.AddrPortFrom(testAddr, 80)}
		if got := planner.Route(port, parseEndpoints(endpoints)).Table.StandIn; got != KubeProxy {
			t.Errorf("%q: got node %d under the policy Cluster", endpoints, got)
		}
		port.Local = true
		if got := planner.Route(port, parseEndpoints(endpoints)).Table.StandIn; got != want {
			t.Errorf("%q: got node %d, want %d", endpoints, got, want)
		}
	}
}

func TestNodesThatMayHaveOldFlowsAreSearched(t *testing.T) {
	nodes := testNodes()[:2]
	for i := range 20 {
		peer := Peer{ID: uint64(100 + i), Node: Node(10 + i), Paths: [2]PathState{Up}}
		peer.Name = strings.Repeat("x", i+1)
		peer.MayHaveFlows = i > 0
		nodes = append(nodes, peer)
	}
	last := nodes[len(nodes)-1]
	planner := NewPlanner(nodes[0], nodes[1:], IPv4, nil)
	port := Port{AddrPort: netip.AddrPortFrom(testAddr, 80)}
	endpoints := parseEndpoints("peer " + last.Name + "!")
	for _, route := range []Route{planner.Route(port, endpoints), planner.SearchOnlyRoute(port, endpoints)} {
		search := route.Table.Search
		if search[1] != last.Node || search[2] != nodes[3].Node || len(search) > minSearched {
			t.Errorf("the search goes to %v", search)
		}
	}
}

func TestPortsWithTheSameNodesShareATable(t *testing.T) {
	nodes := testNodes()
	first := NewPlanner(nodes[0], nodes[1:], IPv4, nil)
	table := first.Route(Port{Protocol: 6}, parseEndpoints("self peer")).Table
	next := NewPlanner(nodes[0], nodes[1:], IPv4, first)
	if next.Route(Port{Protocol: 17}, parseEndpoints("peer self")).Table != table {
		t.Error("the same nodes gave another table")
	}
	if next.Route(Port{}, parseEndpoints("peer peer self")).Table == table {
		t.Error("other weights gave the same table")
	}
}

func TestCoverRuns(t *testing.T) {
	var addrs []netip.Addr
	matches := map[netip.Addr]bool{}
	for _, word := range strings.Fields("+192.0.2.1 +192.0.2.9 -192.0.2.10 +192.0.2.11 +2001:db8::1") {
		addr := netip.MustParseAddr(word[1:])
		addrs = append(addrs, addr)
		matches[addr] = word[0] == '+'
	}
	ranges := CoverRuns(addrs, matches)
	for _, addr := range addrs {
		if covers(ranges, addr) != matches[addr] || len(ranges) != 3 {
			t.Fatalf("%s: got %v", addr, ranges)
		}
	}
}
