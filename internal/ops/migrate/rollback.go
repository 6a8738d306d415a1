package migrate

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/detect"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/ops/install"
	"berth.dev/berth/internal/ops/migrate/convert"
)

const (
	// oldToolTimeout limits the waits that only serve to keep open connections alive. The old tool works even
	// if they time out.
	oldToolTimeout = 30 * time.Second
	// speakerSettleDelay is how long MetalLB's speakers get to elect their announcers. Before MetalLB 0.14.4,
	// they publish no status that would show when they are done.
	speakerSettleDelay = 5 * time.Second
)

// rollback restores the old tool, and removes what the takeover added.
type rollback struct {
	*env
	objects    objectWriter
	workloads  workloadSwitch
	hosts      hostEditor
	handover   handover
	leases     kubeVIPLeases
	finalizers finalizerEditor
	verifier   verifier
}

func newRollback(e *env) *rollback {
	return &rollback{
		env:        e,
		objects:    objectWriter{e},
		workloads:  workloadSwitch{env: e, hosts: hostEditor{e}},
		hosts:      hostEditor{e},
		handover:   handover{e},
		leases:     kubeVIPLeases{e},
		finalizers: finalizerEditor{e},
		verifier:   verifier{e},
	}
}

// steps lists the steps of a rollback. berth's agents keep answering for the addresses until the old tool does.
func (r *rollback) steps() []step {
	return []step{
		// The agents keep holding their addresses without the controller.
		{id: stepStopBerthController, run: r.workloads.stopBerthController},
		{id: stepRestartHandover, run: r.restartHandover},
		{id: stepRestoreFinalizers, run: r.finalizers.restore},
		{id: stepStartControllers, run: r.workloads.starter(isController)},
		{id: stepStartAnnouncers, run: r.workloads.starter(isAnnouncer)},
		// A router accepts one BGP session from each node, so berth's must end before the old tool's can start.
		{id: stepDeleteRouters, run: r.deleteRouters},
		{id: stepStartServiceLB, run: r.workloads.startServiceLB},
		{id: stepWaitForOldTool, run: r.waitForOldTool},
		{id: stepCompareAddresses, run: r.compareAddresses},
		// The remaining steps remove berth, so the rollback can no longer be aborted.
		{id: stepRemoveVIP, run: r.hosts.removeVIPStaticPod},
		{id: stepRemoveBerth, run: r.removeBerth},
		{id: stepResumeManagers, run: r.hosts.unskipAutoDeployManifests},
		{id: stepVerifyRollback, run: r.verifier.waitUntilReachable},
	}
}

// run starts or resumes the rollback.
func (r *rollback) run(ctx context.Context) error {
	// All checks run, so that the operator sees all that is wrong at once.
	if err := errors.Join(r.checkWorkloadsExist(ctx), r.checkMetalLBConfig(ctx), r.hosts.connect(ctx)); err != nil {
		return err
	}
	if r.state.Phase != RollingBack {
		if err := r.begin(ctx); err != nil {
			return err
		}
	}

	if err := r.runSteps(ctx, r.steps()); err != nil {
		if r.state.resumePoint() == rollbackCommitted {
			return fmt.Errorf("%w\nRun berth migrate --rollback to resume", err)
		}
		return fmt.Errorf("%w\nRun berth migrate --rollback to resume, or berth migrate --apply to return to berth",
			err)
	}

	storedState := namedObject{"the ConfigMap " + stateKey.String(), stateConfigMap()}
	if err := r.objects.delete(ctx, []namedObject{storedState}); err != nil {
		return err
	}
	r.progress.Done("Went back to %s", r.plan.Title())
	for _, manager := range r.plan.Managers {
		if !manager.Suspended && !r.hosts.suspends(manager) {
			r.progress.Note("You may resume %s.", manager.Name)
		}
	}
	return nil
}

// checkWorkloadsExist refuses to roll back to workloads that have been deleted.
func (r *rollback) checkWorkloadsExist(ctx context.Context) error {
	var missing []string
	for _, workload := range r.plan.Workloads {
		if workload.IsStaticPod() {
			continue
		}
		object := workloadObject(workload)
		err := r.cluster.Get(ctx, client.ObjectKeyFromObject(object), object)
		if kube.IsAbsent(err) {
			missing = append(missing, "the "+workload.String())
		} else if err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("nothing was changed, because these no longer exist: %s. "+
			"Restore them with their configuration, then run this again", strings.Join(missing, ", "))
	}
	return nil
}

// checkMetalLBConfig refuses to start a MetalLB that has lost part of its configuration, because its controller
// would clear the status of the affected Services.
func (r *rollback) checkMetalLBConfig(ctx context.Context) error {
	if !r.plan.replaces(convert.MetalLB) || r.state.isDone(stepStartControllers) {
		return nil
	}
	source := &liveSource{ctx: ctx, client: r.cluster}
	options := convert.Options{From: []convert.Tool{convert.MetalLB}, Live: true, IncludeStopped: true}
	current := convert.Read(source, options)
	if source.err != nil {
		return source.err
	}

	lostAllPeers := len(r.plan.Routers) > 0 && len(current.Routers) == 0
	var unserved []netip.Addr
	for _, addr := range r.plan.keptPoolAddresses() {
		poolBefore := r.plan.PoolOf(addr)
		if poolBefore == nil || isKubeVIPPool(poolBefore) && r.plan.replaces(convert.KubeVIP) {
			continue
		}
		poolNow := current.PoolOf(addr)
		poolChanged := poolNow == nil || !slices.Equal(poolNow.Spec.Announce, poolBefore.Spec.Announce)
		if poolChanged || lostAllPeers && announces(poolBefore.Spec.Placement, v1alpha1.AnnounceBGP) {
			unserved = append(unserved, addr)
		}
	}
	if len(unserved) > 0 {
		return fmt.Errorf("nothing was changed, because MetalLB no longer has the pool, advertisement or peer for %s. "+
			"Restore those, then run this again", shortList(unserved))
	}
	return nil
}

// begin warns about Services that may lose their addresses, asks for confirmation, and stores the new phase.
func (r *rollback) begin(ctx context.Context) error {
	services, err := listLoadBalancers(ctx, r.cluster)
	if err != nil {
		return fmt.Errorf("list the Services: %w", err)
	}
	if changed := r.plan.servicesAddressedByBerth(services); len(changed) > 0 {
		r.progress.Warn("These Services got their addresses from berth, and %s may give them others, or none: %s",
			r.plan.Title(), strings.Join(changed, ", "))
	}

	if err := r.warnOfSteeredConnections(ctx); err != nil {
		return err
	}

	question := fmt.Sprintf("Go back to %s in the cluster at %s?", r.plan.Title(), r.cluster.Host)
	if err := r.progress.Confirm(ctx, question); err != nil {
		return err
	}
	r.state.Phase = RollingBack
	return r.saveState(ctx)
}

// warnOfSteeredConnections warns if any node steers. Such a connection is translated on its pod's node, where the old
// tool's announcing node does not send it.
func (r *rollback) warnOfSteeredConnections(ctx context.Context) error {
	var reports v1alpha1.NodeReportList
	if err := r.cluster.List(ctx, &reports); err != nil && !kube.IsAbsent(err) {
		return fmt.Errorf("list the NodeReports: %w", err)
	}
	hasPeers := func(steering v1alpha1.SteeringReport) bool { return len(steering.Peers) > 0 }
	steers := func(report v1alpha1.NodeReport) bool { return slices.ContainsFunc(report.Report.Steering, hasPeers) }
	if slices.ContainsFunc(reports.Items, steers) {
		r.progress.Warn("Open connections to layer-2 addresses may break, because berth steers them and %s does not. "+
			"To avoid that, first set steering: Off on the Pools, and wait until those connections have ended.",
			r.plan.Title())
	}
	return nil
}

// servicesAddressedByBerth names the Services that berth serves on other addresses than the old tool did.
func (p *Plan) servicesAddressedByBerth(services map[model.Key]*model.Service) []string {
	before := map[model.Key][]string{}
	for _, planned := range p.Services {
		before[planned.Key()] = slices.Sorted(slices.Values(planned.Addresses))
	}

	var names []string
	for key, service := range services {
		servedByBerth := service.Condition.Reason != ""
		now := statusAddresses(service)
		slices.Sort(now)
		if servedByBerth && !slices.Equal(now, before[key]) {
			names = append(names, key.String())
		}
	}
	slices.Sort(names)
	return names
}

// restartHandover prepares the agents for the old tool's return, and makes kube-vip start on the nodes that hold
// its addresses now.
func (r *rollback) restartHandover(ctx context.Context) error {
	if err := r.handover.begin(ctx); err != nil {
		return err
	}
	if !r.plan.usesLayer2() {
		return nil
	}
	return r.leases.reserveForHolders(ctx)
}

func (r *rollback) deleteRouters(ctx context.Context) error {
	return r.objects.delete(ctx, r.plan.routerObjects())
}

// waitForOldTool gives the old tool time to elect a node for each address. If kube-vip does not acquire the
// Leases that were reserved for it, they are released, so that any node can acquire them.
func (r *rollback) waitForOldTool(ctx context.Context) error {
	if !r.plan.usesLayer2() {
		return nil
	}
	stablePeriod := settleDelay
	if r.plan.replaces(convert.MetalLB) {
		stablePeriod = speakerSettleDelay
	}

	var reserved []convert.Election
	err := r.waiter.atMost(oldToolTimeout).untilStable(ctx, stablePeriod, func() (err error) {
		reserved, err = r.leases.stillReserved(ctx)
		if err == nil && len(reserved) > 0 {
			return waitingFor("kube-vip to acquire the Lease %s", reserved[0].Name)
		}
		return errors.Join(err, r.checkKubeVIPBoundAPIAddress(ctx), r.checkSpeakersAgree(ctx))
	})
	if !isPending(err) {
		return err
	}

	r.progress.Warn("Open connections may break: %v.", err)
	if err := r.leases.release(ctx, reserved); err != nil {
		return err
	}
	return r.waiter.untilStable(ctx, settleDelay, func() error {
		return errors.Join(r.leases.checkAcquired(ctx), r.checkKubeVIPBoundAPIAddress(ctx))
	})
}

// checkKubeVIPBoundAPIAddress succeeds once kube-vip has added each API server address that berth holds to an
// interface.
func (r *rollback) checkKubeVIPBoundAPIAddress(ctx context.Context) error {
	addresses, err := readAddressView(ctx, r.cluster, r.plan)
	if err != nil {
		return err
	}
	for _, addr := range r.plan.apiAddresses() {
		if addresses.holders[addr] != "" && len(addresses.boundOn[addr]) == 0 {
			return waitingFor("kube-vip to bind %s", addr)
		}
	}
	return nil
}

// checkSpeakersAgree succeeds unless two of MetalLB's speakers announce the same Service. Each speaker announces
// every Service until it has discovered the others.
func (r *rollback) checkSpeakersAgree(ctx context.Context) error {
	if !r.plan.replaces(convert.MetalLB) {
		return nil
	}
	source := &liveSource{ctx: ctx, client: r.cluster}
	announcers := map[string]string{}
	for _, status := range source.List(detect.MetalLBGroup, "ServiceL2Status", "") {
		service := status.StringAt("status", "serviceNamespace") + "/" + status.StringAt("status", "serviceName")
		node := status.StringAt("status", "node")
		if other := announcers[service]; other != "" && other != node {
			return waitingFor("MetalLB's speakers to agree on who announces %s", service)
		}
		announcers[service] = node
	}
	return source.err
}

// compareAddresses asks for confirmation before berth's allocations are deleted, if the old tool has taken an
// address away from a Service.
func (r *rollback) compareAddresses(ctx context.Context) error {
	var lost []string
	err := r.waiter.atMost(oldToolTimeout).until(ctx, func() error {
		services, servicesErr := listLoadBalancers(ctx, r.cluster)
		addresses, addressesErr := readAddressView(ctx, r.cluster, r.plan)
		if err := errors.Join(servicesErr, addressesErr); err != nil {
			return err
		}
		lost = r.plan.lostAddresses(services, addresses)
		if len(lost) > 0 {
			return waitingFor("%s to restore %s", r.plan.Title(), shortList(lost))
		}
		return nil
	})
	if !isPending(err) {
		return err
	}

	r.progress.Warn("Under %s, these addresses are no longer in their Services' status: %s. "+
		"Run berth migrate --apply to return to berth.", r.plan.Title(), strings.Join(lost, ", "))
	return r.progress.Confirm(ctx, "Remove berth and its address allocations anyway?")
}

// lostAddresses lists the addresses that a Service had before the migration, and that berth still allocates to
// it, but that are missing from its status.
func (p *Plan) lostAddresses(services map[model.Key]*model.Service, addresses addressView) []string {
	var lost []string
	for _, planned := range p.Services {
		service := services[planned.Key()]
		if service == nil {
			continue
		}
		for _, text := range difference(planned.Addresses, statusAddresses(service)) {
			addr, _ := netip.ParseAddr(text) // A hostname does not parse, and has no allocation either.
			if addresses.isAllocatedTo(addr, planned.Key()) {
				lost = append(lost, text+" of "+planned.Key().String())
			}
		}
	}
	return lost
}

// removeBerth uninstalls berth or, if it was installed before the migration, only removes what the migration
// added to it. It changes no Service's addresses and no cloud load balancer.
func (r *rollback) removeBerth(ctx context.Context) error {
	if !r.state.berthWasInstalled() {
		request := install.UninstallRequest{KeepAddresses: true, Clouds: r.options.Clouds, Timeout: oldToolTimeout}
		if err := install.Uninstall(ctx, r.cluster, request, warningsOnly{preconfirmed{r.progress}}); err != nil {
			return err
		}
		r.progress.Done("Uninstalled berth. Its CRDs and its image remain")
	}

	if err := r.objects.delete(ctx, r.plan.poolObjects()); err != nil {
		return err
	}
	if err := r.objects.deleteAllocations(ctx); err != nil {
		return err
	}
	if !r.state.berthWasInstalled() {
		return nil
	}

	if len(r.plan.Classes) > 0 {
		r.progress.Warn("berth still serves the class %s. To stop that, run: berth install --extra-class=",
			shortList(r.plan.Classes))
	}
	if err := r.handover.clear(ctx); err != nil {
		return err
	}
	return r.workloads.startBerthController(ctx)
}
