//go:build e2e

package chaos

import (
	"slices"
	"testing"
	"time"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

// randomPeriod returns a time from 0.1 to 2 s.
func (c *testCluster) randomPeriod() time.Duration {
	return time.Duration(1+c.random.IntN(20)) * 100 * time.Millisecond
}

func (c *testCluster) randomAnnouncer() *lab.Node {
	return c.announcers[c.random.IntN(len(c.announcers))]
}

func (c *testCluster) pauseNode(t *testing.T) {
	victim := c.randomAnnouncer()
	period := c.randomPeriod()
	t.Logf("%s pauses for %s", victim.Name, period)
	c.churn(t)
	c.allowFlowsToMove(victim)
	victim.Pause(t, period)
}

func (c *testCluster) restartSwitch(t *testing.T) {
	period := c.randomPeriod()
	t.Logf("every port is down for %s", period)
	c.churn(t)
	c.allowFlowsToMove(c.announcers...)
	c.RestartSwitch(t, period)
}

// expectNoFailedConnect returns a scenario for a planned change, in which addresses may move.
func expectNoFailedConnect(change func(*testCluster, *testing.T)) func(*testCluster, *testing.T) {
	return func(c *testCluster, t *testing.T) {
		addr := c.replicas.addrs[c.random.IntN(len(c.replicas.addrs))]
		probe := c.Client.ProbeConnects(t, addr, 80)
		change(c, t)
		c.counts["checks: uninterrupted clients"]++
		if report := probe.Stop(t); report.Failed > 0 {
			t.Errorf("a client of %s was interrupted: %s", addr, report)
		}
	}
}

// replicasOn returns the ready pods of a node.
func (c *testCluster) replicasOn(n *lab.Node) []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(c.replicas.pods), func(p *lab.Pod) bool { return p.Node != n })
}

// removeReplicas terminates pods, and lets them exit once they get no new connections. Those that they have must work
// until then.
func (c *testCluster) removeReplicas(t *testing.T, pods ...*lab.Pod) {
	for _, pod := range pods {
		pod.Terminate(t)
	}
	c.replicas.pods = slices.DeleteFunc(c.replicas.pods, func(p *lab.Pod) bool { return slices.Contains(pods, p) })
	c.waitEveryReplicaServes(t)
	c.checkConnections(t)
	c.takeAway(lab.ToPods(pods...))
	for _, pod := range pods {
		pod.RemoveWithFlows(t)
	}
}

// rollOutReplicas replaces every pod. Each new one starts either before or after the old one terminates.
func (c *testCluster) rollOutReplicas(t *testing.T) {
	for _, n := range c.announcers {
		old := c.replicasOn(n)
		if c.random.IntN(2) == 0 {
			c.addReplicas(n)
			c.removeReplicas(t, old...)
		} else {
			c.removeReplicas(t, old...)
			c.addReplicas(n)
		}
		c.churn(t)
	}
}

// scaleReplicas adds a few pods, opens connections to them too, and then leaves each node one pod.
func (c *testCluster) scaleReplicas(t *testing.T) {
	for range 1 + c.random.IntN(4) {
		c.addReplicas(c.randomAnnouncer())
	}
	c.waitEveryReplicaServes(t)
	c.checkConnections(t)
	c.openGeneration(t)
	c.churn(t)

	var surplus []*lab.Pod
	for _, n := range c.announcers {
		pods := c.replicasOn(n)
		kept := c.random.IntN(len(pods))
		surplus = append(surplus, slices.Delete(pods, kept, kept+1)...)
	}
	c.removeReplicas(t, surplus...)
}

// drain excludes a holder, and replaces its pod.
func (c *testCluster) drain(t *testing.T) {
	victim := c.WaitHolder(t, c.replicas.addrs[c.random.IntN(len(c.replicas.addrs))])
	include := victim.Label(t, model.LabelExcludeFromLoadBalancers, "")
	c.removeReplicas(t, c.replicasOn(victim)...)
	c.churn(t)
	include()
	c.addReplicas(victim)
}
