package agent

import (
	"context"
	"os"
	"runtime/debug"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
)

// tuneGarbageCollector lets the heap grow by half between collections, where Go's default lets it double. An agent
// runs on every node, and creates so little garbage that the extra collections cost almost nothing.
func tuneGarbageCollector() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// runMaintenance does the loop's periodic work, and reports whether there is something to repair or retry.
func (a *agent) runMaintenance() (needsReconcile bool) {
	if !a.hasReconciled.Load() {
		if a.source.isNodeMissing() {
			a.Log.Warn(a.checkReady().Error())
		} else {
			a.renewExistingAddresses()
		}
	}
	a.expireVIPRoutes()
	if a.hasGarbage.Swap(false) {
		debug.FreeOSMemory()
	}

	firewallIntact := a.firewall.Verify()
	hasFailures := a.status.applyErrors.any() || len(a.status.engine.Failures) > 0
	return !firewallIntact || hasFailures || a.hasExpiringRules
}

// renewExistingAddresses keeps the addresses of an earlier run from expiring, until this run knows which are wanted.
func (a *agent) renewExistingAddresses() {
	if err := failover.Renew(netconf.Agent); err != nil {
		a.Log.Warn("cannot renew the addresses that this node holds", "error", err)
	}
}

// expireVIPRoutes removes the routes of a berth vip that has stopped and does not come back.
// The kernel cannot expire an IPv4 route by itself.
func (a *agent) expireVIPRoutes() {
	if len(a.status.network.APIAddresses) == 0 || netconf.VIPRunning() {
		a.vipAbsentFor = 0
		return
	}
	a.vipAbsentFor += netconf.RenewInterval
	if a.vipAbsentFor <= netconf.AddressLifetime {
		return
	}
	if err := netconf.SetLocalRoutes(nil); err != nil {
		a.Log.Warn("cannot remove the routes that berth vip left; run berth vip --clean", "error", err)
	}
}

// restoreRules writes all of the agent's nftables tables again, after another program has deleted from them.
func (a *agent) restoreRules(ctx context.Context) {
	a.engine.RestoreRules()
	a.firewall.Restore()
	a.steerer.restoreRules()
	a.prober.restoreRules()
	a.avoider.restoreRules()
	a.Log.Warn("another program deleted berth's nftables rules; wrote them again")
	wait.Sleep(ctx, failover.RuleRestoreDelay)
}
