package election

import (
	"math"
	"time"
)

// Time is a reading of a monotonic clock.
type Time = time.Duration

const never = Time(math.MaxInt64)

// longAgo is before every reading, yet safe to subtract from one.
const longAgo = Time(math.MinInt64 / 2)

// Watching a holder.
const (
	// beat spaces the probes of a healthy holder. All routine work falls on a beat, to save wake-ups.
	beat = 40 * time.Millisecond
	// slowBeat replaces beat when only ARP gets through, which switches may limit to 15 a second.
	slowBeat = 8 * beat
	slowGap  = 70 * time.Millisecond

	watchersPerHolder = 3
	maxWatched        = 6
	// burstProbes unanswered probes in a row, spread over the patience, make a holder lost.
	burstProbes      = 6
	minPatience      = 60 * time.Millisecond
	wirelessPatience = time.Second
	maxPatience      = 3 * time.Second
	patienceHalfLife = time.Minute
)

// Testing the Services of a holder whose agent is silent.
const (
	connectEvery = 12 * beat
	// maxConnects unanswered in a row take longer than this node needs to see a fault that all nodes share.
	maxConnects = 10
)

// Claiming an address.
const (
	// turn is how long a node waits for each better rank of nodes to speak first.
	turn = 15 * time.Millisecond
	// deference is how long a node leaves an address to a better bid.
	deference = 300 * time.Millisecond
	// listening is how long a node that starts waits for hellos before it asks.
	listening = 150 * time.Millisecond
	// stall is how late a step may come before what was heard earlier is too old to act on.
	stall      = 100 * time.Millisecond
	offerEvery = time.Second
)

// pace is how an address is confirmed to be free.
type pace struct {
	probes int
	gap    time.Duration
}

var (
	// quick follows a holder that was seen to go.
	quick = pace{probes: 2, gap: 10 * time.Millisecond}
	// careful is for an address that any machine might have.
	careful = pace{probes: 4, gap: 50 * time.Millisecond}
)

// announceGaps spaces the announcements that follow the first, in case it was lost.
var announceGaps = [...]time.Duration{200 * time.Millisecond, time.Second, 4 * time.Second}

// Holding an address.
const (
	// adoptedTenure is credited for an address that the kernel still answers for at start.
	adoptedTenure = time.Minute
	// cutOffMemory is how long a break in contact counts against a holder.
	cutOffMemory = 10 * time.Second
	// settling is how long a contested holder waits to be outbid before it announces.
	settling      = 100 * time.Millisecond
	disputeEvery  = time.Second
	defendEvery   = 10 * time.Second // against a stranger, as RFC 5227 section 2.4 has it
	remindEvery   = 10 * time.Second
	disputeMemory = 15 * time.Second
	guardEvery    = 12 * beat
	rivalMemory   = time.Hour
)

// Routine traffic. Each interval grows with the number of nodes, so that the link's total stays level.
const (
	minHelloEvery = 12 * beat
	maxHelloEvery = 5 * time.Second
	helloPerNode  = 25 * time.Millisecond
	minHelloGap   = 10 * time.Millisecond
	minSweepEvery = 24 * beat
	sweepPerNode  = 50 * time.Millisecond

	gatewayRetry  = 5 * beat
	gatewayMisses = 3
	maxPeers      = 4096
)

// onBeat rounds t down to a beat.
func onBeat(t Time) Time { return t - t%beat }
