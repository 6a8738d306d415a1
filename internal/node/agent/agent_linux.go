package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/node/bgp"
	"berth.dev/berth/internal/node/failover"
	"berth.dev/berth/internal/node/netconf"
)

// lockName names the lock in the state directory that keeps a second agent off the node.
const lockName = "agent"

// Options configures an agent.
type Options struct {
	// NodeName is the name of the Node that the agent runs on.
	NodeName string
	// StateDir holds what must survive a restart of the agent, but not a reboot.
	StateDir string
	// HealthAddress is where the agent serves its health checks and metrics.
	HealthAddress string
	// Config is for the Kubernetes API.
	Config *rest.Config
	// APIServers lists the API servers that Config's client tries. The agent keeps it up to date.
	APIServers *kube.APIServers
	Log        *slog.Logger
}

// agent holds the parts of the daemon, and the state of its loop.
type agent struct {
	Options

	// These parts observe.
	source          *apiSource
	gate            *endpointGate
	proxyMonitor    *proxyMonitor
	listenerMonitor *listenerMonitor
	prober          deliveryProber
	networks        chan netconf.Network
	// rulesDeleted signals that another program has deleted from the agent's nftables tables.
	rulesDeleted wait.Signal

	// These parts apply what the loop decides.
	engine       failoverEngine
	firewall     firewall
	steerer      *steerer
	avoider      *avoider
	advertiser   *advertiser
	stateFile    *stateFile
	reportWriter *reportWriter

	// The health checks read these. hasReconciled becomes true when the first reconcile is complete.
	hasReconciled atomic.Bool
	lastIteration atomic.Pointer[time.Time]

	// Only the loop uses the remaining fields.

	// cluster is nil until it has been read from the API or the state file.
	cluster *clusterState
	status  nodeStatus
	// baseline holds the inputs of the last reconcile, if they came from the API and everything was applied.
	// Otherwise it is nil, and no delta can be applied.
	baseline *inputs

	removedPoolAddresses removedPoolAddresses
	removedNodeAddresses removedNodeAddresses
	// hasExpiringRules is true while the rules cover removed addresses, and so must be revised as time passes.
	hasExpiringRules bool
	// rulesDependOnListeners is true while a change to the host's listeners may change the rules.
	rulesDependOnListeners bool
	// retired is true once the agent has removed everything from the node, as berth uninstall asks.
	retired bool
	// hasGarbage is true if enough work was done since the last maintenance to make returning memory worthwhile.
	// The steerer sets it too.
	hasGarbage *atomic.Bool
	// stopProber is nil while the prober, the steerer and the avoider are not running.
	stopProber func()
	// vipAbsentFor is how long berth vip has not been running although its routes exist.
	vipAbsentFor time.Duration
}

// Run runs the agent until ctx is done. It leaves the node's addresses and rules in place, for the next run to adopt.
func Run(ctx context.Context, options Options) error {
	tuneGarbageCollector()
	bootID, err := netconf.BootID()
	if err != nil {
		return err
	}
	source := newAPISource(options.NodeName, options.APIServers, options.Log)
	source.clients, err = newAPIClients(options.Config, &source.connectivity)
	if err != nil {
		return fmt.Errorf("set up the API client: %w", err)
	}
	a := newAgent(options, source, bootID)

	unlock, err := netconf.LockStateDir(ctx, options.StateDir, lockName)
	if err != nil {
		return err
	}
	defer unlock()
	a.resume()

	group, ctx := errgroup.WithContext(ctx)
	start := func(run func(context.Context)) {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	start(a.source.run)
	start(a.reportWriter.run)
	start(a.proxyMonitor.run)
	start(a.listenerMonitor.run)
	start(a.advertiser.speaker.Run)
	start(a.runLoop)
	start(func(ctx context.Context) { failover.WatchRuleDeletions(ctx, netconf.Agent, a.Log, a.rulesDeleted) })
	group.Go(func() error { return failover.WatchNetwork(ctx, a.Log, a.networks) })
	group.Go(func() error { return kube.ServeHealth(ctx, a.HealthAddress, a.health()) })
	return group.Wait()
}

// newAgent connects the parts of an agent. It starts nothing, and changes nothing on the node.
func newAgent(options Options, source *apiSource, bootID string) *agent {
	prober := newProber(source, options.Log)
	file := &stateFile{dir: options.StateDir, nodeName: options.NodeName, bootID: bootID, log: options.Log}
	avoider := newAvoider(source, file.sibling(avoiderFileName), options.Log)
	hasGarbage := new(atomic.Bool)
	steerer := newSteerer(source, file.sibling(steererFileName), options.Log, avoider.setSteered, hasGarbage)
	engine := failover.New(netconf.Agent, options.Log, prober.reachablePort)
	engine.SteerWith(steerer.forInterface)
	return &agent{
		Options: options,

		source:          source,
		gate:            &endpointGate{onOpen: source.queueEndpoints, httpGet: httpGet},
		proxyMonitor:    newProxyMonitor(source.snapshotNeeded.Notify),
		listenerMonitor: &listenerMonitor{changed: wait.NewSignal()},
		prober:          prober,
		networks:        make(chan netconf.Network, 1),
		rulesDeleted:    wait.NewSignal(),

		engine:       engine,
		firewall:     netconf.NewFirewall(netconf.Agent),
		avoider:      avoider,
		steerer:      steerer,
		advertiser:   newAdvertiser(options, source),
		stateFile:    file,
		reportWriter: &reportWriter{source: source, log: options.Log, takeover: &steerer.takeover},

		removedNodeAddresses: removedNodeAddresses{},
		hasGarbage:           hasGarbage,
	}
}

// resume loads what an earlier run saved, so that the agent can work before the API server answers.
func (a *agent) resume() {
	a.steerer.resume()
	saved := a.stateFile.load()
	if saved == nil {
		return
	}
	a.cluster = saved.Cluster
	a.source.lastNode = saved.Cluster.Node
	a.proxyMonitor.resume(saved.Proxy)
	a.APIServers.Set(saved.Cluster.APIServers)
	a.advertiser.resume(saved.BGP)
}

// Clean removes the agent's addresses, rules and state from the node. It fails while an agent is running there.
func Clean(ctx context.Context, stateDir string) error {
	unlock, err := netconf.LockStateDir(ctx, stateDir, lockName)
	if err != nil {
		return err
	}
	defer unlock()
	return errors.Join(cleanNode(&stateFile{dir: stateDir}), bgp.Clean(stateDir, bgp.Agent))
}

// cleanNode removes everything of the agent's from the node, except for the BGP speaker's files.
func cleanNode(state *stateFile) error {
	return errors.Join(
		failover.Clean(netconf.Agent),
		netconf.NewProber().Uninstall(),
		netconf.NewOverrider().Apply(nil),
		state.sibling(avoiderFileName).remove(),
		netconf.RemoveSteerTables(),
		state.sibling(steererFileName).remove(),
		state.remove(),
		failover.SetHandover(state.dir, false),
	)
}
