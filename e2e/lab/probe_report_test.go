package lab

import (
	"errors"
	"testing"
	"time"
)

func TestSummarize(t *testing.T) {
	const ms = time.Millisecond
	lost := errors.New("lost")
	connect := func(start, end int, err error) attempt {
		return attempt{
			start: time.Unix(1, 0).Add(time.Duration(start) * ms),
			end:   time.Unix(1, 0).Add(time.Duration(end) * ms),
			err:   err,
		}
	}
	tests := map[string]struct {
		attempts []attempt
		want     ProbeReport
	}{
		"a stall of the client is a gap, and no outage": {
			[]attempt{connect(0, 1, nil), connect(80, 81, nil)},
			ProbeReport{Connects: 2, LongestGap: 80 * ms},
		},
		"a connect that timed out counts from its start": {
			[]attempt{connect(0, 1, nil), connect(10, 11, nil), connect(500, 501, nil), connect(5, 905, lost)},
			ProbeReport{Connects: 4, Failed: 1, FirstFailure: lost, LongestGap: 490 * ms, Outage: 10 * ms},
		},
		"failures among successes count from the first to the last": {
			[]attempt{connect(0, 1, nil), connect(10, 11, nil), connect(20, 21, nil), connect(15, 915, lost),
				connect(5, 905, lost)},
			ProbeReport{
				Connects: 5, Failed: 2, FirstFailure: lost, LongestGap: 10 * ms, Outage: 10 * ms, FailingFor: 10 * ms,
			},
		},
		"a connect that was held up counts from its end": {
			[]attempt{connect(0, 1, nil), connect(10, 201, nil), connect(5, 905, lost)},
			ProbeReport{Connects: 3, Failed: 1, FirstFailure: lost, LongestGap: 200 * ms, Outage: 200 * ms},
		},
	}
	for name, test := range tests {
		if got := summarize(test.attempts); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
	}
}

func TestLongestRunEndsAtFailedAndUnfinishedConnects(t *testing.T) {
	var attempts []attempt
	for _, serial := range []int{0, 1, 2, 3, 5, 7, 6, 8, 9, 10} {
		attempts = append(attempts, attempt{serial: serial, start: time.Unix(int64(serial), 0)})
	}
	attempts[7].err = errors.New("lost")
	if got := longestRun(attempts, time.Unix(1, 0)); got != 3 {
		t.Errorf("got %d, want 3, for the connects 5 to 7", got)
	}
}
