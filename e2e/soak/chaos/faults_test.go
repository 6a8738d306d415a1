//go:build e2e

package chaos

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

// fault is one scenario. Its function injects the fault, checks what must hold meanwhile, and undoes it.
type fault struct {
	name string
	run  func(*testCluster, *testing.T)
}

var faults = []fault{
	{"power cut", expectFailover(false, powerCut)},
	{"power cut with the API frozen", expectFailover(true, powerCut)},
	{"cable pulled", expectFailover(false, unplug)},
	{"node isolated with the API frozen", expectFailover(true, isolate)},
	{"node paused", (*testCluster).pauseNode},
	{"switch restarted", (*testCluster).restartSwitch},
	{"rollout of every replica", expectNoFailedConnect((*testCluster).rollOutReplicas)},
	{"scaled up and down", expectNoFailedConnect((*testCluster).scaleReplicas)},
	{"holder drained", expectNoFailedConnect((*testCluster).drain)},
	{"partition", (*testCluster).partition},
	{"every node excluded", (*testCluster).excludeAll},
	{"agent killed", expectHitless(func(c *testCluster, t *testing.T, n *lab.Node) {
		n.Agent.Kill(t)
		c.churn(t)
		n.Agent.Start(t)
	})},
	{"agent frozen", expectHitless(func(c *testCluster, t *testing.T, n *lab.Node) {
		n.Agent.Freeze(t)
		c.churn(t)
		c.requireSingleHolders(t, 3*time.Second)
		n.Agent.Thaw()
	})},
	{"agent restarted with the API frozen", expectHitless(func(c *testCluster, t *testing.T, n *lab.Node) {
		c.APIServer.Freeze(t)
		n.Agent.Restart(t)
		n.WaitAgent(t)
		c.APIServer.Thaw()
	})},
	{"controllers killed", expectHitless(func(c *testCluster, t *testing.T, _ *lab.Node) {
		c.churn(t)
		for _, controller := range c.controllers {
			controller.Kill(t)
		}
		c.churn(t)
	})},
	{"the cloud's reply lost", expectHitless(func(c *testCluster, t *testing.T, _ *lab.Node) {
		c.loseCloudReply(t, false)
	})},
	{"controllers killed in a write to the cloud", expectHitless(func(c *testCluster, t *testing.T, _ *lab.Node) {
		c.loseCloudReply(t, true)
		for _, controller := range c.controllers {
			controller.Kill(t)
		}
		// One of the two newest Services is deleted, so it is often the one whose load balancer is half created.
		count := len(c.transientServices)
		c.deleteService(t, count-1-c.random.IntN(min(2, count)))
	})},
	{"rollout with externalTrafficPolicy Local", (*testCluster).rollout},
	{"two leaders", expectHitless((*testCluster).causeTwoLeaders)},
	{"the leader's clock jumps", expectHitless((*testCluster).jumpLeaderClock)},
	{"full disk", expectHitless((*testCluster).fillDisk)},
	{"Pool shrunk", expectHitless(func(c *testCluster, t *testing.T, _ *lab.Node) {
		c.Update(t, c.pool, func() { c.pool.Spec.Addresses = []string{"198.18.1.12"} })
		c.churn(t)
		c.Update(t, c.pool, func() { c.pool.Spec.Addresses = poolRanges })
	})},
	{"Pool deleted", expectHitless(func(c *testCluster, t *testing.T, _ *lab.Node) {
		c.Delete(t, c.pool)
		c.churn(t)
		c.pool = newPool()
		requireNoError(t, c.Kube.Create(t.Context(), c.pool))
	})},
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func powerCut(t *testing.T, n *lab.Node) (undo func()) {
	n.PowerOff(t)
	return func() { n.PowerOn(t) }
}

func unplug(t *testing.T, n *lab.Node) (undo func())  { return n.Unplug(t) }
func isolate(t *testing.T, n *lab.Node) (undo func()) { return n.Isolate(t) }

func (c *testCluster) randomHolder(t *testing.T) *lab.Node {
	return c.WaitHolder(t, c.permanentAddrs[c.random.IntN(len(c.permanentAddrs))])
}

func (c *testCluster) currentHolders(t *testing.T) map[netip.Addr]string {
	now := map[netip.Addr]string{}
	for _, addr := range c.permanentAddrs {
		now[addr] = c.WaitHolder(t, addr).Name
	}
	return now
}

// requireSingleHolders checks for a period that no permanent address has two holders.
func (c *testCluster) requireSingleHolders(t *testing.T, period time.Duration) {
	lab.Throughout(t, period, "one holder at most", func() error {
		for _, addr := range c.permanentAddrs {
			c.counts["checks: ARP and NDP requests"]++
			if names := c.Client.WhoAnswers(t, addr); len(names) > 1 {
				return fmt.Errorf("%v answer for %s", names, addr)
			}
		}
		return nil
	})
}

// expectHitless returns a scenario for a fault that must move no address and drop no packet.
func expectHitless(inject func(*testCluster, *testing.T, *lab.Node)) func(*testCluster, *testing.T) {
	return func(c *testCluster, t *testing.T) {
		before := c.currentHolders(t)
		victim := c.randomHolder(t)
		var probes []*lab.Probe
		for addr, name := range before {
			if name == victim.Name {
				probes = append(probes, c.Client.Probe(t, addr, 80))
			}
		}
		inject(c, t, victim)
		victim.WaitAgent(t)
		c.requireSingleHolders(t, time.Second)
		for _, probe := range probes {
			c.counts["checks: uninterrupted clients"]++
			if report := probe.Stop(t); !report.Hitless() {
				t.Errorf("a client was interrupted: %s", report)
			}
		}
		if after := c.currentHolders(t); !maps.Equal(before, after) {
			t.Errorf("the holders went from %v to %v", before, after)
		}
	}
}

// expectFailover returns a scenario for a fault that takes a holder away.
// Its addresses must be served meanwhile, and must not go back to it afterward. Only its own pods' connections may
// break, and new ones must avoid those pods.
func expectFailover(frozenAPI bool, inject func(*testing.T, *lab.Node) (undo func())) func(*testCluster, *testing.T) {
	return func(c *testCluster, t *testing.T) {
		victim := c.randomHolder(t)
		c.churn(t)
		if frozenAPI {
			c.APIServer.Freeze(t)
		}
		c.takeAway(lab.OnNodes(victim))
		undo := inject(t, victim)
		for _, addr := range c.permanentAddrs {
			c.Client.WaitAnswer(t, addr, 80)
		}
		c.counts["checks: failovers"]++
		c.requireDeadPodsAvoided(t)
		c.checkConnections(t)
		moved := c.currentHolders(t)
		c.requireSingleHolders(t, time.Duration(1+c.random.IntN(3))*time.Second)
		c.APIServer.Thaw()
		undo()
		victim.WaitAgent(t)
		if after := c.currentHolders(t); !maps.Equal(moved, after) {
			t.Errorf("%s returned, and the holders went from %v to %v", victim.Name, moved, after)
		}
	}
}

// partition cuts a holder off from the other announcers, but not from the client.
func (c *testCluster) partition(t *testing.T) {
	victim := c.randomHolder(t)
	var others []*lab.Host
	for _, n := range c.announcers {
		if n != victim {
			others = append(others, n.Host)
		}
	}
	c.allowFlowsToMove(c.announcers...)
	heal := c.Partition(t, []*lab.Host{victim.Host}, others)
	c.churn(t)
	c.requireAnswers(t)
	heal()
}

func (c *testCluster) excludeAll(t *testing.T) {
	for _, n := range c.Nodes {
		n.Label(t, model.LabelExcludeFromLoadBalancers, "")
	}
	c.churn(t)
	c.requireAnswers(t)
}

func (c *testCluster) requireAnswers(t *testing.T) {
	lab.Throughout(t, 3*time.Second, "the addresses to answer", func() error {
		for _, addr := range c.permanentAddrs {
			c.Client.WaitAnswer(t, addr, 80)
		}
		return nil
	})
}

// rollout replaces the only pod of a Service with externalTrafficPolicy: Local by one on another node.
func (c *testCluster) rollout(t *testing.T) {
	order := c.random.Perm(len(c.announcers))
	from := c.announcers[order[0]]
	to := c.announcers[order[1]]
	c.Create(t, &v1alpha1.Pool{
		ObjectMeta: metav1.ObjectMeta{Name: "spare"},
		Spec:       v1alpha1.PoolSpec{Addresses: []string{"198.18.2.1"}, Manual: true},
	})
	service := c.Deploy(t, "local", func(s *corev1.Service) {
		lab.Local(s)
		s.Annotations[model.AnnotationPool] = "spare"
	}, from)
	addr := service.WaitAddresses(t, 1)[0]
	servedBy := func(pod *lab.Pod) {
		lab.Eventually(t, pod.Name+" to answer", func() error {
			answer, err := c.Client.Fetch(addr, 80)
			if err == nil && (answer.Pod != pod.Name || answer.Client != c.Client.IPv4) {
				err = fmt.Errorf("%s answers, and sees %s", answer.Pod, answer.Client)
			}
			return err
		})
	}
	servedBy(service.Pods[0])
	probe := c.Client.Probe(t, addr, 80)
	service.Pods[0].Terminate(t)
	c.churn(t)
	servedBy(to.AddPod(t, metav1.NamespaceDefault, "local"))
	// Only a handshake that straddles the move may fail. The old pod still runs, so the held connection must work.
	report := probe.Stop(t)
	c.counts["connects lost in rollouts"] += report.Failed
	if report.Failed > 1 || report.Broken != nil {
		t.Errorf("the rollout lost traffic: %s", report)
	}
}

func isLeading(p *lab.Process) bool {
	log := p.LogSinceStart()
	return strings.LastIndex(log, "msg=leading") > strings.LastIndex(log, "no longer leading")
}

func (c *testCluster) waitLeader(t *testing.T) (leader, standby *lab.Process) {
	lab.Eventually(t, "one leader", func() error {
		if isLeading(c.controllers[0]) == isLeading(c.controllers[1]) {
			return fmt.Errorf("both or neither lead")
		}
		return nil
	})
	i := slices.IndexFunc(c.controllers, isLeading)
	return c.controllers[i], c.controllers[1-i]
}

// causeTwoLeaders wakes a leader that has been replaced, with work waiting for both.
func (c *testCluster) causeTwoLeaders(t *testing.T, _ *lab.Node) {
	leader, standby := c.waitLeader(t)
	leader.Freeze(t)
	lab.Eventually(t, "the standby to lead", func() error {
		if !isLeading(standby) {
			return fmt.Errorf("it does not")
		}
		return nil
	})
	c.churn(t)
	leader.Thaw()
	c.churn(t)
	c.churn(t)
}

// jumpLeaderClock renews the Lease with a time that is a day off, as a leader with a wrong clock would.
// The lab cannot set a host's clock, because all its hosts share the machine's.
func (c *testCluster) jumpLeaderClock(t *testing.T, _ *lab.Node) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: model.Namespace, Name: "berth-controller"}}
	jump := time.Duration(c.random.IntN(2)*2-1) * 24 * time.Hour
	c.Update(t, lease, func() { lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(jump))) })
	c.churn(t)
}

// fillDisk hides the agent's state directory behind a full file system, and waits for the agent to report that.
func (c *testCluster) fillDisk(t *testing.T, n *lab.Node) {
	asAgent := func(script string) {
		n.Run(t, "nsenter", "--mount", "--target", fmt.Sprint(n.Agent.PID()), "sh", "-c", script, n.StateDir)
	}
	asAgent(`mount -t tmpfs -o size=4k full "$0" && head -c 4096 /dev/zero >"$0/filler"`)
	defer asAgent(`umount --lazy "$0"`)
	c.churn(t)
	remove := n.Label(t, "disk", "full") // a change that the agent must save
	defer remove()
	n.WaitMetric(t, lab.AgentPort, `berth_node_problems{reason="StateNotSaved"}`)
}
