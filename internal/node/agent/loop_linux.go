package agent

import (
	"context"
	"reflect"
	"sync"
	"time"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/node/netconf"
)

// maxLoopPause limits the pause after each iteration of the loop.
const maxLoopPause = 100 * time.Millisecond

// task is the work of one iteration of the loop.
type task int

const (
	taskStop task = iota
	// taskReport only updates the NodeReport.
	taskReport
	// taskReconcileDelta applies a change to some allocations.
	taskReconcileDelta
	// taskReconcile applies the whole state.
	taskReconcile
)

// runLoop is the agent's main loop, and the only goroutine that applies decisions. It runs until ctx is done.
func (a *agent) runLoop(ctx context.Context) {
	defer a.gate.checks.Wait()
	defer a.source.onDemandWatches.Wait()
	defer a.engine.Close()
	defer a.ensureProberStopped()
	maintenance := time.NewTicker(netconf.RenewInterval)
	defer maintenance.Stop()

	a.renewExistingAddresses()
	a.advertiser.source.routers(ctx) // This starts the watch, so that the routers are known by the first decision.
	select {
	case <-ctx.Done():
		return
	case a.status.network = <-a.networks:
	}

	for next := taskReconcile; next != taskStop; {
		start := time.Now()
		a.lastIteration.Store(&start)
		needsReconcile := a.runTask(ctx, next)

		// Pausing for twice as long as the work took limits a burst of changes to a third of a CPU core.
		wait.Sleep(ctx, min(2*time.Since(start), maxLoopPause))

		if needsReconcile {
			next = taskReconcile
		} else {
			next = a.waitForTask(ctx, maintenance.C)
		}
	}
}

// runTask does a task, and reports whether it found the last decision to be out of date.
func (a *agent) runTask(ctx context.Context, t task) (needsReconcile bool) {
	switch t {
	case taskReconcile:
		a.reconcile(ctx)
	case taskReconcileDelta:
		applied := a.reconcileDelta(ctx)
		if !applied {
			a.reconcile(ctx)
		} else if !a.advertiser.hasRouters() {
			return false // Only the engine can change the report then, and it signals when it does.
		}
	}
	return a.updateReport()
}

// waitForTask waits for the next event, and returns the task that it calls for.
func (a *agent) waitForTask(ctx context.Context, maintenance <-chan time.Time) task {
	select {
	case <-ctx.Done():
		return taskStop
	case <-a.source.snapshotNeeded:
		return taskReconcile
	case <-a.source.deltaReady:
		return taskReconcileDelta
	case <-a.prober.resultChanged():
		return taskReconcile
	case network := <-a.networks:
		a.engine.RestoreRoutesAndGroups()
		if !reflect.DeepEqual(network, a.status.network) {
			a.status.network = network
			return taskReconcile
		}
	case <-a.listenerMonitor.changed:
		// The first reconcile cannot complete without a reading of the listeners.
		if a.cluster != nil && (a.rulesDependOnListeners || !a.hasReconciled.Load()) {
			return taskReconcile
		}
	case <-maintenance:
		if needsReconcile := a.runMaintenance(); needsReconcile {
			return taskReconcile
		}
	case <-a.rulesDeleted:
		a.restoreRules(ctx)
	case <-a.engine.Changed():
	case <-a.advertiser.changed:
	case <-a.steerer.changed:
	case <-a.avoider.changed:
	}
	return taskReport
}

func (a *agent) ensureProberRunning(ctx context.Context) {
	if a.stopProber != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { a.prober.run(ctx) })
	running.Go(func() { a.steerer.run(ctx) })
	running.Go(func() { a.avoider.run(ctx) })
	a.stopProber = func() {
		cancel()
		running.Wait()
	}
}

func (a *agent) ensureProberStopped() {
	if a.stopProber != nil {
		a.stopProber()
		a.stopProber = nil
	}
}
