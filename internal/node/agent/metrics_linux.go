package agent

import (
	"berth.dev/berth/internal/base/metrics"
	"berth.dev/berth/internal/core/ipam"
)

var (
	heldMetric = metrics.Gauge("berth_address_held",
		"1 for each layer-2 address that this node holds.",
		"address")
	conflictMetric = metrics.Gauge("berth_address_conflict",
		"1 for each allocated address that a host outside berth answers for.",
		"address", "mac")
	forwardingMetric = metrics.Gauge("berth_node_forwarding",
		"1 while kube-proxy, or its replacement, has written its rules on this node and is healthy.")
	unreachableMetric = metrics.Gauge("berth_node_unreachable",
		"1 for each other node that has stopped answering, and whose pods this node avoids.",
		"other_node")
	reachableMetric = metrics.Gauge("berth_reachable_nodes",
		"The number of other nodes that answer this node's probes, and whose pods it would avoid if they stopped.")
	problemsMetric = metrics.Gauge("berth_node_problems",
		"The number of problems that keep this node from serving, by reason.",
		"reason")
)

// collectMetrics derives the metrics from the desired report, which is up to date even while the API is down.
func (a *agent) collectMetrics(emit metrics.Emit) {
	report := a.reportWriter.desired.Load()
	if report == nil {
		return
	}

	problemCounts := map[string]float64{}
	for _, problem := range report.Problems {
		problemCounts[problem.Reason]++
	}
	for _, fault := range report.DeliveryFaults {
		if fault.Confirmed {
			problemCounts[fault.Reason]++
		}
	}
	emit(forwardingMetric, metrics.Bool(report.Proxy.Forwarding && problemCounts[reasonProxyDown] == 0))

	for _, heldRange := range report.Held {
		held, _ := ipam.ParseRange(heldRange) // This agent wrote the range, so it is valid.
		for addr := held.From(); held.Contains(addr); addr = addr.Next() {
			emit(heldMetric, 1, addr.String())
		}
	}
	for _, host := range report.Foreign {
		emit(conflictMetric, 1, host.Address, host.MAC)
	}
	emit(reachableMetric, float64(a.avoider.latestResult().answering))
	for _, name := range report.UnreachableNodes {
		emit(unreachableMetric, 1, name)
	}
	for reason, count := range problemCounts {
		emit(problemsMetric, count, reason)
	}
}
