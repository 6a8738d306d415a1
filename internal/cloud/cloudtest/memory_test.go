package cloudtest

import (
	"testing"

	"berth.dev/berth/internal/cloud"
)

func TestMemoryConforms(t *testing.T) {
	account := &Memory{}
	account.SetInstances(cloud.Instance{ID: "1", Names: []string{"a"}}, cloud.Instance{ID: "2", Names: []string{"b"}})
	Run(t, Harness{
		Cloud: account.Cloud(),
		Nodes: []cloud.Node{{Name: "a"}, {Name: "b"}},
		Inventory: func(*testing.T) (items []string) {
			for id := range account.Balancers() {
				items = append(items, "balancer "+id)
			}
			return items
		},
		Observe: func(_ *testing.T, result cloud.Result) Observed { return account.Balancers()[result.ID].Observed },
		Damage: func(_ *testing.T, result cloud.Result) {
			balancer := account.Balancers()[result.ID]
			balancer.Instances = nil
			account.Put(result.ID, &balancer)
		},
		Stranger: func(t *testing.T) map[string]string {
			account.Put("stranger", &MemoryBalancer{})
			t.Cleanup(func() { account.Put("stranger", nil) })
			return nil
		},
	})
}
