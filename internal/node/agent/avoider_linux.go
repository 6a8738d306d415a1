package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/reachability"
)

// nodeWatchLinger keeps the watch of the Nodes for a while after its last use. A rollout of a single pod needs it only
// for a moment, and each start makes every agent list all Nodes.
const nodeWatchLinger = 30 * time.Minute

// avoiderResult is what the avoider tells the agent's loop.
type avoiderResult struct {
	// unreachable names the nodes that are down, in order.
	unreachable []string
	// answering counts the nodes that are up.
	answering int
	// failure says why nodes cannot be probed or avoided, or is empty.
	failure string
}

// avoider keeps the connections that kube-proxy delivers away from the pods of nodes that have stopped answering.
// Package reachability decides, and the avoider connects it to the API and the kernel. While no such connection could
// go to another node, it sends no probe and watches no Node.
type avoider struct {
	source   *apiSource
	services *subscription
	log      *slog.Logger

	// These fields are shared with other goroutines.
	inputs       atomic.Pointer[inputs]
	isSteered    atomic.Pointer[steeredFunc]
	result       atomic.Pointer[avoiderResult]
	changed      wait.Signal
	rulesDeleted atomic.Bool

	// Only run uses the remaining fields.
	pinger      pinger
	overrider   overrider
	deleteFlows func(map[reachability.Destination]bool) error
	file        *stateFile
	// nodes holds the InternalIPs of the other Nodes.
	nodes   onDemandMirror[*corev1.Node, []netip.Addr]
	monitor *reachability.Monitor
	// ports is as it was at portsReadAt, or as an earlier run saved it.
	ports       []reachability.Port
	portsReadAt time.Time
	// nodesNeededAt is when there last was a node to probe.
	nodesNeededAt time.Time
	// overrides is as last applied. appliedAt is the time of the last attempt.
	overrides         []reachability.Override
	appliedAt         time.Time
	pingErr, applyErr error
}

func newAvoider(source *apiSource, file *stateFile, log *slog.Logger) *avoider {
	v := &avoider{
		source:      source,
		services:    source.subscribe(),
		log:         log,
		changed:     wait.NewSignal(),
		pinger:      netconf.NewPinger(),
		overrider:   netconf.NewOverrider(),
		deleteFlows: netconf.DeleteAbandonedFlows,
		file:        file,
	}
	v.nodes.watch = source.clients.nodeWatch("metadata.name!=" + source.nodeName)
	v.nodes.convert = func(node *corev1.Node) ([]netip.Addr, bool) { return kube.NodeFromAPI(node).InternalIPs, true }
	v.nodes.onChange = func([]netip.Addr) { v.services.invalidate() }
	v.result.Store(&avoiderResult{})
	return v
}

// configure tells the avoider about the node. It must be called before run.
func (v *avoider) configure(in inputs) {
	// Only what decideProxiedPorts reads is kept, so that other changes cause no work.
	next := &inputs{
		nodeName:     in.nodeName,
		cluster:      &clusterState{Node: in.cluster.Node, Handover: in.cluster.Handover},
		network:      in.network,
		apiAddresses: in.apiAddresses,
		proxy:        in.proxy,
		listeners:    in.listeners,
		filterFailed: in.filterFailed,
	}
	if previous := v.inputs.Swap(next); !reflect.DeepEqual(previous, next) {
		v.services.invalidate()
	}
}

// setSteered tells the avoider what it may leave to steering. Until the first call, it goes on with its saved ports.
// The function's answers must never change.
func (v *avoider) setSteered(isSteered steeredFunc) {
	v.isSteered.Store(&isSteered)
	v.services.invalidate()
}

func (v *avoider) latestResult() avoiderResult { return *v.result.Load() }

// restoreRules makes the avoider write its rules again.
func (v *avoider) restoreRules() {
	v.rulesDeleted.Store(true)
	v.services.wake.Notify()
}

// run works until ctx is done, and leaves its rules in place. It may be called again afterward.
func (v *avoider) run(ctx context.Context) {
	defer v.pinger.Close()
	defer v.overrider.Close()
	defer v.nodes.setWatching(ctx, v.source, false)

	saved := loadAvoiderState(v.file)
	v.ports, v.monitor = saved.Ports, reachability.NewMonitor(saved.Nodes)
	v.overrides = nil
	v.portsReadAt = time.Time{}
	v.rulesDeleted.Store(true) // What the kernel has is unknown.
	v.services.stale.Store(true)

	var step reachability.Step
	var nextStep time.Time
	for ctx.Err() == nil {
		changed := v.updatePorts(ctx)
		if !time.Now().Before(nextStep) {
			step = v.probe(step.Delay)
			nextStep = time.Now().Add(step.Delay)
			changed = changed || step.Changed
		}
		v.applyOverrides(changed)
		if changed {
			v.save()
		}
		v.publishResult()

		delay := time.Until(nextStep)
		if len(v.monitor.Nodes()) == 0 && !v.services.stale.Load() && v.applyErr == nil {
			delay = nodeWatchLinger // There is nothing else to do until something changes.
		}
		woken := wait.ForSignal(ctx, v.services.wake, delay)
		if !woken && delay == nodeWatchLinger && v.nodes.isWatching() {
			v.services.stale.Store(true)
		}
	}
}

// updatePorts reads the ports and their nodes again if they are stale, and reports whether they have changed. That
// takes a pass over all Services, so the more there are, the less often it is done.
func (v *avoider) updatePorts(ctx context.Context) (changed bool) {
	if !v.services.stale.Load() || time.Since(v.portsReadAt) < quietPeriodFor(v.source.countServed()) {
		return false
	}
	v.services.stale.Store(false)
	served, known := v.source.servedServices()
	isSteered := v.isSteered.Load()
	if !known || isSteered == nil {
		return false
	}
	v.portsReadAt = time.Now()

	in := *v.inputs.Load()
	previousPorts := v.ports
	previousNodes := v.monitor.Nodes()
	v.ports = decideProxiedPorts(in, served, *isSteered)
	names := reachability.NodesToMonitor(v.ports, in.nodeName)
	if len(names) > 0 || len(previousNodes) > 0 {
		v.nodesNeededAt = time.Now()
	}
	v.nodes.setWatching(ctx, v.source, time.Since(v.nodesNeededAt) < nodeWatchLinger)
	if addrs, known := v.probeAddresses(in.cluster.Node, names); known {
		v.monitor.SetNodes(addrs)
	}
	return !reflect.DeepEqual(previousPorts, v.ports) || !slices.Equal(previousNodes, v.monitor.Nodes())
}

// probeAddresses returns where to probe each of the named nodes. known is false until the Nodes have been listed.
func (v *avoider) probeAddresses(own nodeInfo, names []string) (addrs map[string]netip.Addr, known bool) {
	v.source.mu.Lock()
	defer v.source.mu.Unlock()
	addrs = map[string]netip.Addr{}
	for _, name := range names {
		if addr := probeAddress(own, v.nodes.mirror.items[name]); addr.IsValid() {
			addrs[name] = addr
		}
	}
	return addrs, !v.nodes.isSyncing()
}

// probe advances the Monitor, and sends the probes that it asks for.
func (v *avoider) probe(elapsed time.Duration) reachability.Step {
	step := v.monitor.Step(elapsed, v.pinger.Replies(), !v.source.connectivity.isLost())
	v.pingErr = nil
	for _, addr := range step.Probes {
		v.pingErr = errors.Join(v.pingErr, v.pinger.Ping(addr))
	}
	return step
}

// applyOverrides writes the rules if they may have changed, and renews them when that is due.
func (v *avoider) applyOverrides(changed bool) {
	if v.rulesDeleted.Swap(false) {
		v.overrider.Invalidate()
		v.overrides = nil // Meanwhile kube-proxy has sent flows to the avoided pods.
		changed = true
	}
	needsRenewal := len(v.overrides) > 0 || v.applyErr != nil
	if !changed && (!needsRenewal || time.Since(v.appliedAt) < netconf.RenewInterval) {
		return
	}
	v.appliedAt = time.Now()
	overrides := reachability.Overrides(v.ports, v.monitor.Down())
	v.applyErr = v.overrider.Apply(overrides)
	if v.applyErr != nil {
		return
	}
	if abandoned := reachability.AbandonedEndpoints(v.overrides, overrides); len(abandoned) > 0 {
		if err := v.deleteFlows(abandoned); err != nil {
			v.log.Warn("UDP flows may keep going to the pods of a node that is down", "error", err)
		}
	}
	v.overrides = overrides
}

// save writes what a restarted agent needs. The loop reports a state directory that cannot be written.
func (v *avoider) save() {
	if len(v.ports) == 0 {
		_ = v.file.remove()
		return
	}
	_ = v.file.save(avoiderState{Ports: v.ports, Nodes: v.monitor.Nodes()})
}

func (v *avoider) publishResult() {
	next := avoiderResult{unreachable: v.monitor.Down(), answering: v.monitor.Count(reachability.Up)}
	if err := errors.Join(v.pingErr, v.applyErr); err != nil {
		next.failure = firstLine(err)
	}
	last := v.latestResult()
	if slices.Equal(next.unreachable, last.unreachable) && next.answering == last.answering &&
		next.failure == last.failure {
		return
	}
	for _, name := range next.unreachable {
		if !slices.Contains(last.unreachable, name) {
			v.log.Warn("a node has stopped answering; new connections avoid its pods", "other", name)
		}
	}
	for _, name := range last.unreachable {
		if !slices.Contains(next.unreachable, name) {
			v.log.Info("new connections no longer avoid a node's pods", "other", name)
		}
	}
	v.result.Store(&next)
	v.changed.Notify()
}
