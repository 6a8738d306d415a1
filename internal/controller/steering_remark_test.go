package controller

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
)

const steeringTestServices = 50

var (
	steeringWorks = []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Peers: []string{"n2"}}}
	testsFail     = []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Failed: []string{"n2"}}}
	peerIsDown    = []model.SteeringReport{
		{Interface: "eth0", Family: model.IPv4, Peers: []string{"n2"}, Down: []string{"n2"}},
	}
	ebpfIsUsed = []model.SteeringReport{{Interface: "eth0", Family: model.IPv4, Reason: model.SteeringEBPF}}
)

// newSteeringSimulation returns a simulation with a second node and many Services. n1 holds all addresses.
func newSteeringSimulation(t *testing.T, steering []model.SteeringReport) *simulation {
	sim := newPoolSimulation(t, Options{})
	sim.steering = steering
	sim.history[watchReports] = append(sim.history[watchReports], func(r *serviceReconciler) {
		cacheSetter(r, (*plan.Cluster).SetNode)("n2", &model.Node{Name: "n2", Ready: true})
		cacheSetter(r, (*plan.Cluster).SetReport)("n2", &model.NodeReport{Node: "n2"})
	})
	for i := range steeringTestServices {
		sim.createService(fmt.Sprint("s", i), 80, nil)
	}
	sim.runUntilIdle()
	return sim
}

// reportSteeringFor makes the agent report something for a time.
func (sim *simulation) reportSteeringFor(steering []model.SteeringReport, d time.Duration) {
	sim.steering = steering
	sim.runUntilIdle()
	sim.advanceTime(d)
}

// expectRemark checks the requests since its last call, and that every Service is Serving with a remark that contains
// text, or with none if text is empty.
func (sim *simulation) expectRemark(text string, requests int) {
	if len(sim.calls) != requests || len(sim.events) > 0 {
		sim.t.Fatalf("%d requests and the Events %v, want %d and none", len(sim.calls), sim.events, requests)
	}
	sim.calls = nil
	for _, svc := range sim.services {
		remark := plan.SteeringRemarkIn(svc.Condition)
		isRight := strings.Contains(remark, text) && (remark == "") == (text == "")
		if !isRight || svc.Condition.Reason != model.ReasonServing {
			sim.t.Fatalf("%s has %+v, want a remark with %q", svc.Key, svc.Condition, text)
		}
	}
}

func TestOnlyALastingSteeringLimitIsWritten(t *testing.T) {
	// The agent's first report says nothing about steering yet.
	sim := newSteeringSimulation(t, nil)
	sim.reportSteeringFor(steeringWorks, time.Minute)
	sim.expectRemark("", 3*steeringTestServices)

	for range 10 {
		sim.reportSteeringFor(testsFail, plan.SteeringSettleTime/2)
		sim.reportSteeringFor(steeringWorks, plan.SteeringSettleTime/2)
	}
	sim.reportSteeringFor(peerIsDown, time.Hour)
	sim.expectRemark("", 0)

	sim.reportSteeringFor(testsFail, plan.SteeringSettleTime)
	sim.expectRemark("test packets", steeringTestServices)

	sim.reportSteeringFor(steeringWorks, plan.SteeringSettleTime/2)
	sim.reportSteeringFor(testsFail, time.Minute)
	sim.controllers[0] = sim.startController()
	sim.runUntilSettled()
	sim.expectRemark("test packets", 0)

	sim.reportSteeringFor(steeringWorks, plan.SteeringSettleTime)
	sim.expectRemark("", steeringTestServices)
}

func TestAKnownSteeringLimitCostsANewServiceNoWrite(t *testing.T) {
	sim := newSteeringSimulation(t, ebpfIsUsed)
	sim.runUntilSettled()
	sim.expectRemark("EBPF", 3*steeringTestServices)

	sim.reportSteeringFor(testsFail, plan.SteeringSettleTime)
	sim.expectRemark("test packets", steeringTestServices)
	sim.createService("one-more", 80, nil)
	sim.runUntilSettled()
	sim.expectRemark("test packets", 3)

	for key := range sim.services {
		sim.deleteService(key.Name)
	}
	sim.runUntilSettled()
	if remarks := sim.controllers[0].shownRemarks; len(remarks) > 0 {
		t.Errorf("the controller still counts %v", remarks)
	}
}
