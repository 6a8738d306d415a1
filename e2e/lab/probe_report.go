package lab

import (
	"fmt"
	"slices"
	"time"
)

// ProbeReport is what the client of a Probe saw.
type ProbeReport struct {
	Connects, Failed int
	// FirstFailure says why the first failed connect failed.
	FirstFailure error
	// LongestGap is the longest time between two successful connects. It includes stalls of the client itself.
	LongestGap time.Duration
	// Outage is the longest such gap in which a connect failed.
	Outage time.Duration
	// FailingFor is the time from the start of the first failed connect to that of the last. It is the figure to
	// use where only some connects fail, as when one of several pods is dead.
	FailingFor time.Duration
	// Broken is nil if the held connection still worked at the end.
	Broken error
}

// Hitless reports whether no connect failed and the held connection survived.
func (r ProbeReport) Hitless() bool { return r.Failed == 0 && r.Broken == nil }

func (r ProbeReport) String() string {
	text := fmt.Sprintf("%d of %d connects failed, outage %s, longest gap %s",
		r.Failed, r.Connects, r.Outage.Round(time.Millisecond), r.LongestGap.Round(time.Millisecond))
	if r.FirstFailure != nil {
		text += fmt.Sprintf("; failing for %s, first: %v", r.FailingFor.Round(time.Millisecond), r.FirstFailure)
	}
	if r.Broken != nil {
		text += fmt.Sprintf("; the held connection broke: %v", r.Broken)
	}
	return text
}

// attempt is one connect of a Probe.
type attempt struct {
	// serial counts the attempts in the order of their starts.
	serial     int
	start, end time.Time
	err        error
}

// summarize counts the attempts, and finds the longest gap and outage.
func summarize(attempts []attempt) ProbeReport {
	report := ProbeReport{Connects: len(attempts)}
	// A success shows that the address worked when the connect ended. A failure shows that it did not work when
	// the connect started.
	moment := func(a attempt) time.Time {
		if a.err != nil {
			return a.start
		}
		return a.end
	}
	inOrder := slices.Clone(attempts)
	slices.SortFunc(inOrder, func(a, b attempt) int { return moment(a).Compare(moment(b)) })

	var firstFailure, lastSuccess time.Time
	failedSinceSuccess := false
	for _, a := range inOrder {
		if a.err != nil {
			report.Failed++
			if report.Failed == 1 {
				report.FirstFailure = a.err
				firstFailure = a.start
			}
			report.FailingFor = a.start.Sub(firstFailure)
			failedSinceSuccess = true
			continue
		}
		if !lastSuccess.IsZero() {
			gap := a.end.Sub(lastSuccess)
			report.LongestGap = max(report.LongestGap, gap)
			if failedSinceSuccess {
				report.Outage = max(report.Outage, gap)
			}
		}
		lastSuccess = a.end
		failedSinceSuccess = false
	}
	return report
}

// longestRun returns the most connects in a row that started after a moment and succeeded. A connect that has not
// ended yet is missing from attempts, and so interrupts a run.
func longestRun(attempts []attempt, after time.Time) int {
	var serials []int
	for _, a := range attempts {
		if a.err == nil && a.start.After(after) {
			serials = append(serials, a.serial)
		}
	}
	slices.Sort(serials)
	longest, first := 0, 0
	for i := range serials {
		if i > 0 && serials[i] != serials[i-1]+1 {
			first = i
		}
		longest = max(longest, i-first+1)
	}
	return longest
}
