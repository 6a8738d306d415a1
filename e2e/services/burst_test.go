//go:build e2e

package services

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/lab"
)

// BenchmarkBurst creates 1,000 Services at once and waits for their status. Its floor does the
// same with a class that berth leaves alone, writing each status itself.
func BenchmarkBurst(b *testing.B) {
	cluster.AddPool(b, "lan", "198.18.64.0/20")
	for b.Loop() {
		floor, berth := burst(b, true), burst(b, false)
		b.ReportMetric(floor.Seconds(), "floor-s")
		b.ReportMetric(berth.Seconds(), "berth-s")
		b.ReportMetric(berth.Seconds()/floor.Seconds(), "berth/floor")
	}
}

func burst(b *testing.B, byHand bool) time.Duration {
	const count = 1000
	ctx, mine := b.Context(), client.MatchingLabels{"burst": "true"}
	watcher, err := cluster.Kube.Watch(ctx, &corev1.ServiceList{}, mine)
	if err != nil {
		b.Fatal(err)
	}
	defer watcher.Stop()
	start := time.Now()
	var writers errgroup.Group
	writers.SetLimit(32)
	go func() {
		for i := range count {
			writers.Go(func() error { return createForBurst(b, i, byHand) })
		}
		if err := writers.Wait(); err != nil {
			b.Error(err)
			watcher.Stop()
		}
	}()
	for served := map[string]bool{}; len(served) < count; {
		svc, ok := (<-watcher.ResultChan()).Object.(*corev1.Service)
		if !ok {
			b.Fatal("the watch ended")
		}
		if len(svc.Status.LoadBalancer.Ingress) > 0 {
			served[svc.Name] = true
		}
	}
	took := time.Since(start)
	b.Logf("%s, and %d requests by the controller", took, len(cluster.Requests(b, "controller", start)))
	// One request for them all would outlast the API server's limit.
	var deleters errgroup.Group
	deleters.SetLimit(32)
	for i := range count {
		deleters.Go(func() error { return cluster.Kube.Delete(ctx, lab.NewService(fmt.Sprint("burst-", i))) })
	}
	if err := deleters.Wait(); err != nil {
		b.Fatal(err)
	}
	return took
}

func createForBurst(b *testing.B, i int, byHand bool) error {
	svc := lab.NewService(fmt.Sprint("burst-", i))
	svc.Labels["burst"], svc.Spec.Selector, svc.Spec.AllocateLoadBalancerNodePorts = "true", nil, new(false)
	if byHand {
		svc.Spec.LoadBalancerClass = new("example.com/by-hand")
	}
	if err := cluster.Kube.Create(b.Context(), svc); err != nil || !byHand {
		return err
	}
	status := fmt.Appendf(nil, `{"status":{"loadBalancer":{"ingress":[{"ip":"198.18.%d.%d"}]}}}`, 96+i/256, i%256)
	return cluster.Kube.Status().Patch(b.Context(), svc, client.RawPatch(types.MergePatchType, status))
}
