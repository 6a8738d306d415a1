package controller

import (
	"context"
	"errors"
	"reflect"

	"berth.dev/berth/internal/core/model"
)

// writeStatuses brings the status of every Pool and BGPRouter up to date.
func (r *serviceReconciler) writeStatuses(ctx context.Context) error {
	r.mu.Lock()
	pools, routers := r.cluster.Pools(), r.cluster.Routers()
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var failures []error
	wrote := func(kind, name string, old, next model.Condition, err error) {
		if failures = append(failures, err); err == nil && next.Reason != old.Reason {
			r.log.Info(kind, "name", name, "reason", next.Reason, "message", next.Message)
		}
	}
	for _, use := range pools {
		old := use.Pool.Status
		if old.Since = use.Status.Since; !reflect.DeepEqual(old, use.Status) {
			wrote("pool", use.Pool.Name, old.Condition, use.Status.Condition, r.api.WritePoolStatus(ctx, use.Pool, use.Status))
		}
	}
	for _, use := range routers {
		old := use.Router.Status
		if old.Since = use.Status.Since; !reflect.DeepEqual(old, use.Status) {
			wrote("router", use.Router.Name, old.Condition, use.Status.Condition, r.api.WriteRouterStatus(ctx, use.Router, use.Status))
		}
	}
	return errors.Join(failures...)
}
