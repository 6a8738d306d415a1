package agent

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/node/delivery"
	"berth.dev/berth/internal/node/netconf"
)

// proberResult is what the prober tells the agent's loop.
type proberResult struct {
	delivery.Verdict
	// failure says why the node cannot be probed, or is empty.
	failure string
}

// prober tests that the node can deliver traffic to pods. A delivery.Tracker decides what to probe and what the
// results mean, a netconf.Prober sends and traces the packets, and the prober connects the two.
// Since it follows all endpoints anyway, it also deletes the UDP flows that lead to removed ones.
type prober struct {
	source   *apiSource
	services *subscription
	log      *slog.Logger

	// These fields are shared with the agent's loop.
	config       atomic.Pointer[proberConfig]
	result       atomic.Pointer[proberResult]
	changed      wait.Signal
	rulesDeleted atomic.Bool
	// reachablePorts maps a pool address (a netip.Addr) to a port (a uint16). The failover engine reads it.
	reachablePorts sync.Map

	// Only run uses the remaining fields.
	tracker  *delivery.Tracker
	kernel   *netconf.Prober
	udpFlows udpFlowCleaner
	// enabled and targetCount are as they were at targetsReadAt.
	enabled       bool
	targetCount   int
	targetsReadAt time.Time
	// uplinks is as it was at installedAt, which is zero while the rules are not known to be in place.
	uplinks     []int
	installedAt time.Time
	failure     error
}

func newProber(source *apiSource, log *slog.Logger) *prober {
	p := &prober{source: source, log: log, changed: wait.NewSignal(), kernel: netconf.NewProber()}
	p.services = source.subscribe()
	source.connectivity.onChange = p.services.wake.Notify
	p.result.Store(&proberResult{})
	return p
}

// configure replaces the configuration. The prober does nothing until it has one.
func (p *prober) configure(config proberConfig) {
	previous := p.config.Swap(&config)
	if previous == nil || !previous.equal(config) {
		p.services.wake.Notify()
	}
}

func (p *prober) latestResult() proberResult { return *p.result.Load() }

// resultChanged signals when latestResult has changed.
func (p *prober) resultChanged() <-chan struct{} { return p.changed }

// restoreRules makes the prober write its rules again. It also probes at once, because whatever deleted berth's rules
// may have deleted kube-proxy's.
func (p *prober) restoreRules() {
	p.rulesDeleted.Store(true)
	p.services.wake.Notify()
}

// reachablePort returns a TCP port of a pool address on which a pod answered this node's last probe, or zero.
func (p *prober) reachablePort(addr netip.Addr) uint16 {
	stored, _ := p.reachablePorts.Load(addr)
	port, _ := stored.(uint16)
	return port
}

// run probes until ctx is done. It may be called again afterward, and then starts afresh.
func (p *prober) run(ctx context.Context) {
	defer p.kernel.Close()
	p.reachablePorts.Clear()
	p.tracker = delivery.NewTracker(rand.Uint64())
	p.targetsReadAt = time.Time{}
	p.installedAt = time.Time{}
	p.enabled = false
	p.services.stale.Store(true)

	var elapsed time.Duration
	for ctx.Err() == nil {
		p.step(elapsed)
		elapsed = p.waitForNextStep(ctx)
	}
}

// waitForNextStep sleeps until there is work, and returns how far to advance the Tracker's clock.
func (p *prober) waitForNextStep(ctx context.Context) time.Duration {
	delay := p.tracker.NextStepDelay()
	if p.services.stale.Load() || p.udpFlows.hasPendingCleanup() {
		delay = delivery.StepInterval
	}
	start := time.Now()
	if woken := wait.ForSignal(ctx, p.services.wake, delay); woken {
		// Steps stay an interval apart, however often the prober is woken.
		wait.Sleep(ctx, min(delay, delivery.StepInterval)-time.Since(start))
	}
	// If the agent was paused for longer than the delay, that time must not count against a probe.
	return min(time.Since(start), delay)
}

// step reads the traces of earlier probes, advances the Tracker, and sends the probes that it asks for.
func (p *prober) step(elapsed time.Duration) {
	config := p.config.Load()
	if config == nil {
		return
	}
	p.updateTargets(config.enabled)
	p.udpFlows.cleanIfDue(p.log)
	p.ensureRules(config.uplinks)

	seenIPv4, errIPv4 := p.observe(false)
	seenIPv6, errIPv6 := p.observe(true)
	if err := errors.Join(errIPv4, errIPv6); err != nil {
		p.suspend(err)
	}

	node := config.node
	node.APIUnreachable = p.source.connectivity.isLost()
	toSend, toReset := p.tracker.Step(elapsed, node, seenIPv4, seenIPv6)
	for _, probe := range toReset {
		_ = p.kernel.Reset(probe) // If this fails, the pod gives up on the handshake by itself.
	}
	for _, probe := range toSend {
		if err := p.kernel.Send(probe); err != nil {
			p.suspend(err)
		}
	}

	for addr, port := range p.tracker.TakeReachablePorts() {
		if port == 0 {
			p.reachablePorts.Delete(addr)
		} else {
			p.reachablePorts.Store(addr, port)
		}
	}
	p.publishResult()
}

// updateTargets reads the targets again if they are stale. That takes a pass over all Services, so the more there are,
// the less often it is done.
func (p *prober) updateTargets(enabled bool) {
	shouldResume := p.failure != nil && time.Since(p.targetsReadAt) > netconf.RenewInterval
	if shouldResume || enabled != p.enabled {
		p.services.stale.Store(true)
	}
	if !p.services.stale.Load() || time.Since(p.targetsReadAt) < quietPeriodFor(p.targetCount) {
		return
	}
	p.services.stale.Store(false)
	served, known := p.source.servedServices()
	if !known {
		return
	}

	p.targetsReadAt = time.Now()
	p.enabled = enabled
	p.failure = nil
	p.udpFlows.setEndpoints(served.udpEndpoints())

	var targets []delivery.Target
	if enabled {
		targets = served.probeTargets()
	}
	// The Tracker assumes that its first targets worked before the agent started. So it gets no list, not even an
	// empty one, until probing is possible.
	if enabled || p.targetCount > 0 {
		p.tracker.SetTargets(targets)
	}
	p.targetCount = len(targets)
}

// ensureRules installs the rules that trace probes while there are targets, and verifies them periodically.
func (p *prober) ensureRules(uplinks []int) {
	if p.rulesDeleted.Swap(false) {
		p.kernel.Invalidate()
		p.tracker.ProbeSoon()
		p.installedAt = time.Time{}
	}
	upToDate := time.Since(p.installedAt) < netconf.RenewInterval && slices.Equal(uplinks, p.uplinks)
	if p.targetCount == 0 || upToDate {
		return
	}
	p.installedAt = time.Now()
	p.uplinks = uplinks
	if err := p.kernel.Install(uplinks); err != nil {
		p.suspend(err)
	}
}

// suspend stops probing until updateTargets tries again. A node that cannot be tested is not at fault for that.
func (p *prober) suspend(err error) {
	p.failure = err
	p.targetCount = 0
	p.installedAt = time.Time{}
	p.tracker.SetTargets(nil)
}

// observe reads from the kernel what the Tracker needs to know about one family.
func (p *prober) observe(isIPv6 bool) (seen delivery.Observations, err error) {
	needsTraces, needsAnswers := p.tracker.NeededObservations(isIPv6)
	if needsTraces {
		seen.Traces, err = p.kernel.Traces(isIPv6)
	}
	if needsAnswers && err == nil {
		seen.Answered, err = p.kernel.AnsweredClients(isIPv6)
	}
	return seen, err
}

func (p *prober) publishResult() {
	next := &proberResult{Verdict: p.tracker.Verdict()}
	if p.failure != nil {
		next.failure = firstLine(p.failure)
	}
	last := p.result.Load()
	if !next.Equal(last.Verdict) || next.failure != last.failure {
		p.result.Store(next)
		p.changed.Notify()
	}
}
