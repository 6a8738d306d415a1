//go:build e2e

package peers

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

// TestFirstAnswer measures the time from the creation of a Service to its first answer.
func TestFirstAnswer(t *testing.T) {
	measure := func(row *row, idle time.Duration) func(*testing.T, *toolRun) {
		return func(t *testing.T, r *toolRun) {
			r.serve(t, 1)
			count := *trials
			if r.name != berth && r.name != floor {
				count = longTrials()
			}
			for range count {
				sleepWithJitter(idle)
				_, took := r.serve(t, 1)
				results.add(row, r.name, took.Seconds())
			}
		}
	}
	names := []string{floor, berth, metalLB, kubeVIP}
	forEachTool(t, names, measure(firstAnswer, time.Second))
	t.Run("no minimum sync period", func(t *testing.T) {
		forEachTool(t, names, measure(firstAnswerUnthrottled, 100*time.Millisecond), "--iptables-min-sync-period=0")
	})
}

// TestManyServices measures the creation of many Services at once, the idle cost of serving them, and their
// failover. berth then runs with a pod on every node too.
func TestManyServices(t *testing.T) {
	forEachTool(t, []string{floor, berth, earlierBerth, metalLB}, func(t *testing.T, r *toolRun) {
		addNeighborEntries(t)
		monitor := startARPMonitor(t)
		r.serve(t, 1)
		addrs, took := r.serve(t, *manyServices)
		t.Logf("%d Services answered in %v", len(addrs), took)
		results.add(createMany, r.name, took.Seconds())
		if r.name == floor {
			return
		}
		r.measureCosts(t, monitor, addrs, onePodCosts)
		if r.isBerth {
			r.addPodsToHolders(t)
			r.measureCosts(t, monitor, addrs, spreadCosts)
		}
	})
}

// addPodsToHolders gives every Service a pod on each holder, and waits until every EndpointSlice has them.
func (r *toolRun) addPodsToHolders(t *testing.T) {
	for _, n := range holders {
		n.AddPod(t, metav1.NamespaceDefault, "web")
	}
	lab.Within(t, 5*time.Minute, "the EndpointSlices", func() error {
		time.Sleep(time.Second) // The list is long.
		var list discoveryv1.EndpointSliceList
		err := cluster.Kube.List(t.Context(), &list)
		complete := slices.DeleteFunc(list.Items, func(s discoveryv1.EndpointSlice) bool {
			isUnready := func(e discoveryv1.Endpoint) bool { return e.Conditions.Ready == nil || !*e.Conditions.Ready }
			return len(s.Endpoints) < len(cluster.Nodes) || slices.ContainsFunc(s.Endpoints, isUnready)
		})
		if err == nil && len(complete) < r.created {
			err = fmt.Errorf("%d of %d have every pod", len(complete), r.created)
		}
		return err
	})
}

// measureCosts measures the idle daemons, and power cuts of a node that has every address.
func (r *toolRun) measureCosts(t *testing.T, monitor *arpMonitor, addrs []netip.Addr, rows *costs) {
	settle := func() {
		last := addrs[len(addrs)-1]
		r.waitSettled(t, last)
		r.moveAllToOneNode(t, monitor, len(addrs)+1)
		if r.steers && rows == spreadCosts {
			cluster.Client.WaitSteered(t, last, 80, cluster.Nodes...)
		}
	}
	settle()
	r.measureIdle(t, rows)
	count := longTrials()
	if r.name == metalLB {
		count = 1
	}
	for range count {
		// Without steering, connects to the dead node's pod fail whether or not the address has moved.
		outage := r.measurePowerCutAtScale(t, monitor, addrs, r.steers || rows == onePodCosts)
		if rows == onePodCosts {
			results.add(powerCutMany, r.name, outage.Seconds())
		}
		results.add(rows.outage, r.name, outage.Seconds())
		settle()
	}
}

// moveAllToOneNode moves every address to one node, which is berth's worst case. It skips MetalLB, which would spread
// them again.
func (r *toolRun) moveAllToOneNode(t *testing.T, monitor *arpMonitor, total int) {
	if !r.isBerth {
		return
	}
	chosen := monitor.busiest()
	for _, n := range holders {
		if n != chosen {
			include := exclude(t, n, nil)
			defer include()
		}
	}
	lab.Eventually(t, "every address to be on "+chosen.Name, func() error {
		if count, _ := monitor.heldBy(chosen); count < total {
			return fmt.Errorf("it has %d", count)
		}
		return nil
	})
}

// measurePowerCutAtScale cuts the power of the node with the most addresses. It measures the time until the address
// that moved last accepts a connection, or, with tryAll, until any other does that fails its first try after that.
func (r *toolRun) measurePowerCutAtScale(
	t *testing.T, monitor *arpMonitor, addrs []netip.Addr, tryAll bool,
) time.Duration {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	sleepWithJitter(2 * time.Second)
	holder := monitor.busiest()
	held, _ := monitor.heldBy(holder)

	var recovered time.Time
	var moving errgroup.Group
	moving.Go(func() (err error) {
		for ; ctx.Err() == nil; time.Sleep(clientInterval) {
			if left, last := monitor.heldBy(holder); left == 0 {
				recovered, err = firstConnect(ctx, last, 80)
				return err
			}
		}
		return ctx.Err()
	})
	cut := holder.PowerOff(t)
	if err := moving.Wait(); err != nil {
		t.Fatal(err)
	}

	for _, addr := range addrs {
		if !tryAll || connect(ctx, addr, 80) == nil {
			continue
		}
		t.Logf("%s was announced, yet did not serve", addr)
		var err error
		recovered, err = firstConnect(ctx, addr, 80)
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Logf("%d addresses moved in %v", held, recovered.Sub(cut))
	holder.PowerOn(t)
	return recovered.Sub(cut)
}

// measureIdle measures the busiest daemon over half a minute in which nothing changes.
func (r *toolRun) measureIdle(t *testing.T, rows *costs) {
	const settleDelay, window = 12 * time.Second, 30 * time.Second
	time.Sleep(settleDelay)
	began := time.Now()
	cost := lab.MeasureIdle(t, r.daemons, window)
	if r.isBerth {
		results.add(rows.cpu, r.name, cost.CPUPercent)
		results.add(rows.memory, r.name, cost.PrivateMiB)
		results.add(rows.frames, r.name, cost.FramesPerSecond)
		results.add(rows.rules, r.name, float64(cost.SteeringRules))
		results.add(rows.elements, r.name, float64(cost.SteeringElements))
	}
	if rows != onePodCosts {
		return
	}

	userPrefix := "metallb-speaker"
	if r.isBerth {
		userPrefix = "agent-"
	}
	requests := cluster.Requests(t, userPrefix, began)
	requests = slices.DeleteFunc(requests, func(request lab.Request) bool { return request.Verb == "watch" })
	results.add(idleCPU, r.name, cost.CPUPercent)
	results.add(idleMemory, r.name, cost.PrivateMiB)
	results.add(idleRequests, r.name, float64(len(requests)))
}
