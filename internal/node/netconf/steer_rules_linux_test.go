package netconf

import (
	"slices"
	"testing"

	"github.com/google/nftables/expr"
)

// Before Linux 6.5, a lookup in a map must load its value, or the kernel refuses the whole table.
func TestSteeringUsesNoMapAsASet(t *testing.T) {
	for _, f := range steerFamilies {
		rules := steerRules{table: &table{}, f: f, tag: steerTag("test")}
		rules.steerSets = rules.addSteerSets(f)
		rules.addChains()
		for _, c := range rules.chains {
			for _, e := range slices.Concat(c.rules...) {
				lookup, isLookup := e.(*expr.Lookup)
				if isLookup && !lookup.IsDestRegSet && rules.findSet(lookup.SetName).values != nil {
					t.Errorf("the chain %s uses the map %s as a set", c.name, lookup.SetName)
				}
			}
		}
	}
}
