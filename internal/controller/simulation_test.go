package controller

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"time"

	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
)

// testingT is what testing.T, testing.B and rapid.T have in common.
type testingT interface {
	Fatalf(format string, args ...any)
}

// Each resource has its own watch, which delivers its events in order but independently of the others.
const (
	watchServices = iota
	watchAllocations
	watchNodeServices
	watchPools
	watchReports
	watchCount
)

// simulation is a cluster in memory: an API server that checks resource versions as the real one does,
// some controllers, and one node with its agent. It runs on a single thread and a simulated clock.
type simulation struct {
	t            testingT
	options      Options
	now          time.Time
	version      int
	services     map[model.Key]*model.Service
	allocations  map[netip.Addr]*model.Allocation
	nodeServices map[model.Key]*model.NodeService
	pools        map[string]*model.Pool
	// history holds every event that each watch has to deliver.
	history     [watchCount][]func(*serviceReconciler)
	controllers []*simulatedController

	// usedByOtherHosts lists the addresses that a machine outside the cluster answers for.
	usedByOtherHosts []netip.Addr
	// steering is what the agent reports about steering.
	steering []model.SteeringReport
	// rejection, if set, fails every write of an Address or a NodeService.
	rejection error
	// calls names each request that the controllers made, and trace describes each write.
	calls []string
	trace []string
	// events has the reason of each Event.
	events []model.Reason
	// onStatusWrite is called before a Service's status is written.
	onStatusWrite func(svc *model.Service, ingress []model.Ingress)
}

func newSimulation(t testingT, controllers int, options Options) *simulation {
	sim := &simulation{
		t:             t,
		options:       options,
		now:           time.Unix(1e9, 0),
		onStatusWrite: func(*model.Service, []model.Ingress) {},
		services:      map[model.Key]*model.Service{},
		allocations:   map[netip.Addr]*model.Allocation{},
		nodeServices:  map[model.Key]*model.NodeService{},
		pools:         map[string]*model.Pool{},
	}
	sim.reportFromAgent()
	for range controllers {
		sim.controllers = append(sim.controllers, sim.startController())
	}
	return sim
}

func (sim *simulation) nextVersion() string {
	sim.version++
	return strconv.Itoa(sim.version)
}

// save stores an object, or deletes it if value is nil, and adds the event to its watch.
func save[K comparable, V any](
	sim *simulation, watch int, objects map[K]*V, key K, value *V, set func(*serviceReconciler, K, *V),
) {
	sim.trace = append(sim.trace, fmt.Sprint(key, " ", describe(value)))
	objects[key] = value
	if value == nil {
		delete(objects, key)
	}
	sim.history[watch] = append(sim.history[watch], func(r *serviceReconciler) { set(r, key, value) })
}

// describe summarizes an object for the trace.
func describe(value any) string {
	if reflect.ValueOf(value).IsNil() {
		return "deleted"
	}
	switch v := value.(type) {
	case *model.Service:
		return fmt.Sprintf("v%s uid=%s lb=%t %v %v %s", v.ResourceVersion, v.UID, v.LoadBalancer, v.Annotations,
			v.Ingress,
			v.Condition.Reason)
	case *model.Allocation:
		return fmt.Sprintf("v%s pool=%s published=%t fence=%s key=%s %v", v.ResourceVersion, v.Pool, v.Published,
			v.Fence,
			v.ShareKey, v.Services)
	case *model.Pool:
		return fmt.Sprint(v.Addresses, " l2=", v.L2)
	default:
		return "on nodes"
	}
}

func serviceKey(name string) model.Key { return model.Key{Namespace: "default", Name: name} }

func (sim *simulation) createService(name string, port int32, annotations map[string]string) {
	svc := &model.Service{
		Key:             serviceKey(name),
		UID:             sim.nextVersion(),
		ResourceVersion: sim.nextVersion(),
		Created:         sim.now,
		Annotations:     annotations,
		LoadBalancer:    true, Families: []model.Family{model.IPv4},
		Ports: []model.ServicePort{{Port: model.Port{Protocol: "TCP", Number: port}}},
	}
	save(sim, watchServices, sim.services, svc.Key, svc, (*serviceReconciler).setService)
}

func (sim *simulation) editService(name string, change func(*model.Service)) {
	svc := *sim.services[serviceKey(name)]
	change(&svc)
	svc.ResourceVersion = sim.nextVersion()
	save(sim, watchServices, sim.services, svc.Key, &svc, (*serviceReconciler).setService)
}

func (sim *simulation) deleteService(name string) {
	save(sim, watchServices, sim.services, serviceKey(name), nil, (*serviceReconciler).setService)
}

// setPool creates or replaces a Pool, or deletes it if addresses is empty.
func (sim *simulation) setPool(name, addresses string, l2 bool) {
	var pool *model.Pool
	if addresses != "" {
		pool = &model.Pool{
			Name:            name,
			ResourceVersion: sim.nextVersion(),
			Addresses:       []string{addresses},
			Placement:       model.Placement{L2: l2},
		}
	}
	save(sim, watchPools, sim.pools, name, pool, func(r *serviceReconciler, name string, pool *model.Pool) {
		cacheSetter(r, (*plan.Cluster).SetPool)(name, pool)
	})
}

// reportFromAgent writes the NodeReport of an agent that has probed every allocated address,
// and holds those that no other host answers for.
func (sim *simulation) reportFromAgent() {
	report := &model.NodeReport{
		Node: "n1", Forwarding: true, ForeignMACs: map[netip.Addr]string{},
		Interfaces: []model.Interface{{
			Name:    "eth0",
			MAC:     "02:00:00:00:00:01",
			Up:      true,
			Subnets: []netip.Prefix{netip.MustParsePrefix("198.18.0.0/16")},
		}},
	}
	report.Steering = sim.steering
	var held []netip.Addr
	for addr := range sim.allocations {
		if slices.Contains(sim.usedByOtherHosts, addr) {
			report.ForeignMACs[addr] = "02:00:00:00:00:99"
		} else {
			held = append(held, addr)
		}
	}
	report.Held = ipam.Expand(ipam.Compact(held))
	sim.history[watchReports] = append(sim.history[watchReports], func(r *serviceReconciler) {
		cacheSetter(r, (*plan.Cluster).SetReport)("n1", report)
	})
}

// simulatedController is one controller process. Its steps pause before each request,
// so that a test can interleave them.
type simulatedController struct {
	*serviceReconciler
	simulation *simulation
	// seen counts the events that each watch has delivered.
	seen  [watchCount]int
	queue map[model.Key]bool
	// requeued holds the Services that are queued again when time passes.
	requeued map[model.Key]bool
	steps    map[model.Key]pausedStep
}

// pausedStep is a step that runs as a coroutine.
type pausedStep struct {
	resume func() (struct{}, bool)
	stop   func()
}

func (sim *simulation) startController() *simulatedController {
	c := &simulatedController{
		simulation: sim,
		queue:      map[model.Key]bool{},
		requeued:   map[model.Key]bool{},
		steps:      map[model.Key]pausedStep{},
	}
	c.serviceReconciler = newServiceReconciler(fakeAPI{sim}, sim.options, slog.New(slog.DiscardHandler),
		func(key model.Key) { c.queue[key] = true }, func() {})
	c.cluster.SetNode("n1", &model.Node{
		Name:        "n1",
		Ready:       true,
		InternalIPs: []netip.Addr{netip.MustParseAddr("198.18.0.11")},
	})
	c.catchUp()
	return c
}

// kill abandons every step in the middle, as a crash does.
func (c *simulatedController) kill() {
	for _, step := range c.steps {
		step.stop()
	}
}

// receiveEvents delivers up to count events from one watch.
func (c *simulatedController) receiveEvents(watch, count int) {
	for history := c.simulation.history[watch]; count > 0 && c.seen[watch] < len(history); count-- {
		history[c.seen[watch]](c.serviceReconciler)
		c.seen[watch]++
	}
}

// catchUp delivers all events from all watches.
func (c *simulatedController) catchUp() {
	for watch, history := range c.simulation.history {
		c.receiveEvents(watch, len(history))
	}
}

// busyServices lists the Services that are queued or have a step under way, in order.
func (c *simulatedController) busyServices() []model.Key {
	keys := slices.Collect(maps.Keys(c.queue))
	keys = slices.AppendSeq(keys, maps.Keys(c.steps))
	slices.SortFunc(keys, model.Key.Compare)
	return slices.Compact(keys)
}

// advance runs a Service's step up to its next request, starting one if none is under way.
func (c *simulatedController) advance(key model.Key) {
	step, running := c.steps[key]
	if !running {
		delete(c.queue, key)
		step.resume, step.stop = iter.Pull(func(yield func(struct{}) bool) {
			ctx := context.WithValue(context.Background(), pauseKey{}, yield)
			requeueAfter, err := c.reconcile(ctx, key, c.simulation.now)
			if err != nil || requeueAfter > 0 {
				c.requeued[key] = true
			}
		})
		c.steps[key] = step
	}
	if _, paused := step.resume(); !paused {
		delete(c.steps, key)
	}
}

// runUntilIdle lets every controller do all that it can without time passing.
func (sim *simulation) runUntilIdle() {
	for range 1000 {
		idle := true
		sim.reportFromAgent()
		for _, c := range sim.controllers {
			c.catchUp()
			for _, key := range c.busyServices() {
				idle = false
				c.advance(key)
				for c.steps[key].resume != nil {
					c.advance(key)
				}
			}
		}
		if idle {
			return
		}
	}
	sim.t.Fatalf("the controllers never become idle; their last requests were %v",
		sim.calls[max(0, len(sim.calls)-10):])
}

// advanceTime moves the clock, and lets the controllers do what they had put off.
func (sim *simulation) advanceTime(d time.Duration) {
	sim.now = sim.now.Add(d)
	for _, c := range sim.controllers {
		maps.Copy(c.queue, c.requeued)
		clear(c.requeued)
	}
	sim.runUntilIdle()
}

// runUntilSettled lets time pass until no controller has anything to retry.
func (sim *simulation) runUntilSettled() {
	sim.runUntilIdle()
	for range 50 {
		if !slices.ContainsFunc(sim.controllers, func(c *simulatedController) bool { return len(c.requeued) > 0 }) {
			return
		}
		sim.advanceTime(conflictRetryDelay)
	}
	sim.t.Fatalf("the controllers retry forever")
}

// pauseKey is the context key of the function that pauses a step. That function reports false if the step was killed.
type pauseKey struct{}

// fakeAPI implements api on the simulation's objects.
type fakeAPI struct{ *simulation }

// beginRequest pauses the step until the test resumes it, and then records the request.
func (a fakeAPI) beginRequest(ctx context.Context, name string) error {
	pause := ctx.Value(pauseKey{}).(func(struct{}) bool)
	if !pause(struct{}{}) {
		return context.Canceled
	}
	a.calls = append(a.calls, name)
	return nil
}

func (a fakeAPI) ServiceResourceVersion(ctx context.Context, key model.Key) (string, error) {
	if err := a.beginRequest(ctx, "get service"); err != nil || a.services[key] == nil {
		return "", err
	}
	return a.services[key].ResourceVersion, nil
}

func (a fakeAPI) AnyPool(ctx context.Context) (bool, error) {
	err := a.beginRequest(ctx, "list pools")
	return len(a.pools) > 0, err
}

func (a fakeAPI) HasAllocation(ctx context.Context, key model.Key) (bool, error) {
	err := a.beginRequest(ctx, "list allocations")
	for _, allocation := range a.allocations {
		if allocation.Published && allocation.ServiceIndex(key) >= 0 {
			return true, err
		}
	}
	return false, err
}

func (a fakeAPI) WriteAllocation(ctx context.Context, allocation *model.Allocation) (string, error) {
	if err := a.beginRequest(ctx, "write allocation"); err != nil {
		return "", err
	}
	old := a.allocations[allocation.Addr]
	next := *allocation
	switch {
	case a.rejection != nil:
		return "", a.rejection
	case (old == nil && allocation.ResourceVersion != "") ||
		(old != nil && old.ResourceVersion != allocation.ResourceVersion):
		return "", errStale
	case len(allocation.Services) == 0:
		save(a.simulation, watchAllocations, a.allocations, allocation.Addr, nil, (*serviceReconciler).setAllocation)
		return "", nil
	case reflect.DeepEqual(old, allocation):
		return old.ResourceVersion, nil
	case old == nil:
		next.Created = a.now
	}
	next.ResourceVersion = a.nextVersion()
	next.Restored = false
	save(a.simulation, watchAllocations, a.allocations, allocation.Addr, &next, (*serviceReconciler).setAllocation)
	return next.ResourceVersion, nil
}

func (a fakeAPI) WriteNodeService(ctx context.Context, nodeService *model.NodeService, remove bool) (string, error) {
	if err := a.beginRequest(ctx, "write node service"); err != nil {
		return "", err
	}
	if a.rejection != nil {
		return "", a.rejection
	}
	old := a.nodeServices[nodeService.Key]
	next := *nodeService
	if (old == nil && nodeService.ResourceVersion != "") ||
		(old != nil && old.ResourceVersion != nodeService.ResourceVersion) {
		return "", errStale
	}
	if remove {
		save(a.simulation, watchNodeServices, a.nodeServices, nodeService.Key, nil, (*serviceReconciler).setNodeService)
		return "", nil
	}
	next.ResourceVersion = a.nextVersion()
	save(a.simulation, watchNodeServices, a.nodeServices, nodeService.Key, &next, (*serviceReconciler).setNodeService)
	return next.ResourceVersion, nil
}

func (a fakeAPI) WriteStatus(
	ctx context.Context, svc *model.Service, ingress []model.Ingress, condition model.Condition,
) (string, error) {
	if err := a.beginRequest(ctx, "write status"); err != nil {
		return "", err
	}
	if live := a.services[svc.Key]; live == nil || live.ResourceVersion != svc.ResourceVersion {
		return "", errStale
	}
	a.onStatusWrite(svc, ingress)
	a.editService(svc.Name, func(next *model.Service) {
		next.Condition = condition
		if !slices.Equal(next.Ingress, ingress) {
			next.Ingress = ingress
			next.IngressManager = model.FieldManager
		}
	})
	return a.services[svc.Key].ResourceVersion, nil
}

func (a fakeAPI) WritePoolStatus(ctx context.Context, _ *model.Pool, _ model.PoolStatus) error {
	return a.beginRequest(ctx, "write pool status")
}

func (a fakeAPI) WriteRouterStatus(ctx context.Context, _ *model.BGPRouter, _ model.BGPRouterStatus) error {
	return a.beginRequest(ctx, "write router status")
}

func (a fakeAPI) RecordWarning(ctx context.Context, _ *model.Service, condition model.Condition) error {
	if err := a.beginRequest(ctx, "write event"); err != nil {
		return err
	}
	a.events = append(a.events, condition.Reason)
	return nil
}
