package agent

import (
	"net/netip"
	"time"

	"berth.dev/berth/internal/node/netconf"
)

// Only clients' connections can show whether pods are still blocked, and each trial delays a few of them.
// So the time between trials grows by blockBackoffFactor, up to maxBlockDuration.
const (
	blockBackoffFactor = 6
	maxBlockDuration   = 24 * time.Hour
	// minTrialDuration is how long an endpoint must go without a new block for its last one to be forgotten.
	// A Service that is seldom used would otherwise delay the first connections of every visit.
	minTrialDuration = time.Hour
)

// blockedTargets remembers the endpoints on this node that steered connections have failed to reach.
type blockedTargets map[netip.AddrPort]*block

type block struct {
	since    time.Time
	duration time.Duration
	// isOver is true while the node tries again.
	isOver bool
}

// add records that an endpoint is blocked, and reports whether that is news.
func (b blockedTargets) add(target netip.AddrPort, now time.Time) bool {
	duration := netconf.BlockedLifetime
	if last := b[target]; last != nil {
		if !last.isOver {
			return false
		}
		duration = min(blockBackoffFactor*last.duration, maxBlockDuration)
	}
	b[target] = &block{since: now, duration: duration}
	return true
}

// expire ends the blocks that have run out, and reports whether there were any.
// It forgets an endpoint that has then worked for as long again, and for minTrialDuration.
func (b blockedTargets) expire(now time.Time) (ended bool) {
	for target, entry := range b {
		elapsed := now.Sub(entry.since)
		switch {
		case !entry.isOver && elapsed > entry.duration:
			entry.isOver = true
			ended = true
		case elapsed > entry.duration+max(entry.duration, minTrialDuration):
			delete(b, target)
		}
	}
	return ended
}

func (b blockedTargets) current() map[netip.AddrPort]bool {
	targets := map[netip.AddrPort]bool{}
	for target, entry := range b {
		if !entry.isOver {
			targets[target] = true
		}
	}
	return targets
}
