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
)

// blockedAddresses remembers the addresses whose connections the node has dropped on their way to its own pods.
type blockedAddresses map[netip.Addr]*block

type block struct {
	since    time.Time
	duration time.Duration
	// isOver is true while the node tries again.
	isOver bool
}

// add records that an address is blocked, and reports whether that is news.
func (b blockedAddresses) add(addr netip.Addr, now time.Time) bool {
	duration := netconf.BlockedLifetime
	if last := b[addr]; last != nil {
		if !last.isOver {
			return false
		}
		duration = min(blockBackoffFactor*last.duration, maxBlockDuration)
	}
	b[addr] = &block{since: now, duration: duration}
	return true
}

// expire ends the blocks that have run out, and reports whether there were any.
// It forgets an address that has then worked for as long again.
func (b blockedAddresses) expire(now time.Time) (ended bool) {
	for addr, entry := range b {
		elapsed := now.Sub(entry.since)
		switch {
		case !entry.isOver && elapsed > entry.duration:
			entry.isOver = true
			ended = true
		case elapsed > 2*entry.duration:
			delete(b, addr)
		}
	}
	return ended
}

func (b blockedAddresses) current() map[netip.Addr]bool {
	addrs := map[netip.Addr]bool{}
	for addr, entry := range b {
		if !entry.isOver {
			addrs[addr] = true
		}
	}
	return addrs
}
