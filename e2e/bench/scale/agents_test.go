//go:build e2e

package scale

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/peer"
)

var (
	agentCounts = flag.String("agents", "3,30", "the numbers of agents")
	powerCuts   = flag.Int("cuts", 5, "power cuts in each case of TestAgents")
)

// watchFor is how long failing connects are watched. Without steering they fail until the Node is NotReady, which
// on the light tier is never.
const watchFor = 3 * time.Second

// agentResult is what one build of berth did in one case.
type agentResult struct {
	lab.IdleCost
	// outage is the median time in which no connect succeeded, and failing that in which some failed.
	outage, failing time.Duration
}

// TestAgents measures how an agent's cost and the failover time grow with the number of agents. All are on one
// network, with two addresses for each. If an earlier build of berth is given, this one must be no worse.
func TestAgents(t *testing.T) {
	table := "| Agents | Pods | Build | Idle CPU, busiest | Memory, largest | Frames a second, most | " +
		"Steering rules | Steering elements | Power cut: outage | Connects fail for |\n|" +
		strings.Repeat("---|", 10) + "\n"
	for text := range strings.SplitSeq(*agentCounts, ",") {
		count, err := strconv.Atoi(text)
		if err != nil {
			t.Fatalf("-agents %s: %v", text, err)
		}
		var earlier, current map[string]agentResult
		if missing := peer.EarlierBerth.Missing(); missing != "" {
			t.Log("no earlier build to compare with:", missing)
		} else {
			t.Run(text+" earlier", func(t *testing.T) { earlier = measureAgents(t, count, peer.EarlierBerth.Path()) })
		}
		t.Run(text, func(t *testing.T) { current = measureAgents(t, count, "") })

		for _, pods := range []string{onePod, podOnEveryNode} {
			if earlier != nil {
				table += fmt.Sprintf("| %d | %s | earlier | %s |\n", count, pods, earlier[pods])
			}
			if current != nil {
				table += fmt.Sprintf("| %d | %s | this | %s |\n", count, pods, current[pods])
			}
			if earlier != nil && current != nil {
				for _, worse := range current[pods].worseThan(earlier[pods]) {
					t.Errorf("%d agents, pods: %s: %s is worse than with the earlier build", count, pods, worse)
				}
			}
		}
	}
	t.Log("\n" + table)
}

// The placements of the pods.
const onePod, podOnEveryNode = "one", "on every node"

func (r agentResult) String() string {
	failing := fmt.Sprintf("%.3f s", r.failing.Seconds())
	if r.failing >= watchFor {
		failing = fmt.Sprintf("over %.0f s", watchFor.Seconds())
	}
	return fmt.Sprintf("%.2f%% | %.1f MiB | %.0f | %d | %d | %.3f s | %s", r.CPUPercent, r.PrivateMiB,
		r.FramesPerSecond, r.SteeringRules, r.SteeringElements, r.outage.Seconds(), failing)
}

// worseThan names the figures that are worse than another build's, by more than two runs of one build differ.
func (r agentResult) worseThan(other agentResult) []string {
	var worse []string
	if r.CPUPercent > peer.CostNoise*other.CPUPercent {
		worse = append(worse, "idle CPU")
	}
	if r.PrivateMiB > peer.CostNoise*other.PrivateMiB {
		worse = append(worse, "memory")
	}
	if r.outage > other.outage+peer.OutageNoise || r.failing > other.failing+peer.OutageNoise {
		worse = append(worse, "failover")
	}
	return worse
}

// measureAgents returns the result for each placement of the pods. An empty binary is the build under test.
func measureAgents(t *testing.T, count int, binary string) map[string]agentResult {
	c := lab.Start(t, lab.Options{Nodes: count, IPv4Only: true, Binary: binary})
	c.StartBerth(t)
	// This node has no agent, so its pod outlives every holder.
	holders := slices.Clone(c.Nodes)
	lone := c.AddNode(t, lab.NodeOptions{}).AddPod(t, metav1.NamespaceDefault, "web")
	c.AddPool(t, "large", pool)
	var addrs []netip.Addr
	for i := range 2 * count {
		service := newService(i)
		service.Spec.Selector = map[string]string{"app": "web"}
		c.Create(t, service)
	}
	for i := range 2 * count {
		addrs = append(addrs, c.Service(metav1.NamespaceDefault, newService(i).Name).WaitAddresses(t, 1)...)
	}
	for _, n := range holders {
		n.WaitAnswer(t, addrs[len(addrs)-1], 80)
	}
	results := map[string]agentResult{}
	results[onePod] = measureIdleAndPowerCuts(t, c, holders, addrs, func(netip.Addr) {})

	for _, n := range holders {
		n.AddPod(t, metav1.NamespaceDefault, "web")
	}
	lone.Remove(t)
	results[podOnEveryNode] = measureIdleAndPowerCuts(t, c, holders, addrs, func(addr netip.Addr) {
		if binary == "" {
			c.Client.WaitSteered(t, addr, 80, holders...)
		}
	})
	return results
}

// measureIdleAndPowerCuts calls waitReady with each address before it cuts the power of that address's holder.
func measureIdleAndPowerCuts(
	t *testing.T, c *lab.Cluster, holders []*lab.Node, addrs []netip.Addr, waitReady func(netip.Addr),
) agentResult {
	waitReady(addrs[len(addrs)-1])
	time.Sleep(settleDelay)
	agents := map[*lab.Node]*lab.Process{}
	logged := map[*lab.Process]string{c.Controller: c.Controller.Log()}
	for _, n := range holders {
		agents[n] = n.Agent
		logged[n.Agent] = n.Agent.Log()
	}
	result := agentResult{IdleCost: lab.MeasureIdle(t, agents, window)}
	for p, log := range logged {
		if more := strings.TrimPrefix(p.Log(), log); more != "" {
			t.Errorf("in a quiet cluster, %s logged %s", p.Name, more)
		}
	}

	var outages, failing []time.Duration
	for i := range *powerCuts {
		addr := addrs[i%len(addrs)]
		waitReady(addr)
		holder := c.WaitHolder(t, addr)
		probe := c.Client.ProbeConnects(t, addr, 80)
		holder.PowerOff(t)
		// With one dead pod among 30, a shorter run of connects would often succeed by chance.
		recovered := probe.Recovers(300, watchFor+2500*time.Millisecond)
		report := probe.Stop(t)
		if !recovered {
			report.FailingFor = watchFor
		}
		outages = append(outages, report.Outage)
		failing = append(failing, report.FailingFor)
		holder.PowerOn(t)
		holder.WaitAnswer(t, addr, 80)
		holder.WaitAgent(t)
	}
	result.outage = median(outages)
	result.failing = median(failing)
	return result
}
