//go:build e2e

package peers

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

var (
	cuts      = flag.Int("cuts", 3, "berth's trials of each power cut in TestReplicas")
	rounds    = flag.Int("rounds", 1, "trials of its other faults, and the peers' trials of each power cut")
	watchFor  = flag.Duration("watch", 20*time.Second, "how long failing connects are watched after a power cut")
	proxyMode = flag.String("proxy-mode", "iptables", "kube-proxy's mode for the peers in TestReplicas")
)

// proxySync is longer than kube-proxy's minimum sync period.
const proxySync = 1200 * time.Millisecond

// replicaRun is a tool that serves two Services, one for each policy, from the same pods.
type replicaRun struct {
	*toolRun
	// owner is the test whose end removes the pods, which outlive the case that adds them.
	owner    *testing.T
	services []*service
	// pods are the ready pods.
	pods []*lab.Pod
}

type service struct {
	*policy
	name string
	addr netip.Addr
}

// TestReplicas measures each tool with a pod on each of three nodes, any of which may hold the address.
func TestReplicas(t *testing.T) {
	measure := func(t *testing.T, tool *toolRun) {
		r := startReplicas(t, tool)
		run := func(name string, measure func(*testing.T)) {
			t.Run(name, func(t *testing.T) {
				r.settle(t)
				measure(t)
			})
		}
		run("power", r.measureReplicaPowerCuts)
		run("silence", r.measureSilences)
		run("drain", r.measureDrains)
		run("rollout", r.measureRollouts)
		run("scaling", r.measureScaling)
		run("spread", r.measureSpread)
		run("download", r.measureDownloads)
		if r.isBerth {
			run("rates", r.measureRates)
		}
		// This is last, because MetalLB's speakers may take a minute to find each other again.
		run("switch", r.measureSwitchRestarts)
	}
	forEachCluster(t, []string{berth, berthNftables}, lab.NodeOptions{}, measure)
	forEachCluster(t, []string{keepalived, metalLB, kubeVIP}, lab.NodeOptions{ProxyMode: *proxyMode}, measure)
}

func startReplicas(t *testing.T, tool *toolRun) *replicaRun {
	r := &replicaRun{toolRun: tool, owner: t}
	policies := []*policy{clusterPolicy, localPolicy}
	r.fixedAddresses = len(policies)
	r.start(t, tool)
	r.addPods(holders...)
	for _, p := range policies {
		r.edit = func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = p.value }
		addr := r.serveOne(t)
		r.services = append(r.services, &service{policy: p, name: fmt.Sprintf("web-%d", r.created), addr: addr})
	}
	return r
}

func (r *replicaRun) addPods(nodes ...*lab.Node) []*lab.Pod {
	var added []*lab.Pod
	for _, n := range nodes {
		added = append(added, n.AddPod(r.owner, metav1.NamespaceDefault, "web"))
	}
	r.pods = append(r.pods, added...)
	return added
}

// terminate starts the deletion of pods. They serve until they are removed.
func (r *replicaRun) terminate(t *testing.T, pods ...*lab.Pod) {
	for _, pod := range pods {
		pod.Terminate(t)
	}
	r.pods = slices.DeleteFunc(slices.Clone(r.pods), func(p *lab.Pod) bool { return slices.Contains(pods, p) })
}

// podOn returns the oldest ready pod of a node.
func (r *replicaRun) podOn(n *lab.Node) *lab.Pod {
	return r.pods[slices.IndexFunc(r.pods, func(p *lab.Pod) bool { return p.Node == n })]
}

// settle waits until the tool serves as it does when nothing has changed for a long time.
func (r *replicaRun) settle(t *testing.T) {
	t.Helper()
	for _, n := range holders {
		for _, pod := range r.pods {
			n.WaitProxyRule(t, pod.IPv4)
		}
	}
	for _, s := range r.services {
		r.waitSettled(t, s.addr)
		if r.steers {
			cluster.Client.WaitSteered(t, s.addr, 80, holders...)
		}
	}
}

// forEachVictim calls trial until each Service has had count trials. The victim is the holder of the Services that
// the trial gets or, if isHolder is false, of none of them. Services share a trial when they can, to save time.
func (r *replicaRun) forEachVictim(
	t *testing.T, isHolder bool, count int, trial func(victim *lab.Node, services []*service),
) {
	done := map[*service]int{}
	for {
		fitting := map[*lab.Node][]*service{}
		for _, s := range r.services {
			holder := cluster.WaitHolder(t, s.addr)
			for _, n := range holders {
				if done[s] < count && (n == holder) == isHolder {
					fitting[n] = append(fitting[n], s)
				}
			}
		}
		if len(fitting) == 0 {
			return
		}
		victim := slices.MaxFunc(holders, func(a, b *lab.Node) int { return len(fitting[a]) - len(fitting[b]) })
		trial(victim, fitting[victim])
		for _, s := range fitting[victim] {
			done[s]++
		}
		r.settle(t)
	}
}
