package providertest

import (
	"testing"

	"berth.dev/berth/internal/provider"
)

func TestMemoryConforms(t *testing.T) {
	account := &Memory{}
	account.SetInstances(provider.Instance{ID: "1", Names: []string{"a"}}, provider.Instance{ID: "2", Names: []string{"b"}})
	Run(t, Harness{
		Cloud: account.Cloud(),
		Nodes: []provider.Node{{Name: "a"}, {Name: "b"}},
		Inventory: func(*testing.T) (items []string) {
			for id := range account.Balancers() {
				items = append(items, "balancer "+id)
			}
			return items
		},
		Observe: func(_ *testing.T, result provider.Result) Observed { return account.Balancers()[result.ID].Observed },
		Damage: func(_ *testing.T, result provider.Result) {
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
