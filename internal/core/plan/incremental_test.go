package plan

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"go4.org/netipx"

	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// randomCluster changes a Cluster at random, one object at a time, and decides again only for the Services
// that the change's Topics concern, as the controller does.
type randomCluster struct {
	*rand.Rand
	*Cluster
	t             *testing.T
	lastDecisions map[model.Key]Decision
	lastVersion   int
	// notRequeued counts the Decisions that a change to a node left alone.
	notRequeued int
}

var (
	testNow          = time.Unix(1e9, 0)
	randomNodeNames  = []string{"n0", "n1", "n2", "n3", "n4", "n5"}
	randomPoolRanges = map[string]string{"near": "198.18.1.1-198.18.1.4", "far": "198.18.2.1-198.18.2.4"}
)

func oneOf[T any](c *randomCluster, values ...T) T { return values[c.IntN(len(values))] }

func (c *randomCluster) rarely() bool { return c.IntN(12) == 0 }

func (c *randomCluster) address() netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, byte(1 + c.IntN(2)), byte(1 + c.IntN(4))})
}

func (c *randomCluster) addressSet() *netipx.IPSet {
	ranges := []string{
		c.address().String(), c.address().String(), oneOf(c, "", randomPoolRanges["near"], randomPoolRanges["far"]),
	}
	if c.rarely() {
		ranges = append(ranges, "198.18.2.0/23")
	}
	return ipam.Expand(ranges)
}

func (c *randomCluster) changeNode(name string) []Topic {
	n := &model.Node{
		Name:        name,
		Ready:       true,
		Unreachable: c.rarely(),
		Labels:      map[string]string{"rack": oneOf(c, "a", "b")},
	}
	n.InternalIPs = []netip.Addr{netip.AddrFrom4([4]byte{198, 18, 0, name[1]})}
	switch c.IntN(10) {
	case 0:
		n = nil
	case 1:
		n.ExternalIPs = []netip.Addr{c.address()}
	case 2, 3:
		n.Labels[model.LabelExcludeFromLoadBalancers] = ""
	}
	return c.SetNode(name, n)
}

func (c *randomCluster) changeReport(name string) []Topic {
	subnet := netip.MustParsePrefix(oneOf(c, "198.18.0.0/16", "198.18.0.0/16", "198.18.1.0/24", "198.18.2.0/30"))
	r := model.NodeReport{
		Node:       name,
		Forwarding: !c.rarely(),
		Interfaces: []model.Interface{{
			Name:    oneOf(c, "eth0", "eth1"),
			MAC:     name + oneOf(c, "", "", "x"),
			Up:      !c.rarely(),
			Subnets: []netip.Prefix{subnet},
		}},
		Sessions: []model.BGPSession{{
			Node:     name,
			Router:   "tor",
			State:    oneOf(c, model.SessionEstablished, model.SessionLost),
			Families: []model.Family{model.IPv4},
		}},
	}
	switch c.IntN(16) {
	case 0:
		return c.SetReport(name, nil)
	case 1:
		r.Problems = []model.Problem{{Reason: "Broken", Interface: oneOf(c, "", "eth0")}}
	case 2:
		r.APIAddresses = []netip.Addr{c.address()}
	case 3:
		r.ProxyMode = oneOf(c, model.ProxyIPVS, model.ProxyCilium)
	}
	if old := c.reports.byNode[name]; old != nil && c.IntN(2) == 0 {
		r = nodeWidePart(*old)
	}
	r.Held = oneOf(c, nil, c.addressSet())
	r.Advertised = oneOf(c, nil, c.addressSet())
	if c.rarely() {
		r.Unanswered = c.addressSet()
	}
	if c.IntN(6) == 0 {
		r.ForeignMACs = map[netip.Addr]string{c.address(): oneOf(c, randomNodeNames...)}
	}
	r.DeliveryFaults = c.faults()
	r.Steering = c.steeringReports(r.Interfaces[0].Name)
	r.ForwardedPorts = c.forwardedPorts(name)
	return c.SetReport(name, &r)
}

func (c *randomCluster) steeringReports(iface string) []model.SteeringReport {
	if c.rarely() {
		return nil
	}
	someNodes := func() []string { return randomNodeNames[c.IntN(len(randomNodeNames)+1):] }
	report := model.SteeringReport{
		Interface: iface,
		Family:    model.IPv4,
		Peers:     someNodes(),
		Failed:    someNodes(),
		Down:      oneOf(c, nil, someNodes()),
		Declined:  oneOf(c, nil, c.addressSet()),
	}
	if c.rarely() {
		report.Reason = model.SteeringEBPF
	}
	return []model.SteeringReport{report}
}

func (c *randomCluster) key() model.Key {
	return model.Key{Namespace: "default", Name: fmt.Sprint("s", c.IntN(5))}
}

func (c *randomCluster) faults() (faults []model.DeliveryFault) {
	for c.IntN(5) == 0 {
		faults = append(faults, model.DeliveryFault{
			Reason:    oneOf(c, model.FaultFirewall, model.FaultNoReply),
			Family:    model.IPv4,
			Confirmed: c.IntN(2) == 0,
			Addresses: c.addressSet(),
			Services:  map[model.Key]bool{c.key(): true, c.key(): true},
		})
	}
	return faults
}

func (c *randomCluster) forwardedPorts(name string) map[model.ForwardedPort]bool {
	forwarded := map[model.ForwardedPort]bool{}
	// The Services are named s0 to s4, and each uses the last byte of its name as its port.
	for _, port := range tcp('0', '1', '2', '3', '4') {
		for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{198, 18, 0, name[1]}), c.address()} {
			if c.IntN(4) > 0 {
				forwarded[model.ForwardedPort{Addr: addr, Port: port.Port}] = true
			}
		}
	}
	return forwarded
}

// changeCluster changes a ServiceCIDR, a pod or Cilium's settings.
func (c *randomCluster) changeCluster() []Topic {
	key := model.Key{Namespace: "kube-system", Name: "cilium"}
	switch c.IntN(4) {
	case 0:
		cidr := &model.ServiceCIDR{Name: "extra", Prefixes: []netip.Prefix{netip.PrefixFrom(c.address(), 31).Masked()}}
		return c.SetServiceCIDR(cidr.Name, oneOf(c, nil, cidr))
	case 1:
		return c.SetPod(key, oneOf(c, nil, &model.Pod{Key: key, Cilium: &model.CiliumAgent{Version: "v1.19.1"}}))
	case 2:
		config := &model.CiliumConfig{Namespace: key.Namespace, ReplacesKubeProxy: true}
		return c.SetCiliumConfig(key.Namespace, oneOf(c, nil, config))
	default:
		key.Name = "app"
		return c.SetPod(key, oneOf(c, nil, &model.Pod{Key: key, Addresses: []netip.Addr{c.address()}}))
	}
}

func (c *randomCluster) changePool(name string) []Topic {
	p := &model.Pool{
		Name:      name,
		Addresses: []string{randomPoolRanges[name]},
		Placement: model.Placement{L2: c.IntN(2) == 0, BGP: c.IntN(2) == 0, SteeringOff: c.IntN(5) == 0},
	}
	rack := model.Selectors{{Labels: map[string]string{"rack": oneOf(c, "a", "b", "c")}}}
	switch c.IntN(10) {
	case 0:
		p.NodeSelectors = rack
	case 1:
		p.Interfaces = []string{"eth1"}
	case 2:
		p.BGPAdvertisements = []model.Advertisement{{NodeSelectors: rack}}
	case 3:
		p.Addresses = append(p.Addresses, "198.18.1.4")
	}
	return c.SetPool(name, p)
}

func (c *randomCluster) changeService(key model.Key) []Topic {
	if c.rarely() {
		return c.SetService(key, nil)
	}
	svc := model.Service{
		Key:          key,
		LoadBalancer: true,
		Families:     []model.Family{model.IPv4},
		Ports:        tcp(int32(key.Name[1])),
	}
	if old := c.Service(key); old != nil {
		svc = *old
	} else if c.rarely() {
		svc.ExternalIPs = []netip.Addr{c.address()}
	}
	svc.Local = c.IntN(3) == 0
	asksForPool := map[string]string{model.AnnotationPool: "far"}
	asksForAddress := map[string]string{model.AnnotationAddresses: c.address().String()}
	svc.Annotations = oneOf(c, nil, nil, asksForPool, asksForAddress)
	switch c.IntN(8) {
	case 0:
		svc.Annotations = map[string]string{model.AnnotationMethod: "node"}
	case 1:
		svc.Annotations = map[string]string{annotationSourceRanges: "192.0.2.0/24"}
	case 2, 3:
		svc.Annotations = map[string]string{model.AnnotationShare: "key"}
	}
	return c.SetService(key, &svc)
}

// change makes one random change, and returns the Topics that it affects.
func (c *randomCluster) change() []Topic {
	name := oneOf(c, randomNodeNames...)
	key := c.key()
	switch c.IntN(17) {
	case 16:
		return c.changeCluster()
	case 0, 1:
		return c.changeService(key)
	case 2:
		return c.changePool(oneOf(c, "near", "far"))
	case 3:
		return c.SetRouter("tor", oneOf(c, nil, &model.BGPRouter{Name: "tor"}, &model.BGPRouter{Name: "tor"}))
	case 4, 5:
		return c.SetEndpointSlice(key, &model.EndpointSlice{
			Slice:            key,
			Service:          key.Name,
			Family:           model.IPv4,
			ReadyNodes:       []string{name},
			TerminatingNodes: []string{oneOf(c, randomNodeNames...)},
		})
	case 6:
		pod := &model.Pod{
			Key:            model.Key{Name: name},
			Node:           name,
			AgentDownSince: testNow.Add(-oneOf(c, time.Second, time.Hour)),
		}
		return c.SetPod(pod.Key, oneOf(c, nil, pod))
	case 7, 8, 9, 10:
		return c.changeNode(name)
	default:
		return c.changeReport(name)
	}
}

// requeue decides again for the Services that the Topics concern.
func (c *randomCluster) requeue(topics []Topic) {
	var requeued []model.Key
	for _, topic := range topics {
		if key, ok := topic.Service(); ok {
			requeued = append(requeued, key)
		}
	}
	for key, d := range c.lastDecisions {
		if slices.ContainsFunc(d.Topics, func(topic Topic) bool { return slices.Contains(topics, topic) }) {
			requeued = append(requeued, key)
		} else if d.Method != "" && slices.Contains(topics, topicAnyNode) {
			c.notRequeued++
		}
	}
	for _, key := range requeued {
		c.lastDecisions[key] = c.Decide(key, testNow)
	}
}

// applyDecision carries out a Service's Decision.
func (c *randomCluster) applyDecision(key model.Key) (topics []Topic) {
	d := c.Decide(key, testNow)
	for _, alloc := range slices.Concat(d.Allocations, d.Releases) {
		c.lastVersion++
		alloc.ResourceVersion = fmt.Sprint(c.lastVersion)
		if len(alloc.Services) == 0 {
			topics = append(topics, c.SetAllocation(alloc.Addr, nil)...)
		} else {
			topics = append(topics, c.SetAllocation(alloc.Addr, &alloc)...)
		}
	}
	if d.NodeService != nil || d.ReleaseNodeService != nil {
		topics = append(topics, c.SetNodeService(key, d.NodeService)...)
	}
	if old := c.Service(key); old != nil && !slices.Equal(old.Ingress, d.Ingress) {
		svc := *old
		svc.Ingress = d.Ingress
		svc.IngressManager = model.FieldManager
		topics = append(topics, c.SetService(key, &svc)...)
	}
	return topics
}

func copyValues[K comparable, V any](objects map[K]*V) []V {
	var values []V
	for _, value := range objects {
		values = append(values, *value)
	}
	return values
}

func (c *randomCluster) snapshot() model.Snapshot {
	snapshot := model.Snapshot{
		EndpointSlices: copyValues(c.endpoints.byKey),
		Nodes:          copyValues(c.nodes),
		Pods:           copyValues(c.pods.byKey),
		Pools:          copyValues(c.pools),
		Routers:        copyValues(c.routers),
		Allocations:    copyValues(c.allocations.byAddr),
		Reports:        copyValues(c.reports.byNode),
		NodeServices:   copyValues(c.nodeServices.byKey),
		CiliumConfigs:  copyValues(c.cilium.configs),
		ServiceCIDRs:   copyValues(c.serviceCIDRs),
	}
	for _, svc := range c.services.byKey {
		snapshot.Services = append(snapshot.Services, *svc.Service)
	}
	return snapshot
}

// fromScratch returns a Cluster with the same objects that has cached nothing, and that searches every report
// instead of using the index.
func (c *randomCluster) fromScratch() *Cluster {
	fresh := NewCluster(c.snapshot(), c.options)
	fresh.addresses.conflictingMACs = maps.Clone(c.addresses.conflictingMACs)
	fresh.cilium.lastRemovedPod = c.cilium.lastRemovedPod
	clear(fresh.reports.byAddr)
	for name := range fresh.reports.byNode {
		fresh.reports.unindexed.update(name, true)
	}
	return fresh
}

// checkAgainstFresh compares every Service's current and last Decision, and the Pools' status, with a Cluster
// built from scratch.
func (c *randomCluster) checkAgainstFresh() {
	fresh := c.fromScratch()
	for _, key := range c.ManagedServices() {
		fresh.networkCache = nil
		want := fresh.Decide(key, testNow)
		current := c.Decide(key, testNow)
		if !reflect.DeepEqual(current, want) {
			c.t.Fatalf("%s gets\n%+v\nand from scratch\n%+v", key, current, want)
		}

		// A Decision that has something to write is made again after the write, so it may be out of date.
		last := c.lastDecisions[key]
		last.Topics = nil
		want.Topics = nil
		if len(last.Allocations) == 0 && !reflect.DeepEqual(last, want) {
			c.t.Fatalf("%s was not requeued, and keeps\n%+v\ninstead of\n%+v", key, last, want)
		}
	}

	fresh.networkCache = nil
	got := c.Pools()
	want := fresh.Pools()
	if !reflect.DeepEqual(got, want) {
		c.t.Fatalf("the Pools are\n%+v\nand from scratch\n%+v", got, want)
	}
}

func TestIncrementalUpdatesMatchAFreshCluster(t *testing.T) {
	notRequeued := 0
	for seed := range uint64(16) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			options := Options{DefaultMethod: model.MethodPool, StrictExclusion: seed%4 == 0}
			c := &randomCluster{
				Rand:          rand.New(rand.NewPCG(seed, 0)),
				Cluster:       NewCluster(model.Snapshot{}, options),
				t:             t,
				lastDecisions: map[model.Key]Decision{},
			}
			for range 300 {
				c.requeue(c.change())
				c.checkAgainstFresh()
				for _, key := range sortedKeys(c.lastDecisions) {
					c.requeue(c.applyDecision(key))
				}
			}
			notRequeued += c.notRequeued
		})
	}
	if notRequeued < 400 {
		t.Errorf("only %d Decisions were left alone by a node's change, too few to prove that this is safe",
			notRequeued)
	}
}
