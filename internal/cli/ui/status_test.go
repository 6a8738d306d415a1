package ui

import (
	"strings"
	"testing"

	"berth.dev/berth/internal/ops/status"
)

func TestStatusText(t *testing.T) {
	held := func(address, pool, node string) status.Address {
		return status.Address{Address: address, Pool: pool, Holders: []string{node}}
	}
	serving := status.Condition{Ready: true, Reason: "Serving", Message: "fine"}
	http := []status.Port{{Port: 80, Protocol: "TCP"}}
	report := status.Report{
		Controller: status.Controller{Running: true},
		Services: []status.Service{
			{
				Namespace:     "a",
				Name:          "dns",
				Method:        "pool",
				Condition:     serving,
				Ports:         []status.Port{{Port: 53, Protocol: "UDP"}},
				Addresses:     []status.Address{held("192.0.2.200", "lan", "n2"), held("2001:db8::1", "lan", "n2")},
				ServingNodes:  []string{"n1", "n2"},
				DownNodes:     []string{"n4"},
				SteeringLimit: &status.SteeringLimit{Message: "Test packets fail.", Nodes: []string{"n3"}},
			},
			{
				Namespace:     "a",
				Name:          "old",
				Method:        "node",
				Condition:     serving,
				Ports:         http,
				BetterMethod:  "pool",
				DownNodes:     []string{"n4"},
				SteeringLimit: &status.SteeringLimit{Message: "Steering is off.", Expected: true},
				Addresses: []status.Address{
					held("192.0.2.1", "", "n1"), held("192.0.2.2", "", "n2"), held("192.0.2.3", "", "n3"),
					held("192.0.2.4", "", "n4"),
				},
			},
			{
				Namespace: "b",
				Name:      "late",
				Ports:     http,
				Condition: status.Condition{Reason: "PortInUse", Message: "a/old has\x1b port 80"},
			},
		},
		Pools: []status.Pool{{
			Name:      "lan",
			Addresses: []string{"192.0.2.200/29", "2001:db8::/64"},
			Announce:  []string{"l2"},
			Used:      2,
			Free:      "18446744073709551622",
			Condition: status.Condition{Ready: true, Reason: "Available"},
		}},
		NodeProblems: []status.NodeProblem{{Node: "n3", Message: "no nftables"}},
	}
	const want = `
SERVICE  ADDRESS                           PORTS   METHOD    HOLDER       REASON     SERVED BY  FROM HERE
a/dns    192.0.2.200,2001:db8::1           53/UDP  pool/lan  n2           Serving    n1,n2      not tried
a/old    192.0.2.1,192.0.2.2,192.0.2.3,+1  80      node      n1,n2,n3,+1  Serving    -          3 of 4 answer
b/late   <pending>                         80      -         -            PortInUse  -          not tried

POOL  ADDRESSES                     ANNOUNCE  USED  FREE    REASON
lan   192.0.2.200/29,2001:db8::/64  l2        2     1.8e19  Available

! Node n3: no nftables
→ a/old could have a pool address: berth move -n a svc/old
✗ b/late: a/old has port 80
! a/dns,a/old: Node n4 does not answer the other nodes, although Kubernetes still lists its pods. Check it.
! a/dns: Test packets fail. This concerns n3.
→ a/old: Steering is off.
`
	reachability := map[string]status.Reachability{"a/old": {Tried: 4, Answered: 3}}
	if got := (Style{}).Status(report, reachability); "\n"+got != want {
		t.Errorf("got:\n%s", got)
	}
	if got := (Style{}).Status(status.Report{}, nil); !strings.Contains(got, "No controller is running") {
		t.Errorf("with no controller:\n%s", got)
	}
}
