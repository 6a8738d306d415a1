package reachability

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func target(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 19, 0, byte(i)}), 8080)
}

func ready(i int, node string) Endpoint       { return Endpoint{target(i), node, true, true} }
func terminating(i int, node string) Endpoint { return Endpoint{target(i), node, false, true} }
func notReady(i int, node string) Endpoint    { return Endpoint{target(i), node, false, false} }

func TestOverrides(t *testing.T) {
	tests := map[string]struct {
		endpoints []Endpoint
		want      []netip.AddrPort
	}{
		"no endpoint is on the dead node": {[]Endpoint{ready(1, "a"), ready(2, "b")}, nil},
		"the last endpoint is kept":       {[]Endpoint{ready(1, "dead"), notReady(2, "b")}, nil},
		"ready endpoints come first": {
			[]Endpoint{ready(1, "dead"), terminating(2, "a"), ready(3, "b"), ready(4, "")},
			[]netip.AddrPort{target(3), target(4)},
		},
		"a Terminating endpoint is the last resort": {
			[]Endpoint{ready(1, "dead"), terminating(2, "a")}, []netip.AddrPort{target(2)},
		},
		"kube-proxy may not know yet that the dead pod is not ready": {
			[]Endpoint{notReady(1, "dead"), ready(2, "a")}, []netip.AddrPort{target(2)},
		},
	}
	for name, test := range tests {
		overrides := Overrides([]Port{{Endpoints: test.endpoints}}, []string{"dead"})
		if len(overrides) != min(len(test.want), 1) {
			t.Errorf("%s: got %v", name, overrides)
		} else if len(overrides) == 1 && !slices.Equal(overrides[0].Targets, test.want) {
			t.Errorf("%s: got %v, want %v", name, overrides[0].Targets, test.want)
		}
	}
}

// Whatever the endpoints, connections go to a dead node only if no other serves, and never to nothing.
func TestSeededOverrides(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		down := []string{nodeName(random.IntN(4)), nodeName(random.IntN(6))}
		var port Port
		for i := range random.IntN(6) {
			newEndpoint := []func(int, string) Endpoint{ready, terminating, notReady}[random.IntN(3)]
			port.Endpoints = append(port.Endpoints, newEndpoint(i, nodeName(random.IntN(4))))
		}
		isDead := func(e Endpoint) bool { return slices.Contains(down, e.NodeName) }
		works := func(e Endpoint) bool { return e.Serving && !isDead(e) }

		overrides := Overrides([]Port{port}, down)
		needed := slices.ContainsFunc(port.Endpoints, isDead) && slices.ContainsFunc(port.Endpoints, works)
		if needed != (len(overrides) == 1) || (needed && (!port.SpansNodes() || len(overrides[0].Targets) == 0)) {
			t.Fatalf("seed %d: with %v down, %v has the overrides %v", seed, down, port, overrides)
		}
		for _, e := range port.Endpoints {
			if needed && slices.Contains(overrides[0].Targets, e.Target) && !works(e) {
				t.Fatalf("seed %d: with %v down, %v is a target", seed, down, e)
			}
		}
	}
}

func TestNodesToMonitorAreTheOthersWithTheMostEndpoints(t *testing.T) {
	port := Port{Endpoints: []Endpoint{ready(0, "self"), ready(0, "self"), ready(0, ""), ready(0, "")}}
	for i := range 2 * MaxNodes {
		port.Endpoints = append(port.Endpoints, ready(i, nodeName(i)))
	}
	port.Endpoints = append(port.Endpoints, ready(0, "n500"))
	got := NodesToMonitor([]Port{port}, "self")
	if len(got) != MaxNodes || got[0] != "n500" || got[1] != "n000" {
		t.Errorf("got %v", got)
	}
}

func TestAbandonedEndpoints(t *testing.T) {
	overridesOf := func(endpoints ...Endpoint) []Override {
		port := Port{Destination: Destination{Protocol: protocolUDP}, Endpoints: endpoints}
		return Overrides([]Port{port}, []string{"dead"})
	}
	first := overridesOf(ready(1, "dead"), ready(2, "a"), ready(3, "a"), ready(4, "b"))
	second := overridesOf(ready(1, "dead"), ready(2, "a"), terminating(3, "a"))
	tests := map[string]struct {
		before, after []Override
		want          []Destination
	}{
		"a node dies":         {nil, first, []Destination{{protocolUDP, target(1)}}},
		"nothing changes":     {first, first, nil},
		"a target goes":       {first, second, []Destination{{protocolUDP, target(4)}}},
		"the node comes back": {first, nil, nil},
	}
	for name, test := range tests {
		got := slices.Collect(maps.Keys(AbandonedEndpoints(test.before, test.after)))
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
