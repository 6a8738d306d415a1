//go:build e2e

package peers

import (
	"math"

	"berth.dev/berth/e2e/peer"
)

// row is a case and its target.
type row struct {
	name, unit, target string
	// limit returns the highest value that meets the target, given one statistic of the other results. It returns
	// NaN if a tool that it compares with is missing.
	limit func(of lookup) float64
	// moreIsBetter makes the limit the lowest value that meets the target.
	moreIsBetter bool
}

// section is one table of the report.
type section struct {
	title   string
	columns []string
	rows    []*row
	// binding is true if a missed target fails the benchmark.
	binding bool
}

func sections() []section {
	onePodColumns := []string{berth, keepalived, metalLB, kubeVIP, floor}
	return []section{
		{"A pod on each of three nodes", replicaColumns, replicaRows(), true},
		{"One pod, on a node that holds no address", onePodColumns, rows(), false},
		{"1,000 Services, beside an earlier berth", []string{berth, earlierBerth}, costRows(), true},
	}
}

// lookup returns one statistic, such as the median, of a tool's samples in a row.
type lookup = func(*row, string) float64

func fixed(limit float64) func(lookup) float64 { return func(lookup) float64 { return limit } }

// noise is in seconds.
var noise = peer.OutageNoise.Seconds()

func failoverLimit(of lookup, r *row) float64 { return math.Min(of(r, metalLB)/30, of(r, keepalived)) }

var (
	powerCut       = &row{name: "Holder loses power", unit: "s", target: "≤ MetalLB / 30, ≤ keepalived"}
	unplugged      = &row{name: "Holder's cable is pulled", unit: "s", target: "≤ MetalLB / 30, ≤ keepalived"}
	powerCutMany   = &row{name: "Power cut, 1,000 addresses", unit: "s", target: "≤ twice the first row's target"}
	powerCutFrozen = &row{name: "Power cut, API frozen", unit: "s", target: "as with the API up, within 0.015 s"}
	plannedMove    = &row{
		name:   "Planned move: holder excluded",
		unit:   "s",
		target: "≤ keepalived's handover, within 0.015 s",
	}
	podTerminates = &row{name: "Planned move: last local pod terminates", unit: "s", target: "the same"}
	apiStops      = &row{name: "Holder's API server stops", unit: "s", target: "< 1 s", limit: fixed(1)}

	upgrade      = &row{name: "Every daemon restarted in turn", unit: disruptionUnit, target: "0", limit: fixed(0)}
	killedFrozen = &row{name: "Holder's daemon killed, API frozen", unit: disruptionUnit, target: "0", limit: fixed(0)}
	nodeReturns  = &row{name: "The dead node returns", unit: disruptionUnit, target: "0", limit: fixed(0)}

	steadyMoves      = &row{name: "Under load, loss, freezes and filters", unit: "moves", target: "0", limit: fixed(0)}
	steadyTwoHolders = &row{name: "The same", unit: "samples with two holders", target: "0", limit: fixed(0)}

	firstAnswer            = &row{name: "Service created, to first answer", unit: "s", target: "≤ 1.1 × floor"}
	firstAnswerUnthrottled = &row{name: "The same, kube-proxy's minimum sync period 0", unit: "s", target: "none"}
	createMany             = &row{
		name:   "1,000 Services at once, until all answer",
		unit:   "s",
		target: "≤ MetalLB / 2, or 1.2 × floor",
	}

	idleRequests = &row{
		name:   "Idle with 1,000 Services: API calls but watches",
		unit:   "in 30 s",
		target: "0",
		limit:  fixed(0),
	}
	idleCPU    = &row{name: "Idle: CPU", unit: "% of a core", target: "< 1", limit: fixed(1)}
	idleMemory = &row{name: "Idle: private memory", unit: "MiB", target: "≤ MetalLB / 2"}
)

const disruptionUnit = "failed connects and broken connections"

// rows lists the cases in the table's order, with the limits that depend on other results.
func rows() []*row {
	powerCut.limit = func(of lookup) float64 { return failoverLimit(of, powerCut) }
	unplugged.limit = func(of lookup) float64 { return failoverLimit(of, unplugged) }
	powerCutMany.limit = func(of lookup) float64 { return 2 * failoverLimit(of, powerCut) }
	powerCutFrozen.limit = func(of lookup) float64 { return of(powerCut, berth) + noise }
	plannedMove.limit = func(of lookup) float64 { return of(plannedMove, keepalived) + noise }
	podTerminates.limit = plannedMove.limit
	firstAnswer.limit = func(of lookup) float64 { return 1.1 * of(firstAnswer, floor) }
	createMany.limit = func(of lookup) float64 { return math.Max(of(createMany, metalLB)/2, 1.2*of(createMany, floor)) }
	idleMemory.limit = func(of lookup) float64 { return of(idleMemory, metalLB) / 2 }
	return []*row{
		powerCut, unplugged, powerCutMany, powerCutFrozen, plannedMove, podTerminates, apiStops,
		upgrade, killedFrozen, nodeReturns, steadyMoves, steadyTwoHolders,
		firstAnswer, firstAnswerUnthrottled, createMany, idleRequests, idleCPU, idleMemory,
	}
}
