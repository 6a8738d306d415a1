package plan

import (
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// largeCluster is a cluster in a steady state, whose Services' addresses are spread evenly over its nodes.
type largeCluster struct {
	*Cluster
	snapshot   model.Snapshot
	dependents Index[Topic, model.Key]
	// decisions counts the Decisions that changes have caused.
	decisions int
}

var newServiceKey = model.Key{Namespace: "default", Name: "new"}

// nthAddr returns the address n places after first, which must end in .0.
func nthAddr(first string, n int) netip.Addr {
	bytes := ip(first).As4()
	bytes[2] += byte(n >> 8)
	bytes[3] = byte(n)
	return netip.AddrFrom4(bytes)
}

func largeSnapshot(services, nodes int, bgp bool) model.Snapshot {
	placement := model.Placement{L2: !bgp, BGP: bgp}
	s := model.Snapshot{
		Pools: []model.Pool{{Name: "large", Addresses: []string{"198.18.128.0/18"}, Placement: placement}},
	}
	held := make([][]netip.Addr, nodes)
	for i := range services {
		key := model.Key{Namespace: "default", Name: fmt.Sprint("s", i)}
		addr := nthAddr("198.18.128.0", i)
		ports := []model.ServicePort{{Port: model.Port{Protocol: "TCP", Number: 80}}}
		s.Services = append(s.Services, model.Service{
			Key:          key,
			LoadBalancer: true,
			Local:        i == 0,
			Families:     []model.Family{model.IPv4},
			Ports:        ports,
			Ingress:      []model.Ingress{{Addr: addr}},
		})
		s.Allocations = append(s.Allocations, model.Allocation{
			Addr:            addr,
			ResourceVersion: "1",
			Pool:            "large",
			Placement:       placement,
			Published:       true,
			Services: []model.ServiceUse{
				{Key: key, Ports: ports, Local: i == 0, SessionAffinity: model.AffinityNone},
			},
		})
		held[i%nodes] = append(held[i%nodes], addr)
	}
	s.EndpointSlices = []model.EndpointSlice{{
		Slice:      s.Services[0].Key,
		Service:    "s0",
		Family:     model.IPv4,
		ReadyNodes: []string{"n0"},
	}}
	for i := range nodes {
		name := fmt.Sprint("n", i)
		s.Nodes = append(s.Nodes, model.Node{
			Name:        name,
			Ready:       true,
			InternalIPs: []netip.Addr{nthAddr("198.18.64.0", i)},
		})
		report := model.NodeReport{
			Node:       name,
			Forwarding: true,
			Interfaces: []model.Interface{{
				Name:    "eth0",
				MAC:     name,
				Up:      true,
				Subnets: []netip.Prefix{netip.MustParsePrefix("198.18.0.0/16")},
			}},
		}
		if bgp {
			report.Advertised = ipam.Expand([]string{fmt.Sprint("198.18.128.0-", nthAddr("198.18.128.0", services-1))})
			report.Sessions = establishedSession(name)
			s.Routers = []model.BGPRouter{{Name: "tor"}}
		} else {
			report.Held = addrSet(held[i])
			report.Steering = []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Peers: []string{"n0"}}}
		}
		s.Reports = append(s.Reports, report)
	}
	return s
}

func newLargeCluster(t testing.TB, s model.Snapshot) *largeCluster {
	c := &largeCluster{Cluster: NewCluster(s, Options{}), snapshot: s, dependents: Index[Topic, model.Key]{}}
	for _, svc := range s.Services {
		d := c.Decide(svc.Key, time.Time{})
		if d.Condition.Reason != model.ReasonServing || len(d.Allocations) > 0 {
			t.Fatalf("%s is not in a steady state: %+v", svc.Key, d)
		}
		for _, topic := range d.Topics {
			c.dependents.Set(topic, svc.Key, true)
		}
	}
	return c
}

// requeue does what the controller would, except for the writes.
func (c *largeCluster) requeue(topics []Topic) {
	requeued := map[model.Key]bool{}
	for _, topic := range topics {
		if key, ok := topic.Service(); ok {
			requeued[key] = true
		}
		for key := range c.dependents[topic] {
			requeued[key] = true
		}
	}
	for key := range requeued {
		c.decisions++
		c.Decide(key, time.Time{})
	}
	if slices.Contains(topics, TopicPoolStatus) {
		c.Pools()
	}
}

// typicalChanges are the changes whose cost must not grow with the cluster. Each undoes itself afterwards.
var typicalChanges = map[string]func(*largeCluster){
	"service": func(c *largeCluster) {
		c.requeue(c.SetService(newServiceKey, &model.Service{
			Key:          newServiceKey,
			LoadBalancer: true,
			Families:     []model.Family{model.IPv4},
			Ports:        tcp(80),
		}))
		alloc := c.Decide(newServiceKey, time.Time{}).Allocations[0]
		c.requeue(c.SetAllocation(alloc.Addr, &alloc))
		c.requeue(c.SetService(newServiceKey, nil))
		c.requeue(c.SetAllocation(alloc.Addr, nil))
	},
	"report": func(c *largeCluster) {
		old := &c.snapshot.Reports[1]
		next := *old
		if next.Held != nil {
			withOneMore := []string{"198.18.128.2"}
			for _, r := range old.Held.Ranges() {
				withOneMore = append(withOneMore, ipam.FormatRange(r))
			}
			next.Held = ipam.Expand(withOneMore)
		} else {
			next.Advertised = ipam.Expand([]string{"198.18.128.1-" + old.Advertised.Ranges()[0].To().String()})
		}
		c.requeue(c.SetReport(old.Node, &next))
		c.requeue(c.SetReport(old.Node, old))
	},
	"fault": func(c *largeCluster) {
		old := &c.snapshot.Reports[1]
		next := *old
		next.DeliveryFaults = []model.DeliveryFault{{Confirmed: true, Addresses: ipam.Expand([]string{"198.18.128.1"})}}
		c.requeue(c.SetReport(old.Node, &next))
		c.requeue(c.SetReport(old.Node, old))
	},
	"pod": func(c *largeCluster) {
		c.requeue(c.SetPod(newServiceKey, &model.Pod{Key: newServiceKey, Addresses: []netip.Addr{ip("10.244.0.9")}}))
		c.requeue(c.SetPod(newServiceKey, nil))
	},
	"slice": func(c *largeCluster) {
		old := &c.snapshot.EndpointSlices[0]
		next := *old
		next.ReadyNodes = []string{"n0", "n1"}
		c.requeue(c.SetEndpointSlice(old.Slice, &next))
		c.requeue(c.SetEndpointSlice(old.Slice, old))
	},
	"heartbeat": func(c *largeCluster) {
		same := c.snapshot.Nodes[1]
		c.requeue(c.SetNode(same.Name, &same))
	},
	"label": func(c *largeCluster) {
		old := &c.snapshot.Nodes[1]
		next := *old
		next.Labels = map[string]string{"rack": "a"}
		c.requeue(c.SetNode(old.Name, &next))
		c.requeue(c.SetNode(old.Name, old))
	},
}

func TestAChangeCostsTheSameInALargeCluster(t *testing.T) {
	for _, bgp := range []bool{false, true} {
		small := newLargeCluster(t, largeSnapshot(100, 5, bgp))
		large := newLargeCluster(t, largeSnapshot(4000, 200, bgp))
		for name, change := range typicalChanges {
			cost := func(c *largeCluster) (mallocs float64, decisions int) {
				c.decisions = 0
				return testing.AllocsPerRun(1, func() { change(c) }), c.decisions
			}
			few, fewDecisions := cost(small)
			many, manyDecisions := cost(large)
			if manyDecisions > fewDecisions+4 || (name == "heartbeat" && manyDecisions > 0) {
				t.Errorf("%s, with BGP %t: %d Decisions in a large cluster, and %d in a small one", name, bgp,
					manyDecisions, fewDecisions)
			}
			// After a node has really changed, all nodes are read again, once.
			if many > few*1.1 && name != "label" {
				t.Errorf("%s, with BGP %t: %.0f memory allocations in a large cluster, and %.0f in a small one", name,
					bgp,
					many, few)
			}
		}
	}
}

func TestAStartCostsServicesPlusNodes(t *testing.T) {
	for _, bgp := range []bool{false, true} {
		cost := func(services, nodes int) float64 {
			s := largeSnapshot(services, nodes, bgp)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			newLargeCluster(t, s)
			runtime.ReadMemStats(&after)
			return float64(after.TotalAlloc - before.TotalAlloc)
		}
		small := cost(100, 5)
		large := cost(2000, 100)
		if large > 30*small {
			t.Errorf("with BGP %t, 20 times the cluster takes %.1f times the memory", bgp, large/small)
		}
	}
}

func BenchmarkScale(b *testing.B) {
	for _, announce := range []string{"l2", "bgp"} {
		for _, size := range [][2]int{{100, 5}, {10000, 500}} {
			b.Run(fmt.Sprintf("%s/%dx%d", announce, size[0], size[1]), func(b *testing.B) {
				s := largeSnapshot(size[0], size[1], announce == "bgp")
				var c *largeCluster
				b.Run("start", func(b *testing.B) {
					for b.Loop() {
						c = newLargeCluster(b, s)
					}
				})
				if c == nil {
					c = newLargeCluster(b, s)
				}
				for _, name := range []string{"service", "report", "slice", "heartbeat", "label"} {
					b.Run(name, func(b *testing.B) {
						for b.Loop() {
							typicalChanges[name](c)
						}
					})
				}
			})
		}
	}
}
