package agent

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

// A stream of transactions would keep kube-proxy's iptables-restore from ever finishing. So after maxCommitsInARow,
// the steerer waits for longPauseFactor quiet periods instead of one.
const (
	maxCommitsInARow = 5
	longPauseFactor  = 3
)

// peerSearchPeriod is how long a node that begins to steer needs to find and test the others.
const peerSearchPeriod = 2 * time.Second

// steerer keeps the node's steering tables in step with the endpoints, and with the other nodes on each segment.
// Package steering decides, and the election finds and tests those nodes.
//
// After a restart it leaves the tables as they are until the API has answered. They are complete in themselves, so
// only the peers need to be saved.
type steerer struct {
	source   *apiSource
	services *subscription
	kernel   steerKernel
	file     *stateFile
	log      *slog.Logger
	// onPlanned is told for which addresses steering keeps connections away from dead nodes.
	onPlanned func(steeredFunc)

	// These fields are shared with other goroutines.
	inputs       atomic.Pointer[inputs]
	result       atomic.Pointer[steerResult]
	changed      wait.Signal
	rulesDeleted atomic.Bool
	takeover     takeoverPause
	// hasGarbage is the agent's flag. Each plan sets it, for the agent to return the memory that it took.
	hasGarbage *atomic.Bool
	// mu guards segments, which is keyed by interface name.
	mu       sync.Mutex
	segments map[string]*segment

	// Only run uses the remaining fields. planAllowedAt is when the quiet period after the last plan ends.
	planAllowedAt time.Time
	commitsInARow int
	// proxied is as last published. searchEndsAt is when to revise it, or zero.
	proxied      map[netip.Addr]bool
	searchEndsAt time.Time
}

func newSteerer(
	source *apiSource, file *stateFile, log *slog.Logger, onPlanned func(steeredFunc), hasGarbage *atomic.Bool,
) *steerer {
	s := &steerer{
		source:     source,
		services:   source.subscribe(),
		kernel:     linuxSteerKernel{},
		file:       file,
		log:        log,
		onPlanned:  onPlanned,
		hasGarbage: hasGarbage,
		changed:    wait.NewSignal(),
		segments:   map[string]*segment{},
	}
	s.result.Store(&steerResult{})
	return s
}

// forInterface is for the failover engine.
func (s *steerer) forInterface(name string) failover.InterfaceSteerer { return s.segment(name) }

// segment returns the segment of an interface, and creates it if necessary.
func (s *steerer) segment(name string) *segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.segments[name]; found != nil {
		return found
	}
	added := &segment{
		log:            s.log.With("interface", name),
		onPeersChanged: s.onPeersChanged,
		takeover:       &s.takeover,
		commands:       s.kernel.newCommands(name),
		blocks:         blockedTargets{},
	}
	for _, family := range steering.Families {
		added.tables[family] = s.kernel.newTable(name, family)
	}
	s.segments[name] = added
	return added
}

func (s *steerer) allSegments() map[string]*segment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.segments)
}

func (s *steerer) onPeersChanged(needsPlan bool) {
	if needsPlan {
		s.services.stale.Store(true)
	}
	s.services.wake.Notify()
}

// configure tells the steerer what the agent's loop has applied. So no address is steered before the firewall has its
// source ranges. It must be called before run.
func (s *steerer) configure(in inputs) {
	own := in.limitedTo(slices.Clone(in.cluster.Allocations))
	own.cluster.EndpointPriorities = nil // The loop goes on changing this map.
	s.inputs.Store(&own)
	s.services.invalidate()
}

func (s *steerer) latestResult() *steerResult { return s.result.Load() }

// restoreRules makes the steerer write its tables again.
func (s *steerer) restoreRules() {
	s.rulesDeleted.Store(true)
	s.services.invalidate()
}

// run works until ctx is done, and leaves the tables in place. It may be called again afterward.
func (s *steerer) run(ctx context.Context) {
	s.adoptTables()
	nextMaintenance := time.Now().Add(netconf.RenewInterval)
	for ctx.Err() == nil {
		if !time.Now().Before(nextMaintenance) {
			s.maintain()
			nextMaintenance = time.Now().Add(netconf.RenewInterval)
		}
		if !s.searchEndsAt.IsZero() && !time.Now().Before(s.searchEndsAt) {
			s.searchEndsAt = time.Time{}
			s.services.stale.Store(true)
		}
		s.takeover.wait(ctx)
		s.planIfDue()
		s.save()
		s.publishResult()

		delay := time.Until(nextMaintenance)
		if s.services.stale.Load() {
			delay = min(delay, time.Until(s.planAllowedAt))
		}
		if !s.searchEndsAt.IsZero() {
			delay = min(delay, time.Until(s.searchEndsAt))
		}
		wait.ForSignal(ctx, s.services.wake, delay)
	}
	for _, seg := range s.allSegments() {
		seg.renew() // This gives the next process a whole lifetime to start in.
	}
}

// adoptTables takes over the tables that are in the kernel.
func (s *steerer) adoptTables() {
	for _, name := range s.kernel.interfaces() {
		seg := s.segment(name)
		for _, family := range steering.Families {
			seg.hasTable[family] = true
			seg.tables[family].Invalidate()
			routed := map[netip.Addr]bool{}
			for _, addr := range seg.tables[family].SteeredAddresses() {
				routed[addr] = false
			}
			seg.decided.families[family].routed = routed
			seg.hasWorked[family] = len(routed) > 0
		}
		seg.renew()
	}
}

// forget drops all state, after the node has been cleaned. run must not be running, nor the failover engine.
func (s *steerer) forget() {
	for _, seg := range s.allSegments() {
		seg.commands.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.segments)
}

func (s *steerer) maintain() {
	for _, seg := range s.allSegments() {
		needsPlan, newlyBlocked := seg.maintain()
		if needsPlan {
			s.services.stale.Store(true)
		}
		for _, target := range newlyBlocked {
			seg.log.Warn("steered connections do not reach a pod on this node, so kube-proxy delivers them for a "+
				"while; check the pod, and that NetworkPolicies and firewalls admit its clients", "endpoint", target)
		}
	}
}

// planIfDue decides and applies every segment. That takes a pass over all Services, so the more there are, the less
// often it is done.
func (s *steerer) planIfDue() {
	if s.rulesDeleted.Swap(false) {
		s.planAllowedAt = time.Time{}
		for _, seg := range s.allSegments() {
			for _, table := range seg.tables {
				table.Invalidate()
			}
		}
	}
	if !s.services.stale.Load() || time.Now().Before(s.planAllowedAt) {
		return
	}
	s.services.stale.Store(false)
	served, known := s.source.servedServices()
	if !known {
		return
	}

	in := *s.inputs.Load()
	allocations := in.layer2Allocations()
	for name := range allocations {
		s.segment(name)
	}
	committed := false
	for name, seg := range s.allSegments() {
		segmentIn := segmentInputs{inputs: in, served: served, allocations: allocations[name]}
		if i := slices.IndexFunc(in.network.Interfaces, isNamed(name)); i >= 0 {
			segmentIn.iface = in.network.Interfaces[i]
		}
		committed = s.planSegment(seg, segmentIn) || committed
	}
	s.pauseAfterPlan(committed, len(in.cluster.Allocations))
	s.publishProxied(in)
	s.hasGarbage.Store(true)
}

func isNamed(name string) func(netconf.Interface) bool {
	return func(iface netconf.Interface) bool { return iface.Name == name }
}

func (s *steerer) planSegment(seg *segment, in segmentInputs) (committed bool) {
	in.peers = seg.Peers()
	in.portSecurity = s.kernel.hasPortSecurity()
	in.hasHeld = seg.hasHeld.Load()
	in.blocked = seg.blocks.current()
	settings := netconf.SteerSettings{
		InterfaceIndex: in.iface.Index,
		MAC:            in.iface.HardwareAddr(),
		LooseTCP:       s.kernel.looseTCP(),
	}
	// A family that the kernel refuses is left out of the next decision, so this ends.
	for refused := true; refused; {
		in.previous = seg.decided
		in.refusals = seg.refusals
		committed, refused = seg.apply(settings, decideSegment(in))
	}
	return committed
}

func (s *steerer) pauseAfterPlan(committed bool, addressCount int) {
	pause := quietPeriodFor(addressCount)
	if !committed || time.Since(s.planAllowedAt) > 2*pause {
		s.commitsInARow = 0
	}
	if committed {
		s.commitsInARow++
	}
	if s.commitsInARow == maxCommitsInARow {
		s.commitsInARow = 0
		pause *= longPauseFactor
	}
	s.planAllowedAt = time.Now().Add(pause)
}

// publishProxied tells the avoider for which layer-2 addresses kube-proxy delivers some connections. Any other counts
// as steered, a new one too, since the avoider would otherwise list all Nodes for each new Service.
func (s *steerer) publishProxied(in inputs) {
	steered := map[netip.Addr]bool{}
	s.searchEndsAt = time.Time{}
	for _, seg := range s.allSegments() {
		for _, decided := range seg.decided.families {
			maps.Copy(steered, decided.routed)
		}
		searchEndsAt := seg.advertisingSince.Add(peerSearchPeriod)
		if time.Now().Before(searchEndsAt) {
			s.searchEndsAt = searchEndsAt
		}
	}

	proxied := map[netip.Addr]bool{}
	for _, a := range in.cluster.Allocations {
		isAwaitingPeers := !s.searchEndsAt.IsZero() && in.shouldSteer(a)
		// Routers may send to any interface, and only that of the segment steers.
		if a.byLayer2 && (a.byBGP || (!steered[a.addr] && !isAwaitingPeers)) {
			proxied[a.addr] = true
		}
	}
	if s.proxied == nil || !maps.Equal(proxied, s.proxied) {
		s.proxied = proxied
		s.onPlanned(func(addr netip.Addr) bool { return !proxied[addr] })
	}
}
