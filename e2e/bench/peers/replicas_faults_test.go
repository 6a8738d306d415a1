//go:build e2e

package peers

import (
	"math"
	"sync"
	"testing"
	"time"

	"berth.dev/berth/e2e/lab"
)

func (r *replicaRun) measureReplicaPowerCuts(t *testing.T) {
	count := *rounds
	if r.isBerth {
		count = *cuts
	}
	r.forEachVictim(t, true, count, func(victim *lab.Node, services []*service) {
		r.cutPower(t, victim, services, func(p *policy) cutRows { return p.holderCut })
	})
	r.forEachVictim(t, false, count, func(victim *lab.Node, services []*service) {
		r.cutPower(t, victim, services, func(p *policy) cutRows { return p.otherCut })
	})
}

// cutPower measures one power cut. A connection counts as kept if it works while the node is off, and still does
// after the node has returned.
func (r *replicaRun) cutPower(t *testing.T, victim *lab.Node, services []*service, rowsOf func(*policy) cutRows) {
	tr := r.startTrial(t, services)
	victim.PowerOff(t)
	tr.gone = append(tr.gone, lab.OnNodes(victim))

	failing := make([]float64, len(tr.clients))
	var watching sync.WaitGroup
	for i, c := range tr.clients {
		watching.Go(func() { failing[i] = watchFailingConnects(t, c) })
	}
	watching.Wait()
	tr.check()
	victim.PowerOn(t)
	r.settle(t)
	tr.check()

	for i, c := range tr.clients {
		rows := rowsOf(c.policy)
		toVictim := lab.CountByNode(c.connections.All())[victim.Name]
		c.connections.Close()
		results.add(rows.lost, r.name, float64(toVictim+len(c.lost)))
		if surviving := openConnections - toVictim; surviving > 0 {
			results.add(rows.kept, r.name, 100*float64(surviving-len(c.lost))/float64(surviving))
		}
		results.add(rows.failing, r.name, failing[i])
	}
}

// watchFailingConnects stops the client's connects once they have succeeded for a second, and returns for how many
// seconds some failed. It returns infinity if they still fail after watchFor. Those to a dead node's pod fail until
// its Node is NotReady, unless the load balancer avoids it, and the light tier never marks a Node so.
func watchFailingConnects(t *testing.T, c *serviceClient) float64 {
	recovered := c.probe.Recovers(int(time.Second/clientInterval), *watchFor+2*time.Second)
	report := c.probe.StopNow()
	t.Logf("%s: %s", c.value, report)
	if !recovered {
		return math.Inf(1)
	}
	return report.FailingFor.Seconds()
}

// measureSilences silences whichever node holds the address, three times. Each silence is over three times as long as
// the one before, because berth allows a holder that long once it has recovered.
func (r *replicaRun) measureSilences(t *testing.T) {
	for range *rounds {
		for _, s := range r.services {
			tr := r.startTrial(t, []*service{s})
			for _, period := range []time.Duration{100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second} {
				cluster.WaitHolder(t, s.addr).Silence(t, period)
				sleepWithJitter(600 * time.Millisecond) // The address may move back.
				tr.check()
			}
			tr.finish(func(p *policy) *row { return p.silence })
			r.settle(t)
		}
	}
}

func (r *replicaRun) measureDrains(t *testing.T) {
	r.forEachVictim(t, true, *rounds, func(victim *lab.Node, services []*service) {
		tr := r.startTrial(t, services)
		pod := r.podOn(victim)
		undo := r.handOver(t, victim, r.daemons[victim])
		r.terminate(t, pod)
		for _, s := range services {
			waitMoved(t, s.addr, victim)
		}
		time.Sleep(proxySync)
		tr.exit(pod)
		undo()
		r.addPods(victim)
		r.settle(t)
		tr.finish(func(p *policy) *row { return p.drain })
	})
}

// measureRollouts replaces the pods one by one. Each node is without a ready pod for a while.
func (r *replicaRun) measureRollouts(t *testing.T) {
	for range *rounds {
		tr := r.startTrial(t, r.services)
		for _, n := range holders {
			old := r.podOn(n)
			r.terminate(t, old)
			time.Sleep(proxySync)
			n.WaitProxyRule(t, r.addPods(n)[0].IPv4)
			tr.exit(old)
		}
		tr.finish(func(p *policy) *row { return p.rollout })
		r.settle(t)
	}
}

// measureScaling goes from three pods to six, to two, and back to three.
func (r *replicaRun) measureScaling(t *testing.T) {
	for range *rounds {
		tr := r.startTrial(t, r.services)
		surplus := append(r.addPods(holders[0], holders[0], holders[1]), r.podOn(holders[2]))
		r.settle(t)
		tr.check()
		r.terminate(t, surplus...)
		time.Sleep(proxySync)
		tr.exit(surplus...)
		r.addPods(holders[2])
		r.settle(t)
		tr.finish(func(p *policy) *row { return p.scaling })
	}
}

func (r *replicaRun) measureSwitchRestarts(t *testing.T) {
	for round := range *rounds {
		if round > 0 {
			r.settle(t)
		}
		tr := r.startTrial(t, r.services)
		cluster.RestartSwitch(t, 2*time.Second)
		for _, c := range tr.clients {
			c.probe.WaitRecovered(t)
		}
		tr.finish(func(p *policy) *row { return p.switchRestart })
	}
}
