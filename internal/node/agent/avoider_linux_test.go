package agent

import (
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/reachability"
	"berth.dev/berth/internal/node/steering"
)

// fakePeers stands in for the other nodes, and for the avoider's part of the kernel.
type fakePeers struct {
	mu       sync.Mutex
	dead     netip.Addr
	applyErr error

	replies   []netip.Addr
	pings     int
	applies   int
	overrides []reachability.Override
	abandoned []reachability.Destination
}

// locked runs a function that uses the fields.
func (p *fakePeers) locked(use func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	use()
}

func (p *fakePeers) Ping(addr netip.Addr) error {
	p.locked(func() {
		p.pings++
		if addr != p.dead {
			p.replies = append(p.replies, addr)
		}
	})
	return nil
}

func (p *fakePeers) Replies() (replies []netip.Addr) {
	p.locked(func() { replies, p.replies = p.replies, nil })
	return replies
}

func (p *fakePeers) Apply(overrides []reachability.Override) (err error) {
	p.locked(func() {
		p.applies++
		p.overrides = overrides
		err = p.applyErr
	})
	return err
}

func (p *fakePeers) deleteFlows(endpoints map[reachability.Destination]bool) error {
	p.locked(func() { p.abandoned = slices.AppendSeq(p.abandoned, maps.Keys(endpoints)) })
	return nil
}

func (*fakePeers) Invalidate() {}
func (*fakePeers) Close()      {}

// requireTargets lets some time pass, and then checks where the overrides lead.
func (p *fakePeers) requireTargets(t *testing.T, after time.Duration, want ...string) {
	t.Helper()
	time.Sleep(after)
	var got []string
	p.locked(func() {
		for _, override := range p.overrides {
			for _, target := range override.Targets {
				got = append(got, target.String())
			}
		}
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the overrides lead to %v, want %v", got, want)
	}
}

var (
	spreadAddr = netip.MustParseAddr("192.0.2.200")
	n3Addr     = netip.MustParseAddr("192.0.2.13")
)

func spreadService() v1alpha1.ServiceUse {
	return v1alpha1.ServiceUse{
		Namespace:       "a",
		Name:            "web",
		SessionAffinity: v1alpha1.SessionAffinityNone,
		Ports:           []v1alpha1.ServicePort{{Name: "http", Protocol: "TCP", Port: 80, NodePort: 30080}},
	}
}

// spreadSlice has an endpoint of spreadService on each of the nodes. That on node nI is 198.19.I.2:8080.
func spreadSlice(nodeNames ...string) *discoveryv1.EndpointSlice {
	slice := sliceObject("web", discoveryv1.AddressTypeIPv4, nodeNames...)
	for i, name := range nodeNames {
		slice.Endpoints[i].Addresses = []string{"198.19." + name[1:] + ".2"}
	}
	slice.Ports = []discoveryv1.EndpointPort{
		{Name: new("metrics"), Port: new(int32(9090))},
		{Name: new("http"), Port: new(int32(8080))},
		{Name: new("http"), Port: new(int32(8443)), Protocol: new(corev1.ProtocolUDP)},
	}
	return slice
}

// newSpreadCluster returns an API with three nodes, and a Service that has a pod on each.
func newSpreadCluster(t *testing.T) *fakeAPI {
	api := newFakeCluster(t)
	for name, addr := range map[string]netip.Addr{"n2": n3Addr.Prev(), "n3": n3Addr} {
		node := nodeObject(name)
		node.Status.Addresses[0].Address = addr.String()
		api.put("nodes", node)
	}
	api.put("addresses", addressObject(spreadAddr, spreadService()))
	api.put("endpointslices", spreadSlice("n1", "n2", "n3"))
	return api
}

// startAgentAndKillN3 returns an agent that has just begun to avoid n3.
func startAgentAndKillN3(t *testing.T, api *fakeAPI, stateDir string) *testAgent {
	a := startTestAgent(t, api, stateDir)
	a.peers.requireTargets(t, peerSearchPeriod+time.Second)
	a.peers.locked(func() { a.peers.dead = n3Addr })
	a.peers.requireTargets(t, 1100*time.Millisecond, "198.19.1.2:8080", "198.19.2.2:8080")
	return a
}

func TestAvoiderFollowsADeadNodeAndTheEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newSpreadCluster(t)
		a := startAgentAndKillN3(t, api, t.TempDir())
		a.updateReport()
		if got := a.reportWriter.desired.Load().UnreachableNodes; !slices.Equal(got, []string{"n3"}) {
			t.Errorf("the report lists %v as unreachable", got)
		}
		a.peers.locked(func() {
			want := reachability.Destination{Protocol: 6, AddrPort: netip.MustParseAddrPort("198.19.3.2:8080")}
			if !slices.Equal(a.peers.abandoned, []reachability.Destination{want}) {
				t.Errorf("the flows to %v were deleted", a.peers.abandoned)
			}
			a.peers.applies = 0
		})

		time.Sleep(netconf.RenewInterval + time.Second)
		a.peers.locked(func() {
			if a.peers.applies != 1 {
				t.Errorf("the rules were renewed %d times in one interval", a.peers.applies)
			}
		})

		api.put("endpointslices", spreadSlice("n2", "n3"))
		a.peers.requireTargets(t, 300*time.Millisecond, "198.19.2.2:8080")
		a.peers.locked(func() { a.peers.dead = netip.Addr{} })
		a.peers.requireTargets(t, time.Second)
	})
}

func TestAvoiderRestartsWithoutTheAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stateDir := t.TempDir()
		restart := func(previous *testAgent, dead netip.Addr) *testAgent {
			previous.ensureProberStopped()
			a := newTestAgent(t, newFakeAPI(t), stateDir)
			a.peers.dead = dead
			a.resume()
			a.runTask(t.Context(), taskReconcile)
			synctest.Wait()
			return a
		}
		a := restart(startAgentAndKillN3(t, newSpreadCluster(t), stateDir), n3Addr)
		a.peers.requireTargets(t, 0, "198.19.1.2:8080", "198.19.2.2:8080")

		// n3 has returned, and n2 has died, while no agent was running.
		a = restart(a, n3Addr.Prev())
		a.peers.requireTargets(t, time.Second, "198.19.1.2:8080", "198.19.3.2:8080")

		if err := os.WriteFile(a.avoider.file.path(), []byte("{"), 0o600); err != nil {
			t.Fatal(err)
		}
		restart(a, n3Addr).peers.requireTargets(t, time.Second)
	})
}

func TestAvoiderIsIdleWhileEverythingIsSteered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newSpreadCluster(t)
		a := startAgentAndKillN3(t, api, t.TempDir())
		n3 := testPeer("n3", steering.Down)
		n3.Node++
		a.setPeers(testPeer("n2", steering.Up), n3)
		a.peers.requireTargets(t, time.Second)
		a.peers.locked(func() { a.peers.pings = 0 })

		// Nor does a new Service wake it, while the steerer has yet to learn of that.
		api.put("addresses", addressObject(spreadAddr.Next(), spreadService()))
		time.Sleep(nodeWatchLinger + time.Minute)
		synctest.Wait()
		_, err := os.Stat(a.avoider.file.path())
		if a.peers.pings > 0 || a.avoider.nodes.isWatching() || err == nil {
			t.Errorf("%d probes, watching Nodes: %t, state file: %v", a.peers.pings, a.avoider.nodes.isWatching(), err)
		}
	})
}

func TestAvoiderReportsAndRetriesRulesThatFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startAgentAndKillN3(t, newSpreadCluster(t), t.TempDir())
		for _, err := range []error{errors.New("refused"), nil} {
			a.peers.locked(func() { a.peers.applyErr = err })
			time.Sleep(netconf.RenewInterval + time.Second)
			a.updateReport()
			if problems := a.reportWriter.desired.Load().Problems; (len(problems) == 1) != (err != nil) {
				t.Errorf("with the error %v, the problems are %v", err, problems)
			}
		}
	})
}

func TestProxiedPorts(t *testing.T) {
	type setup struct {
		in        inputs
		service   v1alpha1.ServiceUse
		address   v1alpha1.AddressSpec
		onNodes   *v1alpha1.NodeServiceSpec
		nodeNames []string
		steered   bool
	}
	onNodes := func(forward bool, own v1alpha1.NodeAddress) *v1alpha1.NodeServiceSpec {
		other := v1alpha1.NodeAddress{Node: "n3", Address: n3Addr.String()}
		return &v1alpha1.NodeServiceSpec{Forward: forward, Addresses: []v1alpha1.NodeAddress{own, other}}
	}
	plain := v1alpha1.NodeAddress{Node: "n1", Address: nodeAddr.String()}
	behindNAT := v1alpha1.NodeAddress{Node: "n1", Address: "203.0.113.7", Private: nodeAddr.String()}
	ranges := []string{"203.0.113.0/24"}
	const pool = "192.0.2.200:80"
	nodePort := nodeAddr.String() + ":30080"

	tests := map[string]struct {
		edit func(*setup)
		want string
	}{
		"layer 2 without steering": {func(*setup) {}, pool},
		"steered":                  {func(s *setup) { s.steered = true }, ""},
		"BGP alone is never steered": {func(s *setup) {
			s.address.Announce = []v1alpha1.Announcement{v1alpha1.AnnounceBGP}
			s.steered = true
		}, pool},
		"source ranges":           {func(s *setup) { s.service.SourceRanges = ranges }, pool + " restricted"},
		"not published":           {func(s *setup) { s.address.Published = false }, ""},
		"policy Local":            {func(s *setup) { s.service.Local = true }, ""},
		"an older controller":     {func(s *setup) { s.service.SessionAffinity = "" }, ""},
		"all pods on one node":    {func(s *setup) { s.nodeNames = []string{"n2"} }, ""},
		"eBPF":                    {func(s *setup) { s.in.network.Proxy = model.ProxyCalicoEBPF }, ""},
		"no rules of kube-proxy":  {func(s *setup) { s.in.proxy.Forwarding = false }, ""},
		"no packet filter":        {func(s *setup) { s.in.filterFailed = true }, ""},
		"the node's own address":  {func(s *setup) { s.address.Address = nodeAddr.String() }, ""},
		"the address of vip":      {func(s *setup) { s.address.APIServer = true }, nodePort},
		"a forwarded address":     {func(s *setup) { s.onNodes = onNodes(true, behindNAT) }, nodePort},
		"ipMode VIP":              {func(s *setup) { s.onNodes = onNodes(false, plain) }, nodeAddr.String() + ":80"},
		"ipMode VIP behind a NAT": {func(s *setup) { s.onNodes = onNodes(false, behindNAT) }, "203.0.113.7:80"},
		"a port that the host has taken": {func(s *setup) {
			s.onNodes = onNodes(false, plain)
			s.in.listeners = []v1alpha1.HostPort{{Protocol: "TCP", Port: 80}}
		}, ""},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			s := setup{service: spreadService(), nodeNames: []string{"n1", "n2", "n3"}}
			s.address = v1alpha1.AddressSpec{Address: spreadAddr.String(), Published: true}
			s.in = inputs{nodeName: "n1", network: testNetwork(), proxy: proxyState{Forwarding: true}}
			s.in.cluster = &clusterState{Node: nodeInfo{InternalIPs: []netip.Addr{nodeAddr}}}
			test.edit(&s)

			slice, _ := endpointSliceFromAPI(spreadSlice(s.nodeNames...))
			served := servedServices{endpoints: map[endpointsKey][]endpointSlice{slice.key: {slice}}}
			if s.onNodes != nil {
				s.onNodes.Service = s.service
				served.nodeServices = []*nodeService{newNodeService(*s.onNodes)}
			} else {
				s.address.Services = []v1alpha1.ServiceUse{s.service}
				served.allocations = []*allocation{newAllocation(s.address)}
			}

			var got string
			isSteered := func(netip.Addr) bool { return s.steered }
			for _, port := range decideProxiedPorts(s.in, served, isSteered) {
				got += port.AddrPort.String()
				if port.Restricted {
					got += " restricted"
				}
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestEndpointsOfPortMergesSlices(t *testing.T) {
	first := spreadSlice("n3", "n1", "n2")
	second := spreadSlice("n1")
	first.Endpoints[0].Conditions = discoveryv1.EndpointConditions{Ready: new(false), Terminating: new(true)}
	first.Endpoints[1].Conditions.Ready = new(false)
	first.Endpoints[2].Conditions.Ready = new(false)
	var converted []endpointSlice
	for _, object := range []*discoveryv1.EndpointSlice{first, second} {
		slice, _ := endpointSliceFromAPI(object)
		converted = append(converted, slice)
	}
	want := []portEndpoint{
		{netip.MustParseAddrPort("198.19.1.2:8080"), "n1", endpointReady},
		{netip.MustParseAddrPort("198.19.2.2:8080"), "n2", endpointNotServing},
		{netip.MustParseAddrPort("198.19.3.2:8080"), "n3", endpointTerminating},
	}
	if got := endpointsOfPort(converted, spreadService().Ports[0]); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
