//go:build e2e

package peers

import (
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

// endless is the size of a download that no case completes.
const endless = 1 << 50

// measureSpread opens many connections to nodes with one, two and three pods.
func (r *replicaRun) measureSpread(t *testing.T) {
	const count = 3000
	added := r.addPods(holders[1], holders[2], holders[2])
	r.settle(t)
	time.Sleep(proxySync)
	for _, s := range r.services {
		// A connect that kube-proxy sent to a pod just after it exited has left an entry, whose port may be used again.
		cluster.DeleteFlowsTo(t, s.addr)
		connections := cluster.Client.OpenConnections(t, s.addr, 80, count)
		byPod := lab.CountByPod(connections.All())
		connections.Close()
		t.Logf("%s: %v", s.value, byPod)
		share := count / float64(len(r.pods))
		var worst float64
		for _, pod := range r.pods {
			worst = max(worst, math.Abs(float64(byPod[pod.Name])-share)/share)
		}
		results.add(s.spread, r.name, 100*worst)
	}
	r.terminate(t, added...)
	time.Sleep(proxySync)
	for _, pod := range added {
		pod.RemoveWithFlows(t)
	}
}

// measureDownloads measures the sum of many downloads, while the nodes' links are the limit.
func (r *replicaRun) measureDownloads(t *testing.T) {
	// With this many, a node gets none about once in 5,000 trials.
	const count, megabitsPerSecond = 24, 100
	for _, n := range holders {
		n.NICs[0].Shape(t, megabitsPerSecond)
	}
	for _, s := range r.services {
		var downloads []*lab.Download
		for range count {
			downloads = append(downloads, cluster.Client.StartDownload(t, s.addr, 80, endless))
		}
		time.Sleep(500 * time.Millisecond) // TCP's slow start ends.
		results.add(s.download, r.name, 8*bytesPerSecond(t, 2*time.Second, downloads...)/1e6)
	}
}

// bytesPerSecond measures the sum of running downloads for a period, and then closes them.
func bytesPerSecond(t *testing.T, period time.Duration, downloads ...*lab.Download) float64 {
	var received int64
	start := time.Now()
	for _, d := range downloads {
		received -= d.Received()
	}
	time.Sleep(period)
	for _, d := range downloads {
		received += d.Received()
	}
	rate := float64(received) / time.Since(start).Seconds()
	for _, d := range downloads {
		select {
		case <-d.Done():
			t.Logf("a download failed: %v", d.Wait())
		default:
			d.Close()
		}
	}
	return rate
}

// measureRates compares each Service's address with a node port on the holder, where kube-proxy alone spreads the
// connections over the same pods. The two take turns, so that changes in the machine's speed cancel out.
func (r *replicaRun) measureRates(t *testing.T) {
	const turns = 11
	nodePort := cluster.Service(metav1.NamespaceDefault, r.services[0].name).Get(t).Spec.Ports[0].NodePort
	for _, s := range r.services {
		balanced := netip.AddrPortFrom(s.addr, 80)
		plain := netip.AddrPortFrom(cluster.WaitHolder(t, s.addr).IPv4, uint16(nodePort))
		compare := func(row *row, rateOf func(*testing.T, netip.AddrPort) float64) {
			var ratios []float64
			order := []netip.AddrPort{plain, balanced}
			for range turns {
				rates := map[netip.AddrPort]float64{}
				for _, target := range order {
					rates[target] = rateOf(t, target)
				}
				slices.Reverse(order)
				ratios = append(ratios, rates[balanced]/rates[plain])
			}
			slices.Sort(ratios)
			t.Logf("%s: %.2f", row.name, ratios)
			results.add(row, r.name, ratios[turns/2])
		}
		compare(s.stream, streamRate)
		compare(s.requests, requestRate)
	}
}

// streamRate returns the mean rate of one download from each node in turn. The rate depends on whether the pod is on
// the holder, so that is not left to chance.
func streamRate(t *testing.T, target netip.AddrPort) float64 {
	rates := map[string]float64{}
	var sum float64
	for tries := 0; len(rates) < len(holders); tries++ {
		if tries == 100 {
			t.Fatalf("%s reaches only these nodes: %v", target, rates)
		}
		d := cluster.Client.StartDownload(t, target.Addr(), target.Port(), endless)
		if _, measured := rates[d.Node]; measured {
			d.Close()
			continue
		}
		rates[d.Node] = bytesPerSecond(t, 70*time.Millisecond, d)
		sum += rates[d.Node]
	}
	return sum / float64(len(rates))
}

// requestRate returns how many HTTP requests a second two clients complete, each request on a new connection.
func requestRate(t *testing.T, target netip.AddrPort) float64 {
	const clients, period = 2, 150 * time.Millisecond
	var completed atomic.Int64
	var requesting errgroup.Group
	start := time.Now()
	for range clients {
		requesting.Go(func() error {
			for time.Since(start) < period {
				if _, err := cluster.Client.Fetch(target.Addr(), target.Port()); err != nil {
					return err
				}
				completed.Add(1)
			}
			return nil
		})
	}
	if err := requesting.Wait(); err != nil {
		t.Errorf("a request failed: %v", err)
	}
	return float64(completed.Load()) / time.Since(start).Seconds()
}
