package controller

import (
	"time"

	"berth.dev/berth/internal/core/plan"
)

// A Service's condition ends with a remark if its connections would not survive a move of its address. One agent's
// report can change that for every Service, so a change is written only once it has lasted.

// steeringRemark is the state of one Service's remark.
type steeringRemark struct {
	// shown is the remark for the condition.
	shown string
	// wanted is the remark that the decisions have asked for without a break from wantedSince on.
	wanted      string
	wantedSince time.Time
}

// settle updates r.shown for a decision's limit, which may be nil. It returns how long a change must still wait, or
// zero. If atOnce is true, it does not wait.
func (r *steeringRemark) settle(limit *plan.SteeringLimit, atOnce bool, now time.Time) time.Duration {
	if remark := limit.Remark(); remark != r.wanted || r.wantedSince.IsZero() {
		r.wanted = remark
		r.wantedSince = now
	}
	settleTime := plan.SteeringSettleTime
	if limit != nil {
		settleTime = limit.SettleTime
	}

	left := settleTime - now.Sub(r.wantedSince)
	if r.shown != r.wanted && left > 0 && !atOnce {
		return left
	}
	r.shown = r.wanted
	return 0
}

// addSteeringRemark completes the decision's condition.
func (s *step) addSteeringRemark() {
	if !s.decision.Condition.Ready {
		// The remark is not shown now, and is kept for when the Service recovers.
		s.state.steering.wantedSince = time.Time{}
		return
	}

	// A Service whose addresses change is written anyway. What is known to be true goes with that write.
	limit := s.decision.SteeringLimit
	isKnown := limit == nil || !limit.Inferred || s.isRemarkShown(limit.Remark())
	before := s.state.steering.shown
	if wait := s.state.steering.settle(limit, isKnown && s.changesAddresses(), s.now); wait > 0 {
		requeueWithin(&s.decision, wait)
	}
	s.countRemark(before, s.state.steering.shown)
	s.decision.Condition = plan.WithSteeringRemark(s.decision.Condition, s.state.steering.shown)
}

// isRemarkShown reports whether some Service's condition has a remark.
func (r *serviceReconciler) isRemarkShown(remark string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.shownRemarks[remark] > 0
}

// countRemark records that one Service's remark has changed.
func (r *serviceReconciler) countRemark(before, after string) {
	if before == after {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if after != "" {
		r.shownRemarks[after]++
	}
	r.shownRemarks[before]--
	if r.shownRemarks[before] <= 0 {
		delete(r.shownRemarks, before)
	}
}
