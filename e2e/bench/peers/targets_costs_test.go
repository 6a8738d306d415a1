//go:build e2e

package peers

import "berth.dev/berth/e2e/peer"

// costs are the rows that compare berth with an earlier build, for one placement of the pods.
type costs struct {
	outage, cpu, memory, frames, rules, elements *row
}

var (
	onePodCosts = newCosts("One pod")
	spreadCosts = newCosts("A pod on every node")
)

func newCosts(pods string) *costs {
	const withinATenth = "≤ earlier, within a tenth"
	c := &costs{
		outage:   &row{name: pods + ": power cut", unit: "s", target: "≤ earlier, within 0.015 s"},
		cpu:      &row{name: pods + ": idle CPU", unit: "% of a core", target: withinATenth},
		memory:   &row{name: pods + ": private memory", unit: "MiB", target: withinATenth},
		frames:   &row{name: pods + ": sent by an idle node", unit: "frames a second", target: "none"},
		rules:    &row{name: pods + ": steering tables", unit: "rules", target: "none"},
		elements: &row{name: pods + ": steering tables", unit: "elements", target: "none"},
	}
	c.outage.limit = func(of lookup) float64 { return of(c.outage, earlierBerth) + noise }
	c.cpu.limit = func(of lookup) float64 { return peer.CostNoise * of(c.cpu, earlierBerth) }
	c.memory.limit = func(of lookup) float64 { return peer.CostNoise * of(c.memory, earlierBerth) }
	return c
}

func costRows() []*row {
	var all []*row
	for _, c := range []*costs{onePodCosts, spreadCosts} {
		all = append(all, c.outage, c.cpu, c.memory, c.frames, c.rules, c.elements)
	}
	return all
}
