//go:build e2e

package peers

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"berth.dev/berth/e2e/lab"
)

var results = table{values: map[cell][]float64{}, load: map[*row]float64{}, missing: map[string]string{}}

type cell struct {
	row  *row
	tool string
}

// table collects the samples of every case and tool.
type table struct {
	values map[cell][]float64
	// load is the highest one-minute load average that was seen during a case.
	load map[*row]float64
	// missing says, for each tool that is not installed, what it lacks.
	missing map[string]string
}

// add stores one sample, and prints it.
func (t table) add(r *row, tool string, value float64) {
	t.values[cell{r, tool}] = append(t.values[cell{r, tool}], value)
	var load float64
	if text, err := os.ReadFile("/proc/loadavg"); err == nil {
		_, _ = fmt.Sscan(string(text), &load) // On an error, load stays zero.
	}
	t.load[r] = max(t.load[r], load)
	fmt.Printf("%s, %s: %s (%s), load %.1f\n", r.name, tool, formatValue(value), r.unit, load)
}

// addDisruptions stores the number of failed connects, plus one if the held connection broke.
func (t table) addDisruptions(r *row, tool string, report lab.ProbeReport) {
	disruptions := report.Failed
	if report.Broken != nil {
		disruptions++
	}
	t.add(r, tool, float64(disruptions))
}

func (t table) median(r *row, tool string) float64 {
	values := slices.Sorted(slices.Values(t.values[cell{r, tool}]))
	if len(values) == 0 {
		return math.NaN()
	}
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func (t table) worst(r *row, tool string) float64 {
	if len(t.values[cell{r, tool}]) == 0 {
		return math.NaN()
	}
	if r.moreIsBetter {
		return slices.Min(t.values[cell{r, tool}])
	}
	return slices.Max(t.values[cell{r, tool}])
}

// verdict says whether berth meets a row's target, in each of kube-proxy's modes that was measured. It compares
// berth's median with the limit that the other tools' medians give, and its worst sample with the limit that their
// worst give.
func (t table) verdict(r *row) (text string, missed bool) {
	if r.limit == nil {
		return "", false
	}
	var misses []string
	statistics := []struct {
		name string
		of   lookup
	}{{"median", t.median}, {"worst", t.worst}}
	known := false
	for _, tool := range []string{berth, berthNftables} {
		for _, statistic := range statistics {
			value := statistic.of(r, tool)
			limit := r.limit(statistic.of)
			known = known || !math.IsNaN(value+limit)
			if (r.moreIsBetter && value < limit) || (!r.moreIsBetter && value > limit) {
				miss := fmt.Sprintf("%s: %s %s, limit %s", tool, statistic.name, formatValue(value), formatValue(limit))
				misses = append(misses, miss)
			}
		}
	}
	switch {
	case len(misses) > 0:
		return "**" + strings.Join(misses, "; ") + "**", true
	case known:
		return "met", false
	default:
		return "not known", false
	}
}

// missedTargets lists the rows whose target must be met, and is not.
func (t table) missedTargets() []string {
	var misses []string
	for _, s := range sections() {
		for _, r := range s.rows {
			text, missed := t.verdict(r)
			if missed && s.binding {
				misses = append(misses, fmt.Sprintf("%s (%s): %s", r.name, r.unit, text))
			}
		}
	}
	return misses
}

// cellText returns the text of one cell.
func (t table) cellText(r *row, tool string) string {
	count := len(t.values[cell{r, tool}])
	switch {
	case count == 0 && t.missing[tool] != "":
		return "missing"
	case count == 0:
		return ""
	case count == 1:
		return formatValue(t.median(r, tool))
	default:
		return fmt.Sprintf("%s / %s (%d)", formatValue(t.median(r, tool)), formatValue(t.worst(r, tool)), count)
	}
}

// formatValue formats a value with about three significant digits. Infinity stands for a time that was not
// watched to its end.
func formatValue(value float64) string {
	switch {
	case math.IsInf(value, 1):
		return fmt.Sprintf("over %.0f", watchFor.Seconds())
	case value == math.Trunc(value) || value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	case value >= 1:
		return fmt.Sprintf("%.2f", value)
	default:
		return fmt.Sprintf("%.3f", value)
	}
}

func (t table) markdown() string {
	var page strings.Builder
	fmt.Fprintf(&page, "Median / worst (trials), on %d cores, %s.\n", runtime.NumCPU(),
		time.Now().Format(time.DateOnly))
	for _, s := range sections() {
		measured := slices.DeleteFunc(s.rows, func(r *row) bool { return !t.measured(r) })
		if len(measured) == 0 {
			continue
		}
		fmt.Fprintf(&page, "\n## %s\n\n| Case | %s | Target | Result | Load |\n|%s\n", s.title,
			strings.Join(s.columns, " | "), strings.Repeat("---|", len(s.columns)+4))
		for _, r := range measured {
			fmt.Fprintf(&page, "| %s (%s) |", r.name, r.unit)
			for _, tool := range s.columns {
				fmt.Fprintf(&page, " %s |", t.cellText(r, tool))
			}
			verdict, _ := t.verdict(r)
			fmt.Fprintf(&page, " %s | %s | %.1f |\n", r.target, verdict, t.load[r])
		}
	}
	for _, tool := range slices.Sorted(maps.Keys(t.missing)) {
		fmt.Fprintf(&page, "\n%s is missing: %s.\n", tool, t.missing[tool])
	}
	return page.String()
}

func (t table) measured(r *row) bool {
	_, measured := t.load[r]
	return measured
}

// writeReport writes the tables and the chart, and fails the run if a target that must be met is not.
func writeReport(t lab.T) {
	dir := filepath.Join("..", "..", "..", "bin", "bench")
	page := results.markdown()
	fmt.Print("\n", page, "\nWritten to bin/bench\n")
	err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "peers.md"), []byte(page), 0o600))
	if results.measured(clusterPolicy.holderCut.failing) {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "failover.svg"), []byte(results.chart()), 0o600))
	}
	if err != nil {
		t.Fatalf("write the report: %v", err)
	}
	if misses := results.missedTargets(); len(misses) > 0 {
		t.Fatalf("missed targets:\n%s", strings.Join(misses, "\n"))
	}
}
