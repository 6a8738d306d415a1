package agent

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

func testPeer(name string, state steering.PathState) steering.Peer {
	peer := steering.Peer{ID: election.NodeID(name), Node: steering.FirstPeer, MAC: [6]byte{2, 0, 0, 0, 0, 2}}
	peer.Name = name
	peer.NextHops[steering.IPv4] = netip.MustParseAddr("192.0.2.12")
	peer.Paths[steering.IPv4] = state
	return peer
}

// setPeers does what the election on eth0 does when it finds other nodes.
func (a *testAgent) setPeers(peers ...steering.Peer) { a.steerer.forInterface("eth0").SetPeers(peers) }

// settleSteering applies all changes, and returns the report for eth0, which is empty if there is none.
func (a *testAgent) settleSteering() v1alpha1.SteeringReport {
	a.sync()
	time.Sleep(time.Second)
	a.settle()
	if reports := a.reportWriter.desired.Load().Steering; len(reports) > 0 {
		return reports[0]
	}
	return v1alpha1.SteeringReport{}
}

// buckets returns the distinct nodes in the buckets of the only route, in order.
func (a *testAgent) buckets() []steering.Node {
	a.t.Helper()
	routes := a.steerKernel.routes()
	if len(routes) != 1 {
		a.t.Fatalf("the table has the routes %+v, want one", routes)
	}
	return slices.Compact(slices.Sorted(slices.Values(routes[0].Table.Buckets)))
}

func (a *testAgent) requireBuckets(want ...steering.Node) {
	a.t.Helper()
	if got := a.buckets(); !slices.Equal(got, want) {
		a.t.Fatalf("the buckets go to %v, want %v", got, want)
	}
}

// steeredCluster has one UDP Service, with a pod on n1 and one on n2.
type steeredCluster struct {
	*fakeAPI
	address *v1alpha1.Address
}

func newSteeredCluster(t *testing.T) steeredCluster {
	c := steeredCluster{fakeAPI: newFakeCluster(t), address: addressObject(poolAddr, v1alpha1.ServiceUse{
		Namespace: "a", Name: "dns", SessionAffinity: v1alpha1.SessionAffinityNone,
		Ports: []v1alpha1.ServicePort{{Protocol: "UDP", Port: 53}},
	})}
	c.put("addresses", c.address.DeepCopy())
	c.putEndpoints("n1", "n2")
	return c
}

func (c steeredCluster) putEndpoints(nodeNames ...string) {
	slice := sliceObject("dns", discoveryv1.AddressTypeIPv4, nodeNames...)
	slice.Ports = []discoveryv1.EndpointPort{{Protocol: new(corev1.ProtocolUDP), Port: new(int32(5353))}}
	for i := range slice.Endpoints {
		slice.Endpoints[i].Addresses = []string{netip.AddrFrom4([4]byte{198, 19, byte(i), 2}).String()}
	}
	c.put("endpointslices", slice)
}

func startSteering(t *testing.T, c steeredCluster, stateDir string) *testAgent {
	a := startTestAgent(t, c.fakeAPI, stateDir)
	a.setPeers(testPeer("n2", steering.Up))
	a.settleSteering()
	a.requireBuckets(steering.Self, steering.FirstPeer)
	return a
}

func TestSteersOnlyToProvenPeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startTestAgent(t, newSteeredCluster(t).fakeAPI, t.TempDir())
		if report := a.settleSteering(); report.Interface != "eth0" || a.steerKernel.Verify() {
			t.Fatalf("a lone node reports %+v, and has a table: %t", report, a.steerKernel.Verify())
		}
		for _, state := range []steering.PathState{steering.Untested, steering.Failed} {
			a.setPeers(testPeer("n2", state))
			report := a.settleSteering()
			if len(a.steerKernel.routes())+len(report.Peers) > 0 ||
				(len(report.Failed) > 0) != (state == steering.Failed) {
				t.Fatalf("with a peer in state %d, the node reports %+v and has %+v", state, report,
					a.steerKernel.routes())
			}
		}
	})
}

func TestDownPeerReachesTheKernelAtOnceAndKeepsItsBuckets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startSteering(t, newSteeredCluster(t), t.TempDir())
		for _, state := range []steering.PathState{steering.Down, steering.Up} {
			a.setPeers(testPeer("n2", state))
			a.steerKernel.with(func(s *fakeSteerState) {
				if s.down[steering.FirstPeer] != (state == steering.Down) {
					t.Errorf("in state %d, the kernel has %v as down", state, s.down)
				}
			})
			if report := a.settleSteering(); len(report.Peers) != 1 ||
				(len(report.Down) == 1) != (state == steering.Down) {
				t.Errorf("in state %d, the node reports %+v", state, report)
			}
			a.requireBuckets(steering.Self, steering.FirstPeer)
		}
	})
}

func TestDownPeerIsReportedOnlyAfterTheTakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startSteering(t, newSteeredCluster(t), t.TempDir())
		a.setPeers(testPeer("n2", steering.Down))
		for _, want := range []int{0, 1} {
			time.Sleep(takeoverTime * 3 / 4)
			a.settle()
			if down := a.reportWriter.desired.Load().Steering[0].Down; len(down) != want {
				t.Errorf("the report has %v as down, want %d nodes", down, want)
			}
		}
	})
}

func TestUDPFlowsAreSearchedForOnlyAfterTheirBucketsChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSteeredCluster(t)
		a := startSteering(t, c, t.TempDir())
		changes := func() (count int) {
			a.settleSteering()
			a.steerKernel.with(func(s *fakeSteerState) {
				count = len(s.changed)
				s.changed = nil
			})
			return count
		}
		changes()
		a.runTask(t.Context(), taskReconcile)
		if changes() != 0 {
			t.Error("the flows are searched for although nothing has changed")
		}
		c.putEndpoints("n1", "n2", "n2")
		if changes() != 1 {
			t.Error("the flows are not searched for after a pod was added")
		}
	})
}

func TestSteeringOffStillFindsOldFlowsAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSteeredCluster(t)
		stateDir := t.TempDir()
		a := startSteering(t, c, stateDir)
		c.address.Spec.Steering = v1alpha1.SteeringOff
		c.put("addresses", c.address)
		a.settleSteering()
		a.requireBuckets()
		a.ensureProberStopped()

		restarted := newTestAgent(t, c.fakeAPI, stateDir)
		restarted.steerKernel = a.steerKernel
		restarted.steerer.kernel = a.steerKernel
		restarted.resume()
		restarted.source.startWatches(t.Context(), &sync.WaitGroup{})
		restarted.settle()
		if report := restarted.settleSteering(); report.Interface != "" {
			t.Errorf("the node reports %+v", report)
		}
		restarted.requireBuckets()
		if search := a.steerKernel.routes()[0].Table.Search; !slices.Equal(search,
			[]steering.Node{steering.FirstPeer}) {
			t.Errorf("old flows are searched for on %v", search)
		}
	})
}

func TestNothingIsSteeredOrAdvertised(t *testing.T) {
	cases := map[string]struct {
		editAddress func(*v1alpha1.AddressSpec)
		editAgent   func(*testAgent)
		reason      string
	}{
		"steering: Off":       {editAddress: func(s *v1alpha1.AddressSpec) { s.Steering = v1alpha1.SteeringOff }},
		"an older controller": {editAddress: func(s *v1alpha1.AddressSpec) { s.Services[0].SessionAffinity = "" }},
		"a cloud's address": {
			editAddress: func(s *v1alpha1.AddressSpec) { s.Pool = model.CloudPoolName },
			reason:      model.SteeringPortSecurity,
		},
		"eBPF": {
			editAgent: func(a *testAgent) { a.status.network.Proxy = model.ProxyCalicoEBPF },
			reason:    model.SteeringEBPF,
		},
		"Wi-Fi": {
			editAgent: func(a *testAgent) { a.status.network.Interfaces[0].Wireless = true },
			reason:    model.SteeringWireless,
		},
		"no address of its own": {
			editAgent: func(a *testAgent) { a.status.network.Interfaces[0].Addresses = nil },
			reason:    model.SteeringNoNodeAddress,
		},
		"fq": {
			editAgent: func(a *testAgent) { a.status.network.Interfaces[0].FairQueueOn = "eth0" },
			reason:    model.SteeringUnsupported,
		},
		"a bond with several MACs": {
			editAgent: func(a *testAgent) { a.status.network.Interfaces[0].BalancingBond = "eth0" },
			reason:    model.SteeringUnsupported,
		},
		"an old kernel": {
			editAgent: func(a *testAgent) { a.steerKernel.refusal = errors.New("no such file or directory") },
			reason:    model.SteeringUnsupported,
		},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newSteeredCluster(t)
				if tc.editAddress != nil {
					tc.editAddress(&c.address.Spec)
					c.put("addresses", c.address)
				}
				a := newTestAgent(t, c.fakeAPI, t.TempDir())
				if tc.editAgent != nil {
					tc.editAgent(a)
				}
				a.setPeers(testPeer("n2", steering.Up))
				a.source.startWatches(t.Context(), &sync.WaitGroup{})
				a.settle()

				report := a.settleSteering()
				advertised := a.steerer.forInterface("eth0").Advertisement()
				if report.Reason != tc.reason || a.steerKernel.Verify() || advertised != nil {
					t.Errorf("the node reports %+v, advertises %+v and has %+v", report, advertised,
						a.steerKernel.routes())
				}
				if c.address.Spec.Pool == model.CloudPoolName && strings.Contains(report.Message, "Pool") {
					t.Errorf("a cloud's address has no Pool, but the message is %q", report.Message)
				}
			})
		})
	}
}

func TestNodeWithBlockedPodsDeclinesForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startSteering(t, newSteeredCluster(t), t.TempDir())
		targets := a.steerKernel.routes()[0].Targets
		a.steerKernel.with(func(s *fakeSteerState) { s.blocked = targets })
		time.Sleep(netconf.RenewInterval)
		report := a.settleSteering()
		a.requireBuckets(steering.FirstPeer)
		advertised := a.steerer.forInterface("eth0").Advertisement()
		if !slices.Equal(report.Declined, []string{poolAddr.String()}) || len(advertised.Faulty) != 1 {
			t.Errorf("the node reports %+v and advertises %+v", report, advertised)
		}

		a.steerKernel.with(func(s *fakeSteerState) { s.blocked = nil })
		time.Sleep(45 * time.Second)
		a.requireBuckets(steering.Self, steering.FirstPeer)

		// The second time, it declines for longer, even if no client came for a while.
		time.Sleep(30 * time.Minute)
		a.steerKernel.with(func(s *fakeSteerState) { s.blocked = targets })
		time.Sleep(netconf.RenewInterval)
		a.steerKernel.with(func(s *fakeSteerState) { s.blocked = nil })
		time.Sleep(2 * netconf.BlockedLifetime)
		a.requireBuckets(steering.FirstPeer)
	})
}

func TestFailedWriteKeepsAWorkingTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSteeredCluster(t)
		a := startSteering(t, c, t.TempDir())
		a.steerKernel.with(func(s *fakeSteerState) { s.refusal = errors.New("cannot allocate memory") })
		c.putEndpoints("n2")
		if report := a.settleSteering(); report.Reason != "" {
			t.Errorf("the node reports %+v", report)
		}
		a.requireBuckets(steering.Self, steering.FirstPeer)

		a.steerKernel.with(func(s *fakeSteerState) { s.refusal = nil })
		time.Sleep(netconf.RenewInterval)
		a.requireBuckets(steering.FirstPeer)
	})
}

func TestAdvertisement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSteeredCluster(t)
		c.putEndpoints("n2")
		elsewhere := netip.MustParseAddr("198.51.100.200")
		c.put("addresses", addressObject(elsewhere, c.address.Spec.Services...))
		a := startTestAgent(t, c.fakeAPI, t.TempDir())
		a.setPeers(testPeer("n2", steering.Up))
		a.settleSteering()
		eth0 := a.steerer.forInterface("eth0")
		if own := eth0.Advertisement(); own.MayHaveFlows || len(own.Absent) != 1 || own.Absent[0].From() != elsewhere {
			t.Errorf("a node without pods advertises %+v", own)
		}
		eth0.TookAddresses()
		a.settleSteering()
		if own := eth0.Advertisement(); !own.MayHaveFlows {
			t.Errorf("a holder advertises %+v", own)
		}
	})
}

func TestSteeringIPv6NeedsALinkLocalAddress(t *testing.T) {
	for hasOne, want := range map[bool]string{true: "", false: model.SteeringNoNodeAddress} {
		var in segmentInputs
		in.cluster = &clusterState{}
		in.iface.Up = true
		in.iface.HasLinkLocalIPv6 = hasOne // It is not ready yet, so the next hop is another address.
		if reason, _ := in.obstacle(steering.IPv6, netip.MustParseAddr("2001:db8::11")); reason != want {
			t.Errorf("with a link-local address: %t, the reason is %q, want %q", hasOne, reason, want)
		}
	}
}
