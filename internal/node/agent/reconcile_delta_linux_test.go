package agent

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/steering"
)

// Two agents watch the same random changes. One applies deltas where it can, and the other always reconciles in full.
func TestDeltasAndFullReconcilesAgree(t *testing.T) {
	const seeds, steps = 20, 50
	deltasApplied := 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				deltasApplied += compareAgents(t, rand.New(rand.NewPCG(seed, 0)), steps)
			})
		})
	}
	// The test would prove nothing if the first agent always fell back to a full reconcile.
	if deltasApplied < seeds*steps/10 {
		t.Errorf("only %d deltas were applied in %d steps", deltasApplied, seeds*steps)
	}
}

// compareAgents runs one random sequence of changes, and returns how many deltas were applied.
func compareAgents(t *testing.T, random *rand.Rand, steps int) int {
	changes := randomChanges{api: newFakeCluster(t), random: random}
	if changes.oneIn(2) {
		changes.api.put("bgprouters", routerObject())
		changes.api.put("nodereports", changes.otherNodesReport())
		changes.api.put("nodes", changes.node())
	}
	incremental := startTestAgent(t, changes.api, t.TempDir())
	// Refusals have their own generator, so that a seed gives the same changes whatever the agent does.
	refusals := rand.New(rand.NewPCG(random.Uint64(), 0))
	incremental.plane.refusesDelta = func() bool { return refusals.IntN(20) == 0 }
	full := startTestAgent(t, changes.api, t.TempDir())
	full.neverUsesDeltas = true
	agents := []*testAgent{incremental, full}
	for _, a := range agents {
		a.setPeers(testPeer("n2", steering.Up))
	}

	if changes.oneIn(3) {
		for _, a := range agents {
			a.status.network.Proxy = model.ProxyIPVS
			a.runTask(t.Context(), taskReconcile)
		}
	}

	for step := range steps {
		for range 1 + random.IntN(2) {
			changes.applyOne()
		}
		endsBatch := !changes.oneIn(4)
		kubeProxyLags := changes.oneIn(2)
		for _, a := range agents {
			a.kubeProxyLags.Store(kubeProxyLags)
			if endsBatch {
				a.source.flushBatch()
			}
			a.settle()
		}
		// This lets each endpoint gate ask kube-proxy again, and each steerer's longest pause end.
		time.Sleep((longPauseFactor + 1) * minQuietPeriod)
		for _, a := range agents {
			a.settle()
		}

		want := describeOutcome(t, full)
		got := describeOutcome(t, incremental)
		if got != want {
			t.Fatalf("after step %d (-full +incremental):\n%s", step, cmp.Diff(want, got))
		}
	}
	return incremental.deltasApplied
}

// describeOutcome returns, as JSON, everything by which an agent affects the world.
func describeOutcome(t *testing.T, a *testAgent) string {
	afterRestart := *a.stateFile
	outcome, err := json.MarshalIndent(map[string]any{
		"node":      a.plane.state,
		"prober":    fmt.Sprintf("%+v", a.plane.state.Prober),
		"steering":  a.steerKernel.routes(),
		"report":    a.reportWriter.desired.Load(),
		"stateFile": afterRestart.load(),
	}, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(outcome)
}

// randomChanges changes a few objects, so that the changes often concern the same addresses and Services.
type randomChanges struct {
	api    *fakeAPI
	random *rand.Rand
}

var randomAddrs = []netip.Addr{
	netip.MustParseAddr("192.0.2.200"),
	netip.MustParseAddr("192.0.2.201"),
	netip.MustParseAddr("192.0.2.202"),
	netip.MustParseAddr("2001:db8::200"),
	netip.MustParseAddr("198.51.100.200"), // on the second interface
	netip.MustParseAddr("203.0.113.1"),    // on no interface's subnet
}

// problematicAddrs give the node something to report.
var problematicAddrs = []netip.Addr{nodeAddr, netip.MustParseAddr("2001:db8:1::200")}

func (c randomChanges) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c randomChanges) serviceName() string { return fmt.Sprint("web", c.random.IntN(3)) }

func (c randomChanges) applyOne() {
	var resource string
	var object apiObject
	switch roll := c.random.IntN(40); {
	case roll < 21:
		resource, object = "addresses", c.address()
	case roll < 36:
		resource, object = "endpointslices", c.endpointSlice()
	case roll < 37:
		resource, object = "nodeservices", c.nodeService()
	case roll < 38:
		resource, object = "nodereports", c.otherNodesReport()
	default:
		c.api.put("nodes", c.node())
		return
	}
	if c.oneIn(4) {
		c.api.delete(resource, object)
	} else {
		c.api.put(resource, object)
	}
}

func (c randomChanges) address() *v1alpha1.Address {
	addrs := randomAddrs
	if c.oneIn(15) {
		addrs = problematicAddrs
	}
	object := addressObject(addrs[c.random.IntN(len(addrs))])
	spec := &object.Spec
	for range c.random.IntN(3) {
		spec.Services = append(spec.Services, c.service())
	}

	announcements := [][]v1alpha1.Announcement{
		nil,
		{v1alpha1.AnnounceL2},
		{v1alpha1.AnnounceBGP},
		{v1alpha1.AnnounceL2, v1alpha1.AnnounceBGP},
		{v1alpha1.AnnounceNone},
	}
	spec.Announce = announcements[c.random.IntN(len(announcements))]
	spec.Published = !c.oneIn(4)
	spec.APIServer = c.oneIn(20)
	if c.oneIn(6) {
		spec.NodeSelectors = []metav1.LabelSelector{{MatchLabels: map[string]string{"edge": "yes"}}}
	}
	if c.oneIn(6) {
		spec.BGPAdvertisements = []v1alpha1.BGPAdvertisement{{PrefixLengthIPv4: 24}}
	}
	return object
}

func (c randomChanges) service() v1alpha1.ServiceUse {
	use := v1alpha1.ServiceUse{
		SessionAffinity: v1alpha1.SessionAffinityNone,
		Namespace:       "a",
		Name:            c.serviceName(),
		Local:           c.oneIn(2),
		Ports:           []v1alpha1.ServicePort{{Protocol: "TCP", Port: 80 + c.random.Int32N(2), NodePort: 30080}},
	}
	if c.oneIn(4) {
		use.SourceRanges = []string{"198.18.0.0/16"}
	}
	return use
}

func (c randomChanges) endpointSlice() *discoveryv1.EndpointSlice {
	family := discoveryv1.AddressTypeIPv4
	if c.oneIn(4) {
		family = discoveryv1.AddressTypeIPv6
	}
	placements := [][]string{{"n1"}, {"n2"}, {"n1", "n2"}}
	slice := sliceObject(c.serviceName(), family, placements[c.random.IntN(len(placements))]...)
	if c.oneIn(4) {
		slice.Endpoints[0].Conditions = discoveryv1.EndpointConditions{Ready: new(false), Terminating: new(true)}
	}
	return slice
}

func (c randomChanges) nodeService() *v1alpha1.NodeService {
	return &v1alpha1.NodeService{
		ObjectMeta: metav1.ObjectMeta{Name: "a.web"},
		Spec: v1alpha1.NodeServiceSpec{
			Service:   c.service(),
			Forward:   c.oneIn(2),
			Addresses: []v1alpha1.NodeAddress{{Node: "n1", Address: nodeAddr.String()}},
		},
	}
}

func (c randomChanges) otherNodesReport() *v1alpha1.NodeReport {
	c.api.put("nodes", nodeObject("n2"))
	return &v1alpha1.NodeReport{
		ObjectMeta: metav1.ObjectMeta{Name: "n2"},
		Report: v1alpha1.Report{
			Proxy:      v1alpha1.Proxy{Forwarding: true},
			Advertised: []string{"192.0.2.0/24", "203.0.113.1"},
		},
	}
}

func (c randomChanges) node() apiObject {
	node := nodeObject("n1")
	node.Spec.Unschedulable = c.oneIn(2)
	if c.oneIn(2) {
		node.Labels["edge"] = "yes"
	}
	return node
}
