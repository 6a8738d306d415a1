//go:build e2e

package peers

import (
	"testing"
	"time"

	"berth.dev/berth/e2e/lab"
)

const (
	openConnections = 100
	// stallLimit is how long a connection may take to answer a check. It allows for TCP's backoff after a fault.
	stallLimit = 10 * time.Second
)

// serviceClient is what uses one Service during a trial: open connections, and a connect every 5 ms.
type serviceClient struct {
	*service
	connections *lab.Connections
	probe       *lab.Probe
	// lost has the client's ports of the connections that any check has found lost.
	lost map[uint16]bool
}

// trial is the clients of some Services, during one fault.
type trial struct {
	t       *testing.T
	tool    string
	clients []*serviceClient
	// gone matches the connections whose pod has exited or lost power.
	gone []lab.Match
}

func (r *replicaRun) startTrial(t *testing.T, services []*service) *trial {
	tr := &trial{t: t, tool: r.name}
	for _, s := range services {
		tr.clients = append(tr.clients, &serviceClient{
			service:     s,
			connections: cluster.Client.OpenConnections(t, s.addr, 80, openConnections),
			probe:       cluster.Client.ProbeConnects(t, s.addr, 80),
			lost:        map[uint16]bool{},
		})
	}
	sleepWithJitter(300 * time.Millisecond)
	return tr
}

// check notes the connections that are lost although their pod runs.
func (tr *trial) check() {
	for _, c := range tr.clients {
		report := c.connections.Check(stallLimit, tr.gone...)
		before := len(c.lost)
		for _, connection := range report.Lost {
			c.lost[connection.Port] = true
		}
		if len(c.lost) > before {
			tr.t.Logf("%s: %s", c.value, report)
		}
	}
}

// exit removes pods. Their connections must work until then.
func (tr *trial) exit(pods ...*lab.Pod) {
	tr.check()
	tr.gone = append(tr.gone, lab.ToPods(pods...))
	for _, pod := range pods {
		pod.RemoveWithFlows(tr.t)
	}
}

// finish stops the clients, and stores how many connections each lost.
func (tr *trial) finish(rowOf func(*policy) *row) {
	tr.check()
	for _, c := range tr.clients {
		tr.t.Logf("%s: %s", c.value, c.probe.StopNow())
		c.connections.Close()
		results.add(rowOf(c.policy), tr.tool, float64(len(c.lost)))
	}
}
