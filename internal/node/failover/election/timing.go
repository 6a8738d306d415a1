package election

import (
	"math"
	"time"
)

// Time is a reading of a monotonic clock, as the time since any fixed moment.
type Time = time.Duration

const (
	// never is later than every reading.
	never = Time(math.MaxInt64)
	// longAgo is earlier than every reading, yet can be subtracted from one without overflow.
	longAgo = Time(math.MinInt64 / 2)
)

// Monitoring a holder. The names follow BFD.
// https://www.rfc-editor.org/rfc/rfc5880#section-6.8.4
const (
	// probeInterval is the time between the probes of a healthy holder.
	// All periodic work is aligned to it, so that one wake-up does everything.
	probeInterval = 40 * time.Millisecond
	// Where only ARP and NDP get through, probing is slower, because switches may limit those to 15 packets a second.
	// arpProbeInterval then replaces probeInterval, and retries are at least minARPRetryInterval apart.
	arpProbeInterval    = 8 * probeInterval
	minARPRetryInterval = 70 * time.Millisecond

	// monitorsPerHolder is how many live nodes monitor each holder.
	monitorsPerHolder = 3
	// maxMonitoredHolders is how many holders one node monitors at most.
	maxMonitoredHolders = 6

	// detectMultiplier is how many probes in a row a holder must miss to be down.
	// They are spread over the detection time, which adapts to each holder within the limits below.
	detectMultiplier         = 6
	minDetectionTime         = 60 * time.Millisecond
	minWirelessDetectionTime = time.Second
	maxDetectionTime         = 3 * time.Second
	// silenceHalfLife is how fast a holder's past silences stop lengthening its detection time.
	silenceHalfLife = time.Minute
)

// Testing the Services of a holder whose agent is silent.
const (
	tcpProbeInterval = 12 * probeInterval
	// maxTCPProbes is how many TCP probes in a row may go unanswered before the holder is evicted. Together they take
	// longer than this node's own delivery test, so a fault that all nodes share evicts nobody.
	maxTCPProbes = 10
)

// Claiming an address.
const (
	// skewStep is the unit of a node's skew time: the delay that lets better nodes bid first, as in VRRP.
	// https://www.rfc-editor.org/rfc/rfc5798#section-6.1
	skewStep = 15 * time.Millisecond
	// holdDown is how long a node leaves an address to a better bid before it claims the address again.
	holdDown = 300 * time.Millisecond
	// startupDelay is how long a node that has just started listens for hellos before it claims anything.
	startupDelay = 150 * time.Millisecond
	// maxTimerLateness is how late a claim's timer may fire before the silence heard so far is too old to act on.
	maxTimerLateness = 100 * time.Millisecond
	// preemptInterval is the shortest time between two requests that a holder give up an address.
	preemptInterval = time.Second
)

// probeSchedule says how thoroughly a claim checks that an address is free. It stands for PROBE_NUM and the probe
// intervals of RFC 5227, whose several seconds would be too slow for a failover.
// https://www.rfc-editor.org/rfc/rfc5227#section-2.1.1
type probeSchedule struct {
	count    int
	interval time.Duration
}

var (
	// takeoverProbes is for an address whose holder is known to be down, or to have given it up.
	takeoverProbes = probeSchedule{count: 2, interval: 10 * time.Millisecond}
	// initialProbes is for an address that any host might have.
	initialProbes = probeSchedule{count: 4, interval: 50 * time.Millisecond}
	// handoverProbes is for every claim during a handover. The other load balancer answers from a process,
	// which may be much slower than a kernel.
	handoverProbes = probeSchedule{count: 8, interval: 125 * time.Millisecond}
)

// announceIntervals separate the announcements of a new holder. It repeats the first in case that was lost.
// https://www.rfc-editor.org/rfc/rfc5227#section-2.3
// https://www.rfc-editor.org/rfc/rfc4861#section-7.2.6
var announceIntervals = [...]time.Duration{200 * time.Millisecond, time.Second, 4 * time.Second}

// Holding an address.
const (
	// adoptedHoldTime is how long a node counts as having held an address that it adopts at startup.
	adoptedHoldTime = time.Minute
	// lostGatewayPenalty is how long the loss of its gateway counts against a holder.
	lostGatewayPenalty = 10 * time.Second
	// reannounceInterval is the shortest time between the periodic announcements of one address.
	reannounceInterval = 10 * time.Second

	// conflictAnnounceDelay is how long a holder in a conflict waits for a better bid before it announces.
	conflictAnnounceDelay = 100 * time.Millisecond
	// defendInterval is the shortest time between two defenses against another host. It is DEFEND_INTERVAL.
	// https://www.rfc-editor.org/rfc/rfc5227#section-2.4
	defendInterval = 10 * time.Second
	// nodeDefendInterval replaces defendInterval if the other host is a node, with which a conflict can be resolved.
	nodeDefendInterval = time.Second
	// conflictReportTimeout is how long a conflict stays in the View after it was last seen.
	conflictReportTimeout = 15 * time.Second

	// suspectProbeInterval is the time between the probes of hosts that may have an address that this node holds.
	suspectProbeInterval = 12 * probeInterval
	// suspectTimeout is how long such a host goes on being probed.
	suspectTimeout = time.Hour
)

// Confirming a takeover.
const (
	// witnessTimeout is how long a host may stand in for the gateway after it was last heard.
	witnessTimeout = time.Hour
	// Bid.HeldFor is at most maxHeldFor, except after a confirmed takeover, when it starts at confirmedHeldFor.
	// The wire has room for 19 days.
	maxHeldFor       = 9 * 24 * time.Hour
	confirmedHeldFor = 19 * 24 * time.Hour
)

// Waiting for a former holder.
const (
	// minOutage is how long a node must have received nothing to suppose that the whole link was down.
	// It allows for one lost answer from the gateway.
	minOutage = 1500 * time.Millisecond
	// returnTime is how much later than this node the former holder may get its link or the address back.
	returnTime = 3 * time.Second
	// formerHolderTimeout is how long a former holder is remembered. It outlasts the restart of a large switch.
	formerHolderTimeout = 15 * time.Minute
)

// Hellos and audits. Their intervals grow with the number of nodes, so that the traffic on the link stays constant.
const (
	minHelloInterval     = 12 * probeInterval
	maxHelloInterval     = 5 * time.Second
	helloIntervalPerNode = 25 * time.Millisecond
	// minHelloSpacing limits the rate of the extra hellos that changes trigger.
	minHelloSpacing = 10 * time.Millisecond

	minAuditInterval     = 24 * probeInterval
	auditIntervalPerNode = 50 * time.Millisecond
)

// Checking the gateway.
const (
	gatewayRetryInterval = 5 * probeInterval
	// maxGatewayMisses is how many probes in a row the gateway may miss before it counts as lost.
	maxGatewayMisses = 3
)

// alignDown rounds t down to a multiple of probeInterval.
func alignDown(t Time) Time { return t - t%probeInterval }
