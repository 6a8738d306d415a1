package agent

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/node/bgp"
	"berth.dev/berth/internal/node/netconf"
)

// testAgent is a real agent for the Node n1, with fakes in place of the API server, kube-proxy and the node's network.
// It opens no socket and needs no privileges. It must be used inside synctest.Test.
type testAgent struct {
	*agent
	t           *testing.T
	plane       *fakeDataPlane
	peers       *fakePeers
	steerKernel *fakeSteerKernel
	// neverUsesDeltas makes the agent do a full reconcile for every change.
	neverUsesDeltas bool
	// kubeProxyLags makes kube-proxy's health checks say that no Service has a local endpoint yet.
	kubeProxyLags atomic.Bool
	// deltasApplied counts the changes that needed no full reconcile.
	deltasApplied int
}

// newTestAgent returns an agent that has not read the API yet.
func newTestAgent(t *testing.T, api *fakeAPI, stateDir string) *testAgent {
	options := Options{
		NodeName:   "n1",
		StateDir:   stateDir,
		APIServers: &kube.APIServers{},
		Log:        slog.New(slog.DiscardHandler),
	}
	source := newAPISource(options.NodeName, options.APIServers, options.Log)
	source.watch = api.watch
	source.apiService = &corev1.Service{}

	plane := &fakeDataPlane{t: t, state: dataPlaneState{Routes: map[netip.Addr][]bgp.Route{}}}
	a := &testAgent{agent: newAgent(options, source, "boot/1"), t: t, plane: plane}
	a.engine = fakeEngine{plane}
	a.firewall = fakeFirewall{plane}
	a.advertiser.speaker = fakeSpeaker{plane}
	a.prober = fakeProber{plane}
	a.steerKernel = &fakeSteerKernel{}
	a.steerer.kernel = a.steerKernel
	a.peers = &fakePeers{}
	a.avoider.pinger = a.peers
	a.avoider.overrider = a.peers
	a.avoider.deleteFlows = a.peers.deleteFlows
	a.gate.httpGet = func(context.Context, string) (int, string) {
		if a.kubeProxyLags.Load() {
			return http.StatusServiceUnavailable, ""
		}
		return http.StatusOK, ""
	}

	a.status.network = testNetwork()
	a.proxyMonitor.state.Store(&proxyState{Forwarding: true, Seen: true, Mode: "iptables"})
	a.listenerMonitor.latest.Store(&hostPorts{})
	t.Cleanup(a.ensureProberStopped)
	t.Cleanup(a.gate.checks.Wait)
	return a
}

// startTestAgent returns an agent that has read the API and reconciled.
func startTestAgent(t *testing.T, api *fakeAPI, stateDir string) *testAgent {
	a := newTestAgent(t, api, stateDir)
	a.source.startWatches(t.Context(), &sync.WaitGroup{})
	a.settle()
	return a
}

// testNetwork has two interfaces. IPv6 is switched off on the second.
func testNetwork() netconf.Network {
	eth0 := netconf.Interface{Index: eth0Index, IPv6Enabled: true, ForwardsIPv4: true, Interface: model.Interface{
		Name:         "eth0",
		MAC:          "02:00:00:00:00:01",
		Up:           true,
		DefaultRoute: true,
		Addresses:    []netip.Prefix{netip.PrefixFrom(nodeAddr, 24)},
		Subnets:      []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/64")},
	}}
	eth1 := netconf.Interface{Index: eth0Index + 1, ForwardsIPv4: true, Interface: model.Interface{
		Name:    "eth1",
		MAC:     "02:00:00:00:00:02",
		Up:      true,
		Subnets: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:1::/64")},
	}}
	return netconf.Network{
		Interfaces:    []netconf.Interface{eth0, eth1},
		NodeAddresses: map[netip.Addr]string{nodeAddr: "eth0"},
	}
}

// settle does what the agent's loop would do, until no signal is left. It does not end the current batch.
func (a *testAgent) settle() {
	for {
		synctest.Wait()
		switch {
		case isSignaled(a.source.snapshotNeeded):
			a.runTask(a.t.Context(), taskReconcile)
		case isSignaled(a.steerer.changed):
			a.runTask(a.t.Context(), taskReport)
		case !isSignaled(a.source.deltaReady):
			return
		case a.neverUsesDeltas:
			a.runTask(a.t.Context(), taskReconcile)
		default:
			baseline := a.baseline
			calls := len(a.plane.calls)
			a.runTask(a.t.Context(), taskReconcileDelta)
			if a.baseline == baseline && len(a.plane.calls) > calls {
				a.deltasApplied++
			}
		}
	}
}

// sync ends the current batch, and lets the agent apply it.
func (a *testAgent) sync() {
	a.source.flushBatch()
	a.settle()
}

func isSignaled(s wait.Signal) bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}

// newFakeCluster returns an API that has the agent's Node.
func newFakeCluster(t *testing.T) *fakeAPI {
	api := newFakeAPI(t)
	api.put("nodes", nodeObject("n1"))
	return api
}

func nodeObject(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "uid", Labels: map[string]string{}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeAddr.String()}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func addressObject(addr netip.Addr, services ...v1alpha1.ServiceUse) *v1alpha1.Address {
	return &v1alpha1.Address{
		ObjectMeta: metav1.ObjectMeta{Name: ipam.ObjectName(addr)},
		Spec:       v1alpha1.AddressSpec{Address: addr.String(), Published: true, Services: services},
	}
}

func routerObject() *v1alpha1.BGPRouter {
	return &v1alpha1.BGPRouter{
		ObjectMeta: metav1.ObjectMeta{Name: "tor"},
		Spec:       v1alpha1.BGPRouterSpec{Address: "192.0.2.1", ASN: 64496, LocalASN: 64497},
	}
}

// sliceObject returns an EndpointSlice of a Service in the namespace "a", with a ready endpoint on each of the nodes.
func sliceObject(serviceName string, family discoveryv1.AddressType, nodeNames ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "a",
			Name:      serviceName + "-" + string(family),
			Labels:    map[string]string{discoveryv1.LabelServiceName: serviceName},
		},
		AddressType: family,
	}
	for _, name := range nodeNames {
		endpoint := discoveryv1.Endpoint{Addresses: []string{"198.19.0.1"}, NodeName: &name}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return slice
}
