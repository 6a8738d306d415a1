//go:build e2e

package scale

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/ipam"
)

var allocationCounts = flag.String("allocations", "100+0,1000+0,10000+0,100+9900",
	"the addresses that the three measured agents hold, plus those that three others do")

// Both times are longer than the interval of an agent's periodic work, and the window is two whole intervals.
const settleDelay, window = 12 * time.Second, 20 * time.Second

// TestAllocations measures how an agent's cost grows with the number of addresses. It creates Address objects without
// Services, because kube-proxy could not handle that many Services in the lab.
func TestAllocations(t *testing.T) {
	table := "| Addresses | Of those, held by the three | Restart: CPU | Memory | Idle CPU | One new address: " +
		"CPU | The same, on its holder |\n|---|---|---|---|---|---|---|\n"
	for text := range strings.SplitSeq(*allocationCounts, ",") {
		var own, others int
		if _, err := fmt.Sscanf(text, "%d+%d", &own, &others); err != nil {
			t.Fatalf("-allocations %s: %v", text, err)
		}
		t.Run(text, func(t *testing.T) { table += measureAllocations(t, own, others) })
	}
	t.Log("\n" + table)
}

// newAllocation returns an Address that only the nodes of a group may hold.
func newAllocation(i int, group string) *v1alpha1.Address {
	addr := netip.AddrFrom4([4]byte{198, 18, byte(128 + i/250), byte(1 + i%250)}).String()
	use := v1alpha1.ServiceUse{
		Namespace: metav1.NamespaceDefault,
		Name:      fmt.Sprint("web", i),
		Ports:     []v1alpha1.ServicePort{{Protocol: "TCP", Port: 80}},
	}
	allocation := &v1alpha1.Address{
		ObjectMeta: metav1.ObjectMeta{Name: addr},
		Spec:       v1alpha1.AddressSpec{Address: addr, Services: []v1alpha1.ServiceUse{use}},
	}
	allocation.Spec.NodeSelectors = []metav1.LabelSelector{{MatchLabels: inGroup(group).Labels}}
	return allocation
}

func inGroup(name string) lab.NodeOptions {
	return lab.NodeOptions{Labels: map[string]string{"group": name}}
}

// waitHeld waits until the NodeReports list count addresses in all, and returns how many each node holds.
func waitHeld(t *testing.T, c *lab.Cluster, count int) (shares map[string]int) {
	lab.Within(t, 5*time.Minute, "every address to be held", func() error {
		var reports v1alpha1.NodeReportList
		err := c.Kube.List(t.Context(), &reports)
		total := 0
		shares = map[string]int{}
		for _, report := range reports.Items {
			for _, r := range ipam.Expand(report.Report.Held).Ranges() {
				for addr := r.From(); r.Contains(addr); addr = addr.Next() {
					total++
					shares[report.Name]++
				}
			}
		}
		if err == nil && total != count {
			err = fmt.Errorf("%d of %d are", total, count)
		}
		return err
	})
	return shares
}

func measureAllocations(t *testing.T, own, others int) string {
	c := lab.Start(t, lab.Options{Nodes: 3, Node: inGroup("measured"), IPv4Only: true})
	measured := slices.Clone(c.Nodes)
	count := own + others
	for range min(others, 3) {
		c.AddNode(t, inGroup("other"))
	}
	c.InstallCRDs(t)
	for _, n := range c.Nodes {
		n.StartAgent(t)
	}
	inParallel(t, others, func(i int) error { return c.Kube.Create(t.Context(), newAllocation(i, "other")) })
	inParallel(t, own, func(i int) error { return c.Kube.Create(t.Context(), newAllocation(others+i, "measured")) })
	waitHeld(t, c, count)

	first := c.Nodes[0]
	first.Agent.Restart(t)
	first.WaitAgent(t)
	time.Sleep(settleDelay)
	restart := first.Agent.CPUTime(t)
	time.Sleep(window)
	idle := float64(first.Agent.CPUTime(t)-restart) / float64(window)
	memory := first.Agent.PrivateMiB(t)

	// Each change is compared with a pause of the same length, so that an agent's idle work cancels out.
	const changes, period = 15, 700 * time.Millisecond
	cpuDuring := func(action func()) map[string]time.Duration {
		used := map[string]time.Duration{}
		end := time.After(period)
		for _, n := range measured {
			used[n.Name] = -n.Agent.CPUTime(t)
		}
		action()
		<-end
		for _, n := range measured {
			used[n.Name] += n.Agent.CPUTime(t)
		}
		return used
	}

	var onHolder, onOthers []time.Duration
	shares := waitHeld(t, c, count)
	for i := count; i < count+changes; i++ {
		baseline := cpuDuring(func() {})
		before := shares
		busy := cpuDuring(func() { c.Create(t, newAllocation(i, "measured")) })
		shares = waitHeld(t, c, i+1)
		for name, used := range busy {
			if shares[name] > before[name] {
				onHolder = append(onHolder, used-baseline[name])
			} else {
				onOthers = append(onOthers, used-baseline[name])
			}
		}
	}
	restartSeconds := restart.Seconds() - idle*settleDelay.Seconds()
	return fmt.Sprintf("| %d | %d | %.2f s | %.0f MiB | %.2f%% | %.1f ms | %.1f ms |\n", count, own,
		restartSeconds, memory, 100*idle, ms(median(onOthers)), ms(median(onHolder)))
}

func median(durations []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }
