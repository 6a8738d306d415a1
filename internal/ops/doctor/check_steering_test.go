package doctor

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/ops/status"
)

// steeringCluster is berthCluster with a second node, which has a pod too, and which n1 steers to.
func steeringCluster(f *fixture) {
	berthCluster(f)
	f.addNode()
	endpoint := discoveryv1.Endpoint{Addresses: []string{"10.42.1.2"}, NodeName: new("n2")}
	f.EndpointSlices[0].Endpoints = append(f.EndpointSlices[0].Endpoints, endpoint)

	snapshot := &f.Berth.Snapshot
	snapshot.Allocations[0].Services[0].SessionAffinity = model.AffinityNone
	f.report().Steering = []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Peers: []string{"n2"}}}
	snapshot.Reports = append(snapshot.Reports, model.NodeReport{
		Node:       "n2",
		Forwarding: true,
		Interfaces: []model.Interface{
			{Name: "eth0", MAC: "02:00:00:00:00:02", Up: true, Subnets: f.report().Interfaces[0].Subnets},
		},
		Steering: []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Peers: []string{"n1"}}},
	})
}

func refuseSteeringRules(f *fixture) {
	f.report().Steering[0].Reason = model.SteeringUnsupported
	f.report().Steering[0].Message = "The kernel is too old. Upgrade it."
}

func findN2Down(f *fixture) { f.report().Steering[0].Down = []string{"n2"} }

var steeringCases = []checkCase{
	{
		id:       "steering-unavailable",
		name:     "for a reason",
		healthy:  steeringCluster,
		fault:    refuseSteeringRules,
		severity: Warning,
		says:     []string{"The kernel is too old. Upgrade it.", "This concerns n1."},
	},
	{
		id:   "steering-unavailable",
		name: "unless it is off",
		healthy: func(f *fixture) {
			steeringCluster(f)
			refuseSteeringRules(f)
			f.Berth.Snapshot.Allocations[0].SteeringOff = true
		},
		fault:    func(f *fixture) { f.Berth.Snapshot.Allocations[0].SteeringOff = false },
		severity: Warning,
		says:     []string{"set spec.steering to Off"},
	},
	{
		id:      "steering-unavailable",
		name:    "because test packets fail",
		healthy: steeringCluster,
		fault: func(f *fixture) {
			f.report().Steering[0].Peers = nil
			f.report().Steering[0].Failed = []string{"n2"}
			f.storeCondition(model.ReasonServing, "The holder's test packets do not reach any other node.")
		},
		severity: Warning,
		says:     []string{"This concerns n2.", "turn off port security"},
	},
	{
		id:       "node-silent",
		healthy:  steeringCluster,
		fault:    findN2Down,
		severity: Warning,
		says:     []string{"Node n2 does not answer"},
	},
	{
		id:   "local-no-endpoint",
		name: "on a shared address",
		healthy: func(f *fixture) {
			steeringCluster(f)
			f.web().Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
			f.EndpointSlices[0].Endpoints = f.EndpointSlices[0].Endpoints[1:]
			allocation := &f.Berth.Snapshot.Allocations[0]
			allocation.Services = append(allocation.Services, model.ServiceUse{Key: model.Key{Name: "other"}})
		},
		fault: refuseSteeringRules,
		says:  []string{"The kernel is too old.", "stop sharing the address"},
	},
}

func TestDoctorAndStatusNameTheSameServingNodes(t *testing.T) {
	f := newFixture(t)
	steeringCluster(f)
	findN2Down(f)
	facts := f.facts()

	fromDoctor := Diagnose(facts).Services[0].ServingNodes
	fromStatus := status.Build(facts.Berth.Snapshot, facts.Berth.Options, "n1").Services[0].ServingNodes
	if !slices.Equal(fromDoctor, []string{"n1"}) || !slices.Equal(fromStatus, fromDoctor) {
		t.Errorf("doctor names %v and status %v, want n1", fromDoctor, fromStatus)
	}
}
