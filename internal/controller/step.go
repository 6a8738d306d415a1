package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
)

const (
	// transientGracePeriod is how long a state that should pass by itself is kept out of conditions and Events.
	transientGracePeriod = 3 * time.Second
	// maxBurstGracePeriod is the most that is added to that while many new addresses wait to be announced.
	maxBurstGracePeriod = time.Minute
)

// step carries out one plan.Decision for one Service, in three phases:
//
//  1. allocate writes the Addresses and the NodeService, and asks the cloud for a load balancer.
//  2. publish writes the Service's status.
//  3. release frees what the Service no longer uses.
//
// This order means that a status never shows an address that is not allocated, wherever a step is interrupted.
type step struct {
	*serviceReconciler
	key      model.Key
	svc      *model.Service // nil if the Service is deleted
	state    *serviceState
	decision plan.Decision
	now      time.Time
	// lastAllocationWrite is a copy of the reconciler's, taken under its lock.
	lastAllocationWrite time.Time
	// serviceConfirmed is true once the API server is known to have the version of the Service that was decided from.
	serviceConfirmed bool
}

// isManaged reports whether the Service exists and is berth's to serve.
func (s *step) isManaged() bool { return s.decision.Method != "" }

func (s *step) run(ctx context.Context) error {
	s.resetStateIfRecreated()

	err := s.allocate(ctx)
	if isRejected(err) && s.svc != nil {
		return errors.Join(err, s.publishRejection(ctx, err))
	}
	if err != nil {
		return err
	}

	decidedIngress := s.decision.Ingress
	if s.isManaged() {
		s.state.conflict.adjust(&s.decision, s.svc, s.now)
	}
	if err := s.publish(ctx); err != nil {
		return err
	}
	if !slices.Equal(decidedIngress, s.decision.Ingress) {
		// The status was left to another load balancer, and may still show what would be released.
		return nil
	}
	return s.release(ctx)
}

// resetStateIfRecreated drops what was remembered of an earlier Service with the same name.
func (s *step) resetStateIfRecreated() {
	if s.svc == nil || s.svc.UID == s.state.uid {
		return
	}
	s.state.uid = s.svc.UID
	s.state.reportedReason = s.svc.Condition.Reason
	s.state.conflict = statusConflict{}
	s.state.transientSince = time.Time{}

	remark := plan.SteeringRemarkIn(s.svc.Condition)
	s.countRemark(s.state.steering.shown, remark)
	s.state.steering = steeringRemark{shown: remark}
}

// changesAddresses reports whether the decision has other addresses than the Service's status.
func (s *step) changesAddresses() bool { return !slices.Equal(s.decision.Ingress, s.svc.Ingress) }

// allocate writes everything that must exist before the status may show it.
func (s *step) allocate(ctx context.Context) error {
	if err := s.confirmAssumptions(ctx); err != nil {
		return err
	}
	for _, allocation := range s.decision.Allocations {
		if err := s.writeAllocation(ctx, &allocation); err != nil {
			return err
		}
		gaveUpAddress := allocation.ServiceIndex(s.key) < 0
		if gaveUpAddress && s.decision.ConflictEvent != nil {
			s.warn(ctx, *s.decision.ConflictEvent)
			s.decision.ConflictEvent = nil
		}
	}
	if s.decision.LoadBalancer != nil {
		s.cloud.Want(s.key, s.decision.LoadBalancer)
	}
	return s.writeNodeService(ctx, s.decision.NodeService, false)
}

// confirmAssumptions asks the API server about whatever the decision must not take from a cache that may lag.
// It returns errStale if the cache was wrong.
func (s *step) confirmAssumptions(ctx context.Context) error {
	if s.decision.ConfirmService {
		if err := s.confirmService(ctx); err != nil {
			return err
		}
	}
	// A Pool that was applied together with the Service may reach the cache after it.
	if s.decision.ConfirmNoPool {
		if err := staleIfExists(s.api.AnyPool(ctx)); err != nil {
			return err
		}
	}
	if s.decision.ConfirmNoAllocation {
		return staleIfExists(s.api.HasAllocation(ctx, s.key))
	}
	return nil
}

// staleIfExists returns errStale if the API server has an object that the cache lacks.
func staleIfExists(exists bool, err error) error {
	if err == nil && exists {
		return errStale
	}
	return err
}

// confirmService returns errStale unless the API server's Service is the one that was decided from.
func (s *step) confirmService(ctx context.Context) error {
	if s.serviceConfirmed {
		return nil
	}
	liveVersion, err := s.api.ServiceResourceVersion(ctx, s.key)
	if err != nil {
		return err
	}
	cachedVersion := ""
	if s.svc != nil {
		cachedVersion = s.svc.ResourceVersion
	}
	if liveVersion != cachedVersion {
		return errStale
	}
	s.serviceConfirmed = true
	return nil
}

func (s *step) writeAllocation(ctx context.Context, allocation *model.Allocation) error {
	return s.writeOnce(allocationID(allocation.Addr), allocation.ResourceVersion, s.now, func() (string, error) {
		return s.api.WriteAllocation(ctx, allocation)
	})
}

// writeNodeService writes or removes a NodeService. It does nothing if nodeService is nil.
func (s *step) writeNodeService(ctx context.Context, nodeService *model.NodeService, remove bool) error {
	if nodeService == nil {
		return nil
	}
	return s.writeOnce(nodeServiceID(s.key), nodeService.ResourceVersion, s.now, func() (string, error) {
		return s.api.WriteNodeService(ctx, nodeService, remove)
	})
}

// publishRejection reports in the Service's condition that the API server rejected an Address or a NodeService.
//
// No address may be added to the status then. But node addresses may still be removed, because kube-proxy would
// otherwise go on taking a port from the host that berth has refused the Service.
func (s *step) publishRejection(ctx context.Context, rejection error) error {
	isNew := func(entry model.Ingress) bool { return !slices.Contains(s.svc.Ingress, entry) }
	onlyRemovesNodeAddresses := s.decision.Method == model.MethodNode && !slices.ContainsFunc(s.decision.Ingress, isNew)
	if !onlyRemovesNodeAddresses {
		s.decision.Ingress = s.svc.Ingress
	}
	s.decision.Condition = plan.WriteRefusedCondition(rejection)
	s.decision.Transient = false
	return s.publish(ctx)
}

// publish writes the Service's status if it has changed, and records one Event for each new reason.
func (s *step) publish(ctx context.Context) error {
	if s.svc == nil {
		return nil
	}
	graceLeft := s.trackTransientState()
	inGracePeriod := graceLeft > 0
	if inGracePeriod {
		requeueWithin(&s.decision, graceLeft)
	}

	s.addSteeringRemark()
	addressesChanged := s.changesAddresses()
	conditionChanged := s.decision.Condition != s.svc.Condition
	if addressesChanged || (conditionChanged && !inGracePeriod) {
		if err := s.writeStatus(ctx); err != nil {
			return err
		}
	}
	if addressesChanged {
		s.state.conflict.recordWrite(s.svc, s.decision.Ingress, s.now)
		s.log.Info("addresses changed", "service", s.key, "method", s.decision.Method, "addresses", s.decision.Ingress)
	}

	if !inGracePeriod {
		s.reportNewReason(ctx)
	}
	return nil
}

func (s *step) writeStatus(ctx context.Context) error {
	err := s.writeOnce(serviceID(s.key), s.svc.ResourceVersion, s.now, func() (string, error) {
		return s.api.WriteStatus(ctx, s.svc, s.decision.Ingress, s.decision.Condition)
	})
	if err != nil {
		return err
	}
	// The write was conditional on the resourceVersion, so it has proved the cached Service current.
	s.serviceConfirmed = true
	return nil
}

// trackTransientState notes when a transient state begins or ends, and returns what is left of its grace period.
// The result is not positive if the Service's state should be reported now.
func (s *step) trackTransientState() time.Duration {
	if !s.decision.Transient {
		s.state.transientSince = time.Time{}
		return 0
	}
	if s.state.transientSince.IsZero() {
		s.state.transientSince = s.now
	}
	left := transientGracePeriod - s.now.Sub(s.state.transientSince)

	// In a burst of new Services, an address waits behind the others before an agent announces it.
	// Its grace period then counts from the last allocation of the burst.
	startsAnnouncing := s.decision.Condition.Reason == model.ReasonAnnouncing &&
		s.svc.Condition.Reason != model.ReasonAnnouncing
	if startsAnnouncing {
		leftAfterBurst := transientGracePeriod - s.now.Sub(s.lastAllocationWrite)
		left = min(max(left, leftAfterBurst), left+maxBurstGracePeriod)
	}
	return left
}

// requeueWithin makes sure that the Service is reconciled again after delay at the latest.
func requeueWithin(decision *plan.Decision, delay time.Duration) {
	if decision.RequeueAfter == 0 || delay < decision.RequeueAfter {
		decision.RequeueAfter = delay
	}
}

// reportNewReason records a warning Event if the condition has a new reason, and that reason is a problem.
func (s *step) reportNewReason(ctx context.Context) {
	reason := s.decision.Condition.Reason
	if reason == s.state.reportedReason {
		return
	}
	s.state.reportedReason = reason
	if reason != "" && reason != model.ReasonServing && reason != model.ReasonAllocated {
		s.warn(ctx, s.decision.Condition)
	}
}

// warn logs a condition and records it as an Event. A failure to record it does not fail the step.
func (s *step) warn(ctx context.Context, condition model.Condition) {
	s.log.Warn(condition.Message, "service", s.key, "reason", condition.Reason)
	err := s.api.RecordWarning(ctx, s.svc, condition)
	if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot record an Event; the Service's condition has the same message", "error", err)
	}
}

// release frees what the Service no longer uses. It confirms the Service first, because a stale cache must never
// cost a Service its address.
func (s *step) release(ctx context.Context) error {
	releaseLoadBalancer := s.decision.ReleaseLoadBalancer && s.cloud != nil
	if len(s.decision.Releases) == 0 && s.decision.ReleaseNodeService == nil && !releaseLoadBalancer {
		return nil
	}
	if err := s.confirmService(ctx); err != nil {
		return err
	}

	for _, allocation := range s.decision.Releases {
		if err := s.writeAllocation(ctx, &allocation); err != nil {
			return err
		}
		s.log.Info("address released", "service", s.key, "address", allocation.Addr)
	}
	if releaseLoadBalancer {
		s.cloud.Want(s.key, nil)
	}
	return s.writeNodeService(ctx, s.decision.ReleaseNodeService, true)
}
