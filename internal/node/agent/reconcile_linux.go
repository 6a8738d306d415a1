package agent

import (
	"context"
	"errors"
	"time"

	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
)

// reconcile makes the whole node match the cluster. Until the API has been read, it works from the saved state.
func (a *agent) reconcile(ctx context.Context) {
	a.baseline = nil
	snapshot := a.source.snapshot()
	if snapshot != nil {
		a.gate.filterSnapshot(ctx, snapshot)
		a.cluster = snapshot
		a.hasGarbage.Store(true)
	}
	if a.cluster == nil {
		return
	}
	a.proxyMonitor.apiService.Store(&a.cluster.APIService)
	if a.cluster.Retire {
		a.retire()
		return
	}

	proxy := a.proxyMonitor.state.Load()
	listeners := a.listenerMonitor.latest.Load()
	probes := a.prober.latestResult()
	if proxy == nil || listeners == nil {
		return // Each monitor signals when it has its first reading.
	}
	a.retired = false

	in := inputs{
		nodeName:     a.NodeName,
		cluster:      a.cluster,
		network:      a.status.network,
		apiAddresses: a.status.currentAPIAddresses(),
		proxy:        *proxy,
		listeners:    listeners.ports,
		delivery:     probes.Verdict,
	}
	in.removedPoolAddresses = a.removedPoolAddresses.update(in, time.Now())
	in.removedNodeAddresses = a.removedNodeAddresses.update(in, time.Now())

	applied, errs := a.decideAndApply(ctx, in)

	a.status.recordReconcile(in, applied, errs, probes.failure)
	a.hasExpiringRules = len(in.removedPoolAddresses)+len(in.removedNodeAddresses) > 0
	a.rulesDependOnListeners = len(applied.hostAddresses) > 0
	if snapshot != nil && !errs.any() {
		a.baseline = &in
	}
	a.hasReconciled.Store(true)
}

// applyErrors holds the result of the last attempt at each kind of change to the node.
type applyErrors struct {
	filter, arpFilter, engine, stateFile error
}

func (e applyErrors) any() bool {
	return e.filter != nil || e.arpFilter != nil || e.engine != nil || e.stateFile != nil
}

// decideAndApply changes the node, and returns the decision that it applied. The firewall comes before the engine and
// BGP, so that no traffic is drawn to an address before its rules are in place.
func (a *agent) decideAndApply(ctx context.Context, in inputs) (decision, applyErrors) {
	var errs applyErrors
	d := decide(in)

	// At the start, the engine must adopt the addresses that an earlier release bound to interfaces before the
	// firewall stops the kernel from answering for them. The second call below reports any error.
	if !a.hasReconciled.Load() {
		_ = a.engine.Apply(in.network, d.layer2)
	}

	errs.filter, errs.arpFilter = a.firewall.Apply(d.rules)
	if errs.filter != nil {
		in.filterFailed = true
		d = decide(in)
		d.forwardedPorts = nil
	}
	errs.engine = a.engine.Apply(in.network, d.layer2)

	a.prober.configure(newProberConfig(in, d))
	a.steerer.configure(in)
	a.avoider.configure(in)
	a.ensureProberRunning(ctx)

	bgpState := a.advertiser.apply(ctx, in, d.routed)

	saveErr := a.stateFile.save(savedState{Cluster: a.cluster, Proxy: in.proxy, BGP: bgpState})
	handoverErr := failover.SetHandover(a.StateDir, a.cluster.Handover != "")
	errs.stateFile = errors.Join(saveErr, handoverErr)
	return d, errs
}

// reconcileDelta applies a change to some allocations, at a cost that does not depend on how many others there are.
// It handles only the simple cases. If it reports false, the caller must call reconcile, which also completes whatever
// was half done.
func (a *agent) reconcileDelta(ctx context.Context) bool {
	if a.baseline == nil {
		return false
	}
	// While the whole node has a delivery fault, the report lists every address as affected.
	if a.baseline.delivery.Node.Reason != "" {
		return false
	}
	change, known := a.source.nextDelta()
	if !known {
		return false
	}
	size := len(change.Updated) + len(change.Removed)
	if size == 0 {
		return true
	}

	a.gate.filterDelta(ctx, a.cluster.Node, change)
	previous := a.cluster.applyDelta(change)
	// Returning memory takes a pass over all of it, which is worthwhile only after a change of at least 1%.
	if 100*size >= len(a.cluster.Allocations) {
		a.hasGarbage.Store(true)
	}

	// The baseline shares a.cluster, so the priorities in before already reflect the new endpoints.
	// That does no harm, since the engine reads only the addresses from it.
	before := decide(a.baseline.limitedTo(previous))
	after := decide(a.baseline.limitedTo(change.Updated))
	if !a.removedPoolAddresses.applyDelta(change) {
		return false
	}
	// When the last allocation is removed, the firewall's chains must be removed too.
	if len(a.cluster.Allocations) == 0 || before.needsFullReconcile() || after.needsFullReconcile() {
		return false
	}

	// The order is that of decideAndApply, and the first step that fails ends it.
	if !a.firewall.ApplyDelta(before.rules, after.rules) {
		return false
	}
	a.steerer.configure(*a.baseline)
	return a.engine.ApplyDelta(before.layer2, after.layer2) &&
		a.advertiser.applyDelta(*a.baseline, before.routed, after.routed) &&
		a.stateFile.appendDelta(change)
}

// retire removes everything from the node, as berth uninstall asks. If that fails, the next reconcile tries again.
func (a *agent) retire() {
	a.ensureProberStopped()
	if a.retired {
		return
	}
	a.engine.Close()
	a.steerer.forget()
	a.advertiser.retire()
	a.firewall = netconf.NewFirewall(netconf.Agent) // The old one would restore its tables.

	err := cleanNode(a.stateFile)
	a.status.applyErrors = applyErrors{engine: err}
	a.retired = err == nil
	if a.retired {
		a.Log.Info("cleaned the node, as uninstall asks")
	}
	a.hasReconciled.Store(true)
}
