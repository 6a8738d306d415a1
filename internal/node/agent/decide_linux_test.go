package agent

import (
	"net/netip"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/delivery"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
)

const eth0Index = 2

var (
	nodeAddr = netip.MustParseAddr("192.0.2.11")
	poolAddr = netip.MustParseAddr("192.0.2.200")
)

// fixture is a healthy node with one interface, in a cluster with one allocation. Tests change it, and then decide.
type fixture struct {
	inputs
	address v1alpha1.AddressSpec
}

func newFixture() *fixture {
	eth0 := netconf.Interface{
		Index: eth0Index,
		Interface: model.Interface{
			Name:    "eth0",
			MAC:     "02:00:00:00:00:01",
			Up:      true,
			Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
		},
	}
	return &fixture{
		inputs: inputs{
			nodeName: "n1",
			cluster: &clusterState{
				Node:               nodeInfo{Labels: map[string]string{}},
				EndpointPriorities: map[endpointsKey]election.Priority{},
			},
			network: netconf.Network{
				Interfaces:    []netconf.Interface{eth0},
				NodeAddresses: map[netip.Addr]string{nodeAddr: "eth0"},
			},
			proxy: proxyState{Forwarding: true},
		},
		address: v1alpha1.AddressSpec{Address: poolAddr.String(), Services: []v1alpha1.ServiceUse{webService()}},
	}
}

func webService() v1alpha1.ServiceUse {
	return v1alpha1.ServiceUse{
		Namespace: "a",
		Name:      "web",
		Ports:     []v1alpha1.ServicePort{{Protocol: "TCP", Port: 80, NodePort: 30080}},
	}
}

func (f *fixture) decide() decision {
	allocated, _ := allocationFromAPI(&v1alpha1.Address{Spec: f.address})
	f.cluster.Allocations = []*allocation{allocated}
	return decide(f.inputs)
}

// edit is a change to a fixture.
type edit func(*fixture)

func (f *fixture) with(edits ...edit) *fixture {
	for _, apply := range edits {
		apply(f)
	}
	return f
}

// localService replaces the default Service by one with externalTrafficPolicy: Local, or adds another such Service.
// The priority zero means that it has no endpoints.
func localService(name string, priority election.Priority) edit {
	return func(f *fixture) {
		if !f.address.Services[0].Local {
			f.address.Services = nil
		}
		f.address.Services = append(f.address.Services, v1alpha1.ServiceUse{Namespace: "a", Name: name, Local: true})
		if priority != 0 {
			f.cluster.EndpointPriorities[newEndpointsKey("a", name, false)] = priority
		}
	}
}

func excludeNode(f *fixture)      { f.cluster.Node.Labels[model.LabelExcludeFromLoadBalancers] = "" }
func excludeStrictly(f *fixture)  { f.address.NeverOnExcludedNodes = true }
func failFilter(f *fixture)       { f.filterFailed = true }
func withoutKubeProxy(f *fixture) { f.proxy = proxyState{} }
func markIneligible(f *fixture)   { f.proxy.Ineligible = true }
func addSourceRanges(f *fixture)  { f.address.Services[0].SourceRanges = []string{"198.51.100.0/24"} }

func selectEdgeNodes(f *fixture) {
	f.address.NodeSelectors = []metav1.LabelSelector{{MatchLabels: map[string]string{"edge": "yes"}}}
}

func TestFaultLimitsClaimsAtOnceAndHoldingOnceConfirmed(t *testing.T) {
	const ready, draining, failed = election.PriorityReady, election.PriorityDraining, election.PriorityDeliveryFailed
	suspected := delivery.Fault{Reason: "any"}
	confirmed := delivery.Fault{Reason: "any", Confirmed: true}
	ofAddress := func(fault delivery.Fault) delivery.Verdict {
		return delivery.Verdict{Targets: map[delivery.Key]delivery.Fault{{Addr: poolAddr}: fault}}
	}
	ofClass := func(class delivery.Class) delivery.Verdict {
		return delivery.Verdict{Classes: map[delivery.Class]string{class: "any"}}
	}
	tests := map[string]struct {
		verdict                    delivery.Verdict
		priority, maxClaimPriority election.Priority
	}{
		"none":              {delivery.Verdict{}, ready, 0},
		"suspected":         {ofAddress(suspected), ready, failed},
		"confirmed":         {ofAddress(confirmed), failed, failed},
		"of the whole node": {delivery.Verdict{Node: confirmed}, failed, failed},
		"of its class":      {ofClass(delivery.Class{}), ready, failed},
		"of another class":  {ofClass(delivery.Class{IPv6: true}), ready, 0},
		"before any probe":  {delivery.Verdict{Unverified: true}, ready, failed},
		"of the API":        {delivery.Verdict{API: confirmed}, draining, draining},
	}
	for name, test := range tests {
		f := newFixture()
		f.delivery = test.verdict
		got := f.decide().layer2.Addresses[eth0Index][0]
		if got.Priority != test.priority || got.MaxClaimPriority != test.maxClaimPriority {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestFaultCountsAmongNodesThatAllLackAnEndpoint(t *testing.T) {
	f := newFixture()
	f.address.Services[0].Local = true
	healthy := f.decide().layer2.Addresses[eth0Index][0]
	f.delivery.API = delivery.Fault{Reason: "any", Confirmed: true}
	stale := f.decide().layer2.Addresses[eth0Index][0]
	if healthy.Priority != election.PriorityNoEndpoints || stale.Priority != healthy.Priority.Demoted() {
		t.Errorf("a healthy node has %+v, and one that has lost the API %+v", healthy, stale)
	}
}

func TestProxyModeIsRecognized(t *testing.T) {
	tests := map[string]struct {
		network       netconf.Network
		kubeProxyMode string
		want          model.ProxyMode
	}{
		"kube-proxy":               {netconf.Network{}, "nftables", "nftables"},
		"Cilium beside kube-proxy": {netconf.Network{HasCilium: true}, "iptables", "iptables"},
		"Cilium alone":             {netconf.Network{HasCilium: true}, "", model.ProxyCilium},
		"Calico's eBPF mode":       {netconf.Network{Proxy: model.ProxyCalicoEBPF}, "iptables", model.ProxyCalicoEBPF},
	}
	for name, test := range tests {
		f := newFixture()
		f.network = test.network
		f.proxy.Mode = test.kubeProxyMode
		probing := newProberConfig(f.inputs, f.decide()).enabled
		if f.proxyMode() != test.want || probing == test.want.UsesEBPF() {
			t.Errorf("%s: the mode is %q, and probing is %v", name, f.proxyMode(), probing)
		}
	}
}

func TestElectionPriority(t *testing.T) {
	const ready, draining = election.PriorityReady, election.PriorityDraining
	readyWeb := localService("web", ready)
	tests := map[string]struct {
		edits []edit
		want  election.Priority
	}{
		"a plain Service":                    {nil, ready},
		"an excluded node":                   {[]edit{excludeNode}, ready.Demoted()},
		"strict exclusion":                   {[]edit{excludeNode, excludeStrictly}, election.PriorityIneligible},
		"no kube-proxy":                      {[]edit{withoutKubeProxy}, election.PriorityNotForwarding},
		"a node that the autoscaler removes": {[]edit{markIneligible}, ready.Demoted()},
		"no packet filter":                   {[]edit{failFilter}, ready},
		"no packet filter for source ranges": {[]edit{failFilter, addSourceRanges}, election.PriorityIneligible},
		"no endpoint anywhere":               {[]edit{localService("web", 0)}, election.PriorityNoEndpoints},
		"the worse of two Services":          {[]edit{readyWeb, localService("dns", draining)}, draining},
		"one of two has no endpoint":         {[]edit{readyWeb, localService("dns", 0)}, ready},
		"an excluded node's endpoint":        {[]edit{readyWeb, excludeNode}, ready.Demoted()},
		"not selected":                       {[]edit{selectEdgeNodes}, election.PriorityIneligible},
	}
	for name, test := range tests {
		got := newFixture().with(test.edits...).decide().layer2.Addresses[eth0Index]
		if len(got) != 1 || got[0].Priority != test.want {
			t.Errorf("%s: got %+v, want priority %d", name, got, test.want)
		}
	}
}

func TestOtherLoadBalancerCanAnswerDuringAHandover(t *testing.T) {
	tests := map[string]struct {
		handover              string
		proxy                 model.ProxyMode
		bound, wantSuppressed bool
	}{
		"no handover":            {wantSuppressed: true},
		"it binds nothing":       {handover: model.HandoverAnswered},
		"it is about to bind":    {handover: model.HandoverBound},
		"it has bound":           {handover: model.HandoverBound, bound: true},
		"only IPVS has bound":    {handover: model.HandoverAnswered, proxy: model.ProxyIPVS, wantSuppressed: true},
		"it and IPVS have bound": {handover: model.HandoverBound, proxy: model.ProxyIPVS, bound: true},
	}
	for name, test := range tests {
		f := newFixture()
		f.cluster.Handover = test.handover
		f.network.Proxy = test.proxy
		if test.bound {
			f.network.NodeAddresses[poolAddr] = "eth0"
		}
		d := f.decide()
		suppressed := len(d.rules.SuppressARP) > 0
		if len(d.layer2.Addresses) != 1 || suppressed != test.wantSuppressed {
			t.Errorf("%s: it announces %v, and suppresses %v", name, d.layer2.Addresses, d.rules.SuppressARP)
		}
	}
}

func TestAddressesThatAreNeitherHeldNorFiltered(t *testing.T) {
	announceNone := []v1alpha1.Announcement{v1alpha1.AnnounceNone}
	tests := map[string]edit{
		"the node's own":       func(f *fixture) { f.address.Address = nodeAddr.String() },
		"the API server's":     func(f *fixture) { f.address.APIServer = true },
		"heard from berth vip": func(f *fixture) { f.apiAddresses = []netip.Addr{poolAddr} },
		"not announced":        func(f *fixture) { f.address.Announce = announceNone },
		"loopback":             func(f *fixture) { f.address.Address = "127.0.0.1" },
		"not an address":       func(f *fixture) { f.address.Address = "x" },
	}
	for name, change := range tests {
		d := newFixture().with(change).decide()
		if len(d.layer2.Addresses)+len(d.rules.PoolAddresses)+len(d.rules.SuppressARP) > 0 {
			t.Errorf("%s: got %+v", name, d)
		}
	}
}

func TestOnlyACloudAddressImpliesPortSecurity(t *testing.T) {
	for pool, want := range map[string]bool{model.CloudPoolName: true, "default": false} {
		f := newFixture()
		f.address.Pool = pool
		if got := f.decide().layer2.PortSecurity; got != want {
			t.Errorf("Pool %s: port security is %v", pool, got)
		}
	}
}
