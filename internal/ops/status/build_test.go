package status

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"testing"

	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
)

// Scripts read these names, so a change here needs a new schemaVersion.
const wantJSON = `{
	"schemaVersion": 1,
	"controller": {"running": true, "leader": "n1"},
	"services": [
		{
			"namespace": "ns", "name": "late", "addresses": [],
			"ports": [{"port": 80, "protocol": "TCP"}], "ready": false, "servingNodes": [], "downNodes": []
		},
		{
			"namespace": "ns", "name": "old", "method": "node",
			"addresses": [{"address": "192.0.2.11", "holders": ["n1"]}],
			"ports": [{"port": 80, "protocol": "TCP"}],
			"ready": true, "reason": "Serving", "message": "fine", "betterMethod": "pool",
			"servingNodes": [], "downNodes": []
		},
		{
			"namespace": "ns", "name": "web", "method": "pool",
			"addresses": [{"address": "192.0.2.200", "pool": "lan", "holders": ["n1"]}],
			"ports": [{"port": 80, "protocol": "TCP"}],
			"ready": true, "reason": "Serving", "message": "fine", "servingNodes": ["n1"], "downNodes": [],
			"steeringLimit": {
				"message": "Connections will not survive a move of the address. Pool lan has steering: Off.",
				"nodes": [], "expected": true
			}
		}
	],
	"pools": [
		{"name": "lan", "addresses": ["192.0.2.200/30"], "announce": ["none"], "used": 1, "free": "3", "ready": false}
	],
	"routers": [],
	"nodeProblems": [{"node": "n1", "reason": "R", "message": "M"}]
}`

func TestReportKeepsItsJSONForm(t *testing.T) {
	nodeAddr := netip.MustParseAddr("192.0.2.11")
	poolAddr := netip.MustParseAddr("192.0.2.200")
	newService := func(name, class string, addrs ...netip.Addr) model.Service {
		s := model.Service{
			Key:          model.Key{Namespace: "ns", Name: name},
			LoadBalancer: true,
			Class:        class,
			Families:     []model.Family{model.IPv4},
			Ports:        []model.ServicePort{{Port: model.Port{Protocol: "TCP", Number: 80}}},
		}
		for _, addr := range addrs {
			s.Ingress = []model.Ingress{{Addr: addr}}
			s.Condition = model.Condition{Ready: true, Reason: model.ReasonServing, Message: "fine"}
		}
		return s
	}
	web := newService("web", "", poolAddr)
	old := newService("old", model.Class, nodeAddr)
	held := ipam.Expand([]string{poolAddr.String()})
	snapshot := model.Snapshot{
		Services: []model.Service{web, old, newService("late", ""), newService("theirs", "example.com/other")},
		Nodes: []model.Node{
			{Name: "n1", Ready: true, InternalIPs: []netip.Addr{nodeAddr}},
			{Name: "dead", Unreachable: true},
		},
		Reports: []model.NodeReport{
			{Node: "n1", Forwarding: true, Held: held, Problems: []model.Problem{{Reason: "R", Message: "M"}}},
			{Node: "dead", Held: held},
		},
		EndpointSlices: []model.EndpointSlice{
			{Slice: web.Key, Service: "web", Family: model.IPv4, ReadyNodes: []string{"dead", "n1"}},
		},
		Pools: []model.Pool{{
			Name:      "lan",
			Addresses: []string{"192.0.2.200/30"},
			Status:    model.PoolStatus{Used: 1, Free: "3"},
		}},
		Allocations: []model.Allocation{{
			Addr:      poolAddr,
			Pool:      "lan",
			Placement: model.Placement{L2: true, SteeringOff: true},
			Published: true,
			Services:  []model.ServiceUse{{Key: web.Key}},
		}},
		NodeServices: []model.NodeService{{
			ServiceUse: model.ServiceUse{Key: old.Key},
			Addresses:  []model.NodeAddress{{Node: "n1", Addr: nodeAddr}},
		}},
	}

	report := Build(snapshot, plan.Options{}, "n1")

	var want bytes.Buffer
	if err := json.Compact(&want, []byte(wantJSON)); err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(report); string(got) != want.String() {
		t.Errorf("got %s, %v", got, err)
	}
	if report.Healthy() || report.Settled() {
		t.Error("a Service with no condition counts as healthy or settled")
	}
}
