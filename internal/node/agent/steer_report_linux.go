package agent

import (
	"maps"
	"reflect"
	"slices"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/base/metrics"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/node/steering"
)

var (
	steeringAvailableMetric = metrics.Gauge("berth_steering_available",
		"1 if this node can steer on an interface, and 0 if something on the node rules that out.",
		"interface", "family")
	steeringPeerMetric = metrics.Gauge("berth_steering_peer",
		"1 for the state of each other node that steers: up, down, or failed if test packets do not reach it.",
		"interface", "family", "node", "state")
	steeringEndpointsMetric = metrics.Gauge("berth_steering_endpoints",
		"The number of a Service's pods on this node that get new steered connections. Absent if there are none.",
		"address", "namespace", "service")
)

// maxSteeringReports is the limit in the NodeReport's schema.
const maxSteeringReports = 64

// steerResult is what the steerer tells the agent's loop and its metrics.
type steerResult struct {
	reports []v1alpha1.SteeringReport
	// servedPods has the list of each interface and family.
	servedPods [][]servedPods
	// isKnown is false until the steerer has decided. Until then, what an earlier run has reported still holds.
	isKnown bool
}

// reports returns the steering part of the NodeReport.
func (s *steerer) reports() []v1alpha1.SteeringReport {
	if result := s.latestResult(); result.isKnown {
		return result.reports
	}
	stored, _ := s.source.storedReport()
	return stored.Steering
}

func (s *steerer) publishResult() {
	next := &steerResult{isKnown: !s.planAllowedAt.IsZero()}
	segments := s.allSegments()
	for _, name := range slices.Sorted(maps.Keys(segments)) {
		seg := segments[name]
		for _, family := range steering.Families {
			if decided := seg.decided.families[family]; decided.isWanted {
				next.reports = append(next.reports, steeringReport(name, family, decided, seg.Peers()))
				next.servedPods = append(next.servedPods, decided.servedPods)
			}
		}
	}
	next.reports = collections.FirstN(next.reports, maxSteeringReports)

	last := s.result.Swap(next)
	if last.isKnown != next.isKnown || !reflect.DeepEqual(last.reports, next.reports) {
		s.logChanges(last.reports, next.reports)
		s.changed.Notify()
	}
}

func steeringReport(
	name string, family steering.Family, d familyDecision, peers []steering.Peer,
) v1alpha1.SteeringReport {
	report := v1alpha1.SteeringReport{
		Interface: name,
		Family:    string(modelFamily(family)),
		Reason:    d.reason,
		Message:   d.message,
		Declined:  collections.FirstN(ipam.Compact(d.declined), maxRanges),
	}
	if d.reason != "" {
		return report
	}
	for _, peer := range peers {
		state := peer.Paths[family]
		// A peer is listed only once the tables have it, so that the report promises no more than the node does.
		if state.IsProven() && d.planner.Reaches(peer.Name) {
			report.Peers = append(report.Peers, peer.Name)
			if state == steering.Down {
				report.Down = append(report.Down, peer.Name)
			}
		}
		if state == steering.Failed {
			report.Failed = append(report.Failed, peer.Name)
		}
	}
	slices.Sort(report.Peers)
	slices.Sort(report.Down)
	slices.Sort(report.Failed)
	return report
}

// logChanges logs each obstacle when it appears, and each peer that changes its state.
func (s *steerer) logChanges(previous, current []v1alpha1.SteeringReport) {
	for _, report := range current {
		var last v1alpha1.SteeringReport
		for _, old := range previous {
			if old.Interface == report.Interface && old.Family == report.Family {
				last = old
			}
		}
		log := s.log.With("interface", report.Interface, "family", report.Family)
		if report.Reason != "" && report.Reason != last.Reason {
			log.Warn("cannot steer, so a move of an address breaks its connections. " + report.Message)
		}
		lastStates := peerStates(last)
		for name, state := range peerStates(report) {
			if state == lastStates[name] {
				continue
			}
			switch state {
			case peerDown:
				log.Warn("a node has stopped answering; steering new connections to the others", "other", name)
			case peerFailed:
				log.Warn("test packets do not reach a node, so nothing is steered to it; the network must pass "+
					"packets between the nodes whatever their source address", "other", name)
			default:
				log.Info("steering to a node", "other", name)
			}
		}
	}
}

// The values of the label "state" of berth_steering_peer.
const (
	peerUp     = "up"
	peerDown   = "down"
	peerFailed = "failed"
)

func peerStates(report v1alpha1.SteeringReport) map[string]string {
	states := map[string]string{}
	for _, name := range report.Peers {
		states[name] = peerUp
	}
	for _, name := range report.Down {
		states[name] = peerDown
	}
	for _, name := range report.Failed {
		states[name] = peerFailed
	}
	return states
}

// collectMetrics is safe to call from any goroutine.
func (s *steerer) collectMetrics(emit metrics.Emit) {
	result := s.latestResult()
	for _, report := range result.reports {
		emit(steeringAvailableMetric, metrics.Bool(report.Reason == ""), report.Interface, report.Family)
		for name, state := range peerStates(report) {
			emit(steeringPeerMetric, 1, report.Interface, report.Family, name, state)
		}
	}
	for _, pods := range slices.Concat(result.servedPods...) {
		emit(steeringEndpointsMetric, float64(pods.count),
			pods.addr.String(), pods.service.Namespace, pods.service.Name)
	}
}
