package ui

import "berth.dev/berth/internal/ops/doctor"

// Findings prints some of doctor's findings, for another command.
func (s Style) Findings(findings []doctor.Finding) string {
	p := &page{Style: s}
	for i, f := range findings {
		p.finding(i+1, f)
	}
	return p.String()
}
