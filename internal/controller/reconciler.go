package controller

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
)

// api is what the reconciler needs from Kubernetes. kube.Writer implements it, and describes each method.
type api interface {
	ServiceResourceVersion(ctx context.Context, key model.Key) (string, error)
	AnyPool(ctx context.Context) (bool, error)
	HasAllocation(ctx context.Context, key model.Key) (bool, error)
	WriteAllocation(ctx context.Context, allocation *model.Allocation) (string, error)
	WriteNodeService(ctx context.Context, nodeService *model.NodeService, remove bool) (string, error)
	WriteStatus(
		ctx context.Context, svc *model.Service, ingress []model.Ingress, condition model.Condition,
	) (string, error)
	WritePoolStatus(ctx context.Context, pool *model.Pool, status model.PoolStatus) error
	WriteRouterStatus(ctx context.Context, router *model.BGPRouter, status model.BGPRouterStatus) error
	RecordWarning(ctx context.Context, svc *model.Service, condition model.Condition) error
}

// serviceReconciler reconciles Services against one term's cache of the cluster.
// It starts no goroutine and is told the time, so that tests can interleave its steps as they like.
type serviceReconciler struct {
	api   api
	cloud Cloud // nil if no cloud is configured
	log   *slog.Logger
	// enqueue asks for a Service to be reconciled.
	enqueue func(model.Key)
	// enqueuePools asks for the statuses of Pools and BGPRouters to be written.
	enqueuePools func()

	// lockRequestedAt is when the liveness check began to wait for mu, or nil if it is not waiting.
	lockRequestedAt atomic.Pointer[time.Time]

	// mu guards the fields below. It is never held during a request.
	mu      sync.Mutex
	cluster *plan.Cluster
	// dependents lists, for each topic, the Services whose last decision depended on it.
	dependents    plan.Index[plan.Topic, model.Key]
	states        map[model.Key]*serviceState
	outcomes      outcomeCounter
	pendingWrites map[objectID]pendingWrite
	// shownRemarks counts the Services whose condition has each remark about steering.
	shownRemarks map[string]int
	// lastAllocationWrite is when an Address of any Service was last written.
	lastAllocationWrite time.Time
}

// serviceState is what the controller remembers of a Service between steps. Losing it, as a new leader does,
// costs at most a repeated Event. The queue gives a Service to one worker at a time, so it needs no lock.
type serviceState struct {
	// topics are what the last decision depended on.
	topics   []plan.Topic
	outcome  outcome
	failures errorLogLimiter

	// uid identifies the Service that the fields below are about. They are reset if it is deleted and created again.
	uid      string
	conflict statusConflict
	// reportedReason is the last reason for which an Event was recorded, or that needed none.
	reportedReason model.Reason
	// transientSince is when the Service entered a state that should pass by itself, or zero.
	transientSince time.Time
	steering       steeringRemark
}

func newServiceReconciler(
	api api, options Options, log *slog.Logger, enqueue func(model.Key), enqueuePools func(),
) *serviceReconciler {
	planOptions := plan.Options{
		DefaultMethod:   options.DefaultMethod,
		StrictExclusion: options.StrictExclusion,
		Cloud:           options.Cloud != nil,
		Classes:         options.Classes,
	}
	return &serviceReconciler{
		api:           api,
		cloud:         options.Cloud,
		log:           log,
		enqueue:       enqueue,
		enqueuePools:  enqueuePools,
		cluster:       plan.NewCluster(model.Snapshot{}, planOptions),
		dependents:    plan.Index[plan.Topic, model.Key]{},
		states:        map[model.Key]*serviceState{},
		outcomes:      newOutcomeCounter(),
		pendingWrites: map[objectID]pendingWrite{},
		shownRemarks:  map[string]int{},
	}
}

// reconcile takes one step for a Service. It returns when to take the next even if nothing changes, or zero.
func (r *serviceReconciler) reconcile(ctx context.Context, key model.Key, now time.Time) (time.Duration, error) {
	s := r.decide(key, now)
	if s == nil {
		return pendingWriteTimeout, nil
	}

	err := s.run(ctx)
	if !isStale(err) {
		s.state.failures.report(ctx, r.log.With("service", key), "cannot serve the Service", err)
	}
	if err == nil && !s.isManaged() {
		r.countRemark(s.state.steering.shown, "")
		r.forget(key)
	}
	return s.decision.RequeueAfter, err
}

// decide asks package plan for a Service's next step, and records what that decision depends on.
// It returns nil if the cache does not yet show this controller's own last write to the Service.
func (r *serviceReconciler) decide(key model.Key, now time.Time) *step {
	r.mu.Lock()
	defer r.mu.Unlock()
	svc := r.cluster.Service(key)
	if svc != nil && r.hasPendingWrite(serviceID(key), svc.ResourceVersion, now) {
		return nil
	}

	state := r.states[key]
	if state == nil {
		state = &serviceState{}
		r.states[key] = state
	}
	decision := r.cluster.Decide(key, now)

	// The Service depends on nothing while its addresses are reserved, so that the reservation queues only others.
	for _, topic := range state.topics {
		r.dependents.Set(topic, key, false)
	}
	r.enqueueDependents(r.cluster.Reserve(key, &decision))
	state.topics = decision.Topics
	for _, topic := range state.topics {
		r.dependents.Set(topic, key, true)
	}

	next := outcome{method: decision.Method, ready: decision.Condition.Ready, reason: decision.Condition.Reason}
	r.outcomes.replace(key, state.outcome, next)
	state.outcome = next

	return &step{
		serviceReconciler:   r,
		key:                 key,
		svc:                 svc,
		state:               state,
		decision:            decision,
		now:                 now,
		lastAllocationWrite: r.lastAllocationWrite,
	}
}

// forget drops the state of a Service that is deleted or no longer berth's.
func (r *serviceReconciler) forget(key model.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.states, key)
}
