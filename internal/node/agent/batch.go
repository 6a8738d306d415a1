package agent

import (
	"context"
	"time"
)

// Every nftables commit makes a running iptables-save or iptables-restore start
// over, so a stream of commits would stall kube-proxy for as long as it lasted.
// Changes to records therefore reach the node in batches.
const (
	shortestCalm = 100 * time.Millisecond
	longestCalm  = time.Second
	// calmPerRecord grows the pause with the time that kube-proxy takes to read its rules.
	calmPerRecord = time.Millisecond
	longestBatch  = 5 * time.Second
)

func calmFor(records int) time.Duration {
	return min(shortestCalm+time.Duration(records)*calmPerRecord, longestCalm)
}

// batch calls flush at once for a change that follows a calm. Otherwise it waits for the
// next calm, or for longestBatch. flush returns the number of records.
func batch(ctx context.Context, changed signal, flush func() int) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		for gather(ctx, changed, calmFor(flush())) {
		}
	}
}

// gather waits for a calm, and reports whether anything changed before it.
func gather(ctx context.Context, changed signal, calm time.Duration) (gathered bool) {
	for deadline := time.After(longestBatch); ; gathered = true {
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		case <-time.After(calm):
			return gathered
		case <-deadline:
			return gathered
		}
	}
}
