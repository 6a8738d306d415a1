//go:build e2e

package peers

import (
	"fmt"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth  = 760
	keptLeft    = 110.0
	keptWidth   = 200.0
	timeLeft    = 400.0
	decadeWidth = 80.0
	barDistance = 22
	gridTop     = 82
)

// shortest is the time, in seconds, at the left end of the logarithmic scale.
const shortest = 0.01

func keptX(percent float64) float64 { return keptLeft + keptWidth*percent/100 }

// timeX ends a time that was not watched to its end where the watching stopped.
func timeX(seconds float64) float64 {
	return timeLeft + decadeWidth*math.Log10(min(max(seconds, shortest), watchFor.Seconds())/shortest)
}

// chart draws the power cuts under the default policy as SVG.
func (t table) chart() string {
	var body strings.Builder
	y := gridTop - 12
	cases := []struct {
		title string
		rows  cutRows
	}{
		{"The node that announces the address", clusterPolicy.holderCut},
		{"Another node", clusterPolicy.otherCut},
	}
	for _, c := range cases {
		y += barDistance + 8
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, c.title)
		for _, tool := range []string{berth, keepalived, metalLB, kubeVIP} {
			if !math.IsNaN(t.median(c.rows.failing, tool)) {
				y += barDistance
				body.WriteString(t.bars(c.rows, tool, y))
			}
		}
	}

	var grid strings.Builder
	gridLine := func(x float64, label string) {
		fmt.Fprintf(&grid, `<path d="M%.0f %dV%d" stroke="#e4e7eb"/>`, x, gridTop, y+10)
		fmt.Fprintf(&grid, `<text x="%.0f" y="%d" text-anchor="middle" fill="#616e7c">%s</text>`+"\n", x, y+26, label)
	}
	for _, percent := range []float64{0, 50, 100} {
		gridLine(keptX(percent), fmt.Sprintf("%g%%", percent))
	}
	for seconds := shortest; seconds <= watchFor.Seconds(); seconds *= 10 {
		gridLine(timeX(seconds), fmt.Sprintf("%g s", seconds))
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"
  font-family="sans-serif" font-size="13" fill="#1f2933">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="26" font-size="15">Three replicas on three nodes, and one node loses power</text>
<text x="12" y="45" fill="#616e7c">externalTrafficPolicy: Cluster. Medians, with a whisker to the worst time.</text>
<text x="%.0f" y="74">Connections to surviving pods kept</text>
<text x="%.0f" y="74">New connections fail for (log scale)</text>
%s%s</svg>
`, chartWidth, y+40, keptLeft, timeLeft, &grid, &body)
}

// bars draws one tool's line of the chart, with its text on the baseline y.
func (t table) bars(rows cutRows, tool string, y int) string {
	color := "#9aa5b1"
	if tool == berth {
		color = "#0b6bcb"
	}
	var line strings.Builder
	bar := func(left, right float64) {
		fmt.Fprintf(&line, `<rect x="%.0f" y="%d" width="%.1f" height="14" fill="%s"/>`, left, y-12, right-left, color)
	}
	label := func(x float64, text string) { fmt.Fprintf(&line, `<text x="%.1f" y="%d">%s</text>`, x+8, y, text) }
	fmt.Fprintf(&line, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, keptLeft-8, y, tool)

	kept := t.median(rows.kept, tool)
	bar(keptLeft, keptX(kept))
	label(keptX(kept), fmt.Sprintf("%.0f%%", math.Floor(kept)))

	median := t.median(rows.failing, tool)
	worst := t.worst(rows.failing, tool)
	bar(timeLeft, timeX(median))
	if worst > median {
		fmt.Fprintf(&line, `<path d="M%.1f %dH%.1fm0 -4v8" stroke="#1f2933" fill="none"/>`, timeX(median), y-5,
			timeX(worst))
	}
	label(timeX(worst), formatValue(median)+" s")
	return line.String() + "\n"
}
