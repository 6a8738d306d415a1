package agent

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"berth.dev/berth/internal/base/metrics"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
)

// livenessTimeout allows the loop to miss its periodic maintenance three times.
const livenessTimeout = 3 * netconf.RenewInterval

// health returns the agent's liveness check, readiness check and metrics.
func (a *agent) health() kube.Health {
	return kube.Health{
		Live:  a.checkLive,
		Ready: a.checkReady,
		Metrics: []prometheus.Collector{
			metrics.Reader(a.collectMetrics),
			metrics.Reader(a.advertiser.collectMetrics),
			metrics.Reader(a.steerer.collectMetrics),
			failover.FailoverDuration,
		},
	}
}

func (a *agent) checkLive() error {
	last := a.lastIteration.Load()
	if last != nil && time.Since(*last) > livenessTimeout {
		return errors.New("the agent's loop has stopped")
	}
	return nil
}

func (a *agent) checkReady() error {
	switch {
	case a.hasReconciled.Load():
		return nil
	case a.source.isNodeMissing():
		return fmt.Errorf("the cluster has no Node named %q: give --node-name the name that kubectl get nodes shows",
			a.NodeName)
	default:
		return errors.New("waiting for the API")
	}
}
