package lab

import (
	"encoding/json"
	"strings"
	"time"
)

// IdleCost is what a load balancer costs a node while nothing changes. Each figure is the highest of any node.
type IdleCost struct {
	// CPUPercent is in percent of one core.
	CPUPercent, PrivateMiB float64
	// FramesPerSecond counts all that the node sends on eth0, which includes its traffic to the API server.
	FramesPerSecond float64
	// SteeringRules and SteeringElements count the rules and the set elements of berth's steering tables.
	SteeringRules, SteeringElements int
}

// MeasureIdle watches a daemon on each of some nodes for a period.
func MeasureIdle(t T, daemons map[*Node]*Process, period time.Duration) IdleCost {
	t.Helper()
	cpuBefore := map[*Node]time.Duration{}
	framesBefore := map[*Node]uint64{}
	start := time.Now()
	for n, daemon := range daemons {
		cpuBefore[n] = daemon.CPUTime(t)
		framesBefore[n] = n.NICs[0].FramesSent(t)
	}
	time.Sleep(period)

	var cost IdleCost
	seconds := time.Since(start).Seconds()
	for n, daemon := range daemons {
		cost.CPUPercent = max(cost.CPUPercent, 100*(daemon.CPUTime(t)-cpuBefore[n]).Seconds()/seconds)
		cost.FramesPerSecond = max(cost.FramesPerSecond, float64(n.NICs[0].FramesSent(t)-framesBefore[n])/seconds)
		cost.PrivateMiB = max(cost.PrivateMiB, daemon.PrivateMiB(t))
	}
	for n := range daemons {
		rules, elements := n.steeringTableSize(t)
		cost.SteeringRules = max(cost.SteeringRules, rules)
		cost.SteeringElements = max(cost.SteeringElements, elements)
	}
	return cost
}

func (n *Node) steeringTableSize(t T) (rules, elements int) {
	t.Helper()
	type set struct{ Elem []json.RawMessage }
	for table := range strings.Lines(n.Run(t, "nft", "list", "tables")) {
		if !strings.Contains(table, " berth-steer-") {
			continue
		}
		var listing struct {
			Nftables []struct {
				Rule     *struct{}
				Set, Map set
			}
		}
		text := n.Run(t, append([]string{"nft", "--json", "list"}, strings.Fields(table)...)...)
		noError(t, json.Unmarshal([]byte(text), &listing), "read "+table)
		for _, object := range listing.Nftables {
			if object.Rule != nil {
				rules++
			}
			elements += len(object.Set.Elem) + len(object.Map.Elem)
		}
	}
	return rules, elements
}
