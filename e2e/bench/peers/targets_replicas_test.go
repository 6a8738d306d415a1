//go:build e2e

package peers

import corev1 "k8s.io/api/core/v1"

var replicaColumns = []string{berth, berthNftables, keepalived, metalLB, kubeVIP}

// policy is an externalTrafficPolicy, and its rows in the cases with a pod on each node.
type policy struct {
	value corev1.ServiceExternalTrafficPolicy

	holderCut, otherCut                             cutRows
	silence, drain, rollout, scaling, switchRestart *row
	spread, download, stream, requests              *row
}

// cutRows are the rows of a power cut.
type cutRows struct {
	lost, kept, failing *row
}

var (
	clusterPolicy = newPolicy(corev1.ServiceExternalTrafficPolicyCluster)
	localPolicy   = newPolicy(corev1.ServiceExternalTrafficPolicyLocal)
)

func newPolicy(value corev1.ServiceExternalTrafficPolicy) *policy {
	prefix := string(value) + ": "
	cut := func(name string) cutRows {
		name = prefix + name
		return cutRows{
			lost: &row{name: name, unit: "connections lost, of 100", target: "none"},
			kept: &row{
				name:         name,
				unit:         "% kept of those to surviving pods",
				target:       "100",
				limit:        fixed(100),
				moreIsBetter: true,
			},
			failing: &row{name: name, unit: "s in which connects fail", target: "≤ 0.2", limit: fixed(0.2)},
		}
	}
	noLoss := func(name string) *row {
		return &row{name: prefix + name, unit: "connections lost while their pod ran", target: "0", limit: fixed(0)}
	}
	rate := func(name string) *row {
		const unit = "of plain kube-proxy's rate"
		return &row{name: prefix + name, unit: unit, target: "≥ 0.9", limit: fixed(0.9), moreIsBetter: true}
	}
	p := &policy{
		value:         value,
		holderCut:     cut("the holder loses power"),
		otherCut:      cut("another node loses power"),
		silence:       noLoss("the holder is silent for 0.1, 0.5 and 2 s"),
		drain:         noLoss("the holder is drained"),
		rollout:       noLoss("rollout"),
		scaling:       noLoss("scale up and down"),
		switchRestart: noLoss("the switch restarts"),
		spread: &row{
			name:   prefix + "3,000 connections to 1, 2 and 3 pods a node",
			unit:   "% off its share, worst pod",
			target: "≤ 20",
			limit:  fixed(20),
		},
		download: &row{
			name:         prefix + "downloads, each node's link at 100 Mbit/s",
			unit:         "Mbit/s",
			target:       "≥ 2.5 × MetalLB",
			moreIsBetter: true,
		},
		stream:   rate("one stream"),
		requests: rate("small requests"),
	}
	p.download.limit = func(of lookup) float64 { return 2.5 * of(p.download, metalLB) }
	return p
}

func replicaRows() []*row {
	var all []*row
	for _, p := range []*policy{clusterPolicy, localPolicy} {
		for _, cut := range []cutRows{p.holderCut, p.otherCut} {
			all = append(all, cut.lost, cut.kept, cut.failing)
		}
		all = append(all, p.silence, p.drain, p.rollout, p.scaling, p.switchRestart)
		all = append(all, p.spread, p.download, p.stream, p.requests)
	}
	return all
}
