package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// steer serves web from a Pool, with n1 as the holder, in a cluster of three nodes that steer to each other.
func steer(f *fixture) {
	f.Nodes = append(f.Nodes, model.Node{Name: "n3", Ready: true, Labels: map[string]string{}})
	third := model.NodeReport{Node: "n3", Forwarding: true, Interfaces: slices.Clone(f.Reports[1].Interfaces)}
	third.Interfaces[0].MAC = "02:00:00:00:00:03"
	third.Interfaces[0].Addresses = []netip.Prefix{netip.MustParsePrefix("198.18.0.13/16")}
	f.Reports = append(f.Reports, third)
	for i := range f.Reports {
		peers := slices.Delete([]string{"n1", "n2", "n3"}, i, i+1)
		f.Reports[i].Steering = []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Peers: peers}}
	}
	f.serveFromPool()
}

// steeringOf returns the steering report of the node with the given index.
func (f *fixture) steeringOf(node int) *model.SteeringReport { return &f.Reports[node].Steering[0] }

// podsOn returns a step that gives web a ready pod on each of the nodes.
func podsOn(nodes ...string) func(*fixture) {
	return func(f *fixture) {
		f.EndpointSlices = []model.EndpointSlice{{Slice: web, Service: "web", Family: model.IPv4, ReadyNodes: nodes}}
	}
}

func makeLocal(f *fixture) { f.web().Local = true }

func turnSteeringOff(f *fixture) { f.Pools[0].SteeringOff = true }

func failTestsToN3(f *fixture) {
	f.steeringOf(0).Peers = []string{"n2"}
	f.steeringOf(0).Failed = []string{"n3"}
}

func findN3Down(f *fixture) { f.steeringOf(0).Down = []string{"n3"} }

func declineOnN3(f *fixture) { f.steeringOf(2).Declined = ipam.Expand([]string{"198.18.1.1"}) }

func declineEverywhere(f *fixture) {
	for i := range f.Reports {
		f.steeringOf(i).Declined = ipam.Expand([]string{"198.18.1.1"})
	}
}

// handOver returns a step that puts the nodes with the given indexes in a migration's handover.
func handOver(nodes ...int) func(*fixture) {
	return func(f *fixture) {
		f.steeringOf(0).Peers = []string{"n2"}
		for _, i := range nodes {
			f.Reports[i].Handover = true
			f.Reports[i].Steering = nil
		}
	}
}

func moveN3ToAnotherSubnet(f *fixture) {
	f.steeringOf(0).Peers = []string{"n2"}
	f.Reports[2].Interfaces[0].Subnets = []netip.Prefix{netip.MustParsePrefix("198.19.0.0/16")}
	f.Reports[2].Steering = nil
}

func TestSteeringLimits(t *testing.T) {
	cases := []struct {
		name  string
		setUp func(*fixture)
		// want is a part of the remark. If it is empty, there must be no limit.
		want         string
		wantNodes    []string
		wantExpected bool
	}{
		{name: "steering works", setUp: func(*fixture) {}},
		{name: "a peer is down", setUp: findN3Down},
		{name: "a peer declines", setUp: declineOnN3},
		{name: "a handover", setUp: handOver(0, 1, 2)},
		{name: "a handover has yet to end on one node", setUp: handOver(2)},
		{
			name:      "every node with pods declines",
			setUp:     inOrder(podsOn("n3"), declineOnN3),
			want:      allConnectionsLost + " Steered connections do not reach the pods on any node",
			wantNodes: []string{"n3"},
		},
		{name: "test packets fail to a node without pods", setUp: inOrder(failTestsToN3, podsOn("n1", "n2"))},
		{name: "Kubernetes has given the node up", setUp: inOrder(failTestsToN3, makeUnreachable(2))},
		{name: "Local sends nothing to another subnet", setUp: inOrder(moveN3ToAnotherSubnet, makeLocal)},
		{name: "one node", setUp: inOrder(turnSteeringOff, func(f *fixture) { f.Reports = f.Reports[:1] })},
		{
			name:         "turned off",
			setUp:        turnSteeringOff,
			want:         allConnectionsLost + " Pool lan has steering: Off.",
			wantExpected: true,
		},
		{
			name: "the holder gives a reason",
			setUp: func(f *fixture) {
				f.steeringOf(0).Reason = model.SteeringEBPF
				f.steeringOf(0).Message = "Cause. Fix."
			},
			want:      allConnectionsLost + " The holder cannot steer (EBPF): Cause. Fix.",
			wantNodes: []string{"n1"},
		},
		{
			name: "a node with pods gives a reason",
			setUp: inOrder(failTestsToN3, func(f *fixture) {
				f.steeringOf(2).Reason = model.SteeringUnsupported
			}),
			want:      someConnectionsLost + " A node with endpoints cannot steer (Unsupported)",
			wantNodes: []string{"n3"},
		},
		{
			name:      "test packets fail to one node",
			setUp:     failTestsToN3,
			want:      someConnectionsLost + " The holder's test packets do not reach a node with endpoints.",
			wantNodes: []string{"n3"},
		},
		{
			name: "all test packets fail, and one node has since died",
			setUp: inOrder(podsOn(), func(f *fixture) {
				f.steeringOf(0).Peers = nil
				f.steeringOf(0).Failed = []string{"n2"}
				f.steeringOf(2).Failed = []string{"n1"}
			}),
			want:      allConnectionsLost + " The holder's test packets do not reach any other node.",
			wantNodes: []string{"n2", "n3"},
		},
		{
			name:      "an older holder",
			setUp:     func(f *fixture) { f.Reports[0].Steering = nil },
			want:      "The agent on the holder is of an older release",
			wantNodes: []string{"n1"},
		},
		{
			name: "older nodes with pods",
			setUp: func(f *fixture) {
				f.steeringOf(0).Peers = nil
				f.Reports[1].Steering = nil
				f.Reports[2].Steering = nil
			},
			want:      "a node with endpoints is of an older release",
			wantNodes: []string{"n2", "n3"},
		},
		{
			name:      "no agent",
			setUp:     inOrder(failTestsToN3, func(f *fixture) { f.Reports = f.Reports[:2] }),
			want:      "No agent reports",
			wantNodes: []string{"n3"},
		},
		{
			name:      "an agent that is not heard",
			setUp:     func(f *fixture) { f.steeringOf(0).Peers = []string{"n2"} },
			want:      "does not hear",
			wantNodes: []string{"n3"},
		},
		{
			name:         "another subnet",
			setUp:        moveN3ToAnotherSubnet,
			want:         "on another subnet",
			wantNodes:    []string{"n3"},
			wantExpected: true,
		},
		{
			name:         "no nodeName",
			setUp:        func(f *fixture) { f.EndpointSlices[0].ReadyWithoutNode = true },
			want:         "no nodeName",
			wantExpected: true,
		},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			setUp := inOrder(steer, podsOn("n1", "n2", "n3"), c.setUp)
			f := testCase{setUp: setUp, want: "[198.18.1.1] true Serving"}.run(t)

			limit := f.cluster().Decide(web, time.Time{}).SteeringLimit
			remark := limit.Remark()
			if (limit == nil) != (c.want == "") || !strings.Contains(remark, c.want) {
				t.Fatalf("the remark is %q, want %q", remark, c.want)
			}
			if limit == nil {
				return
			}
			if !slices.Equal(limit.Nodes, c.wantNodes) || limit.Expected != c.wantExpected {
				t.Errorf("got %+v, want the nodes %v and Expected %t", limit, c.wantNodes, c.wantExpected)
			}
			if slices.ContainsFunc(f.Nodes, func(n model.Node) bool { return strings.Contains(remark, n.Name) }) {
				t.Errorf("the remark names a node: %s", remark)
			}
			if got := SteeringRemarkIn(WithSteeringRemark(f.web().Condition, remark)); got != remark {
				t.Errorf("the remark is read back as %q", got)
			}
		})
	}
}

func TestAnOlderCRDIsReportedAndKeepsTheAddress(t *testing.T) {
	f := newFixture()
	steer(f)
	f.Allocations[0].Services[0].SessionAffinity = ""
	d := f.cluster().Decide(web, time.Time{})
	if len(d.Ingress) != 1 || !d.Condition.Ready || !strings.Contains(d.SteeringLimit.Remark(), "CustomResource") {
		t.Errorf("got %v, %+v and %+v", d.Ingress, d.Condition, d.SteeringLimit)
	}
}

func TestAddressHasWhatSteeringNeeds(t *testing.T) {
	f := newFixture()
	f.web().Ports[0].Name = "http"
	steer(f)
	if use := f.Allocations[0].Services[0]; use.SessionAffinity != model.AffinityNone || use.Ports[0].Name != "http" {
		t.Errorf("got the affinity %q and the name %q", use.SessionAffinity, use.Ports[0].Name)
	}

	// Steering is turned off at once, even together with a mistake that is not applied.
	f.web().ClientAffinity = true
	turnSteeringOff(f)
	f.Pools[0].Interfaces = []string{"typo"}
	f.converge()
	alloc := f.Allocations[0]
	if alloc.Services[0].SessionAffinity != model.AffinityClientIP || !alloc.SteeringOff || alloc.Interfaces != nil {
		t.Errorf("got %+v", alloc)
	}
}

func TestLocalServiceOnASharedAddress(t *testing.T) {
	const dead, alive = "[198.18.1.1] false ", "[198.18.1.1] true "
	// shared puts web, with its only pod on n3, on one address with a Service whose policy is Cluster.
	shared := func(change func(*fixture)) func(*fixture) {
		return inOrder(func(f *fixture) {
			f.annotate(model.AnnotationShare, "k")
			f.runLocalPodOn("n3")
			steer(f)
			other := f.service("other")
			other.Ports = tcp(81)
			other.Annotations[model.AnnotationShare] = "k"
			f.converge()
		}, change)
	}
	runCases(t, []testCase{
		{name: "the holder steers to the pod", setUp: shared(func(*fixture) {}), want: alive + "Serving"},
		{name: "the pod's node is down", setUp: shared(findN3Down), want: dead + "NoEndpoints"},
		{name: "the pod's node declines", setUp: shared(declineOnN3), want: dead + "NoEndpoints"},
		{
			name:          "test packets fail",
			setUp:         shared(failTestsToN3),
			want:          dead + "NoEndpoints",
			wantInMessage: "test packets do not reach a node with endpoints. Run the pods of all Services",
		},
		{
			name:          "steering is turned off",
			setUp:         shared(turnSteeringOff),
			want:          dead + "NoEndpoints",
			wantInMessage: "cannot steer to one. Pool lan has steering: Off.",
		},
		{
			name:  "steering is turned off, and the holder has a pod",
			setUp: shared(inOrder(turnSteeringOff, podsOn("n1"))),
			want:  alive + "Serving",
		},
		{
			name: "the Pool changes to BGP",
			setUp: shared(func(f *fixture) {
				f.addRouter()
				f.Pools[0].Placement = model.Placement{BGP: true}
			}),
			want:          alive + "PoolNotApplied",
			wantInMessage: "another externalTrafficPolicy",
		},
		{
			name: "the Pool no longer selects the pod's node",
			setUp: shared(func(f *fixture) {
				f.Nodes[0].Labels["rack"] = "a"
				f.Pools[0].NodeSelectors = model.Selectors{{Labels: map[string]string{"rack": "a"}}}
			}),
			want:          alive + "PoolNotApplied",
			wantInMessage: "Service default/web has externalTrafficPolicy: Local",
		},
	})
}

func TestServingNodes(t *testing.T) {
	everywhere := podsOn("n1", "n2", "n3")
	both := podsOn("n1", "n2")
	n1AvoidsN2 := func(f *fixture) { f.Reports[0].UnreachableNodes = []string{"n2"} }
	cases := []struct {
		name  string
		setUp func(*fixture)
		// want lists the nodes that serve, and then those that are down.
		want string
	}{
		{"layer 2", inOrder(steer, podsOn("n2", "n3")), "[n2 n3] []"},
		{"layer 2 and Local", inOrder(steer, everywhere, makeLocal), "[n1 n2 n3] []"},
		{"a peer is down", inOrder(steer, everywhere, findN3Down), "[n1 n2] [n3]"},
		{"a peer declines", inOrder(steer, everywhere, declineOnN3), "[n1 n2] []"},
		{"all decline", inOrder(steer, podsOn("n2", "n3"), declineEverywhere), "[n2 n3] []"},
		{"Kubernetes has noticed", inOrder(steer, everywhere, findN3Down, makeUnreachable(2)), "[n1 n2] []"},
		{"kube-proxy reaches the rest", inOrder(steer, everywhere, failTestsToN3), "[n1 n2 n3] []"},
		{"but not under Local", inOrder(steer, everywhere, failTestsToN3, makeLocal), "[n1 n2] []"},
		{"no steering and Local", inOrder(steer, everywhere, turnSteeringOff, makeLocal), "[n1] []"},
		{"no steering and a dead node", inOrder(steer, everywhere, turnSteeringOff, n1AvoidsN2), "[n1 n3] [n2]"},
		{"a dead holder's report remains", inOrder(steer, everywhere, func(f *fixture) {
			f.Reports[1].Held = f.Reports[0].Held
			f.steeringOf(1).Down = []string{"n1"}
		}), "[n2 n3] [n1]"},
		{"BGP", inOrder((*fixture).serveByBGP, both), "[n1 n2] []"},
		{"BGP and a dead node", inOrder((*fixture).serveByBGP, both, n1AvoidsN2), "[n1] [n2]"},
		{"node addresses", podsOn("n2"), "[n2] []"},
		{"node addresses and a dead node", inOrder(both, n1AvoidsN2), "[n1] [n2]"},
		{"node addresses and a partition", inOrder(both, n1AvoidsN2, func(f *fixture) {
			f.Reports[1].UnreachableNodes = []string{"n1"}
		}), "[n1 n2] []"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture()
			c.setUp(f)
			f.converge()
			serving := f.cluster().Serving(web)
			if got := fmt.Sprint(serving.Nodes, serving.Down); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestServingShowsAnInferredLimitOnlyOnceItHasLasted(t *testing.T) {
	f := newFixture()
	inOrder(steer, podsOn("n3"), failTestsToN3)(f)
	if limit := f.cluster().Serving(web).Limit; limit != nil {
		t.Errorf("got %+v before the condition has it", limit)
	}
	remark := f.cluster().Decide(web, time.Time{}).SteeringLimit.Remark()
	f.web().Condition = WithSteeringRemark(f.web().Condition, remark)
	if got := f.cluster().Serving(web).Limit.Remark(); got == "" || got != remark {
		t.Errorf("got %q, want %q", got, remark)
	}
}

func TestAServiceLeavesItsAddressOnlyForOneThatIsSteered(t *testing.T) {
	const stays, moves = "[198.18.1.1] false CannotShare", "[198.18.1.2] true Serving"
	// askToShare has web, which is Local and has an address, ask for that of a Service whose policy is Cluster.
	askToShare := func(change func(*fixture)) func(*fixture) {
		return inOrder(func(f *fixture) {
			f.runLocalPodOn("n1")
			steer(f)
			f.agentsIdle = false
			other := f.service("other")
			other.Ports = tcp(81)
			other.Annotations[model.AnnotationShare] = "k"
			f.converge()
			f.annotate(model.AnnotationShare, "k")
		}, change)
	}
	noPeers := func(f *fixture) { f.steeringOf(0).Peers = nil }
	runCases(t, []testCase{
		{name: "steering works", setUp: askToShare(func(*fixture) {}), want: moves},
		{name: "no peers", setUp: askToShare(noPeers), want: stays, wantInMessage: "once that address is steered"},
		{name: "an older holder", setUp: askToShare(func(f *fixture) { f.Reports[0].Steering = nil }), want: stays},
		{
			name:  "the holder gives a reason",
			setUp: askToShare(func(f *fixture) { f.steeringOf(0).Reason = model.SteeringWireless }),
			want:  stays,
		},
		{
			name: "one node",
			setUp: askToShare(inOrder(noPeers, func(f *fixture) {
				f.Nodes = f.Nodes[:1]
				f.Reports = f.Reports[:1]
			})),
			want: moves,
		},
	})
}
