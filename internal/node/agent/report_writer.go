package agent

import (
	"context"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/wait"
)

// minReportInterval spaces out the writes while changes keep coming.
const minReportInterval = 100 * time.Millisecond

// reportWriter keeps the node's NodeReport equal to the desired report. It writes only when they differ.
type reportWriter struct {
	source *apiSource
	log    *slog.Logger
	// takeover delays the writes, each of which may make the controller decide every Service again.
	takeover *takeoverPause
	// desired is nil until the agent has something to report.
	desired atomic.Pointer[v1alpha1.Report]
	// lastWrite is nil unless the last write succeeded. Only run uses it.
	lastWrite *reportWrite
}

// reportWrite describes a successful write of the NodeReport.
type reportWrite struct {
	sent *v1alpha1.Report
	// replacedVersion is the resourceVersion that the write was based on.
	replacedVersion string
	// result is the object as the API server stored it.
	result *v1alpha1.NodeReport
}

// set replaces the desired report. It does not wait for the write.
func (w *reportWriter) set(report v1alpha1.Report) {
	previous := w.desired.Load()
	if previous == nil || !reflect.DeepEqual(*previous, report) {
		w.desired.Store(&report)
		w.source.reportChanged.Notify()
	}
}

func (w *reportWriter) run(ctx context.Context) {
	warned := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.source.reportChanged:
		}

		w.takeover.wait(ctx)
		attempted, err := w.writeIfChanged(ctx)
		if err != nil {
			w.source.reportChanged.Notify() // This causes the retry.
		}
		// These two errors only mean that the watch is behind, and it will soon have caught up.
		cacheIsStale := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
		if err != nil && !cacheIsStale {
			if !warned && ctx.Err() == nil {
				w.log.Warn("cannot write the NodeReport; trying again", "error", err)
			}
			warned = true
			wait.Sleep(ctx, apiRetryInterval)
		} else if attempted {
			warned = false
			wait.Sleep(ctx, minReportInterval)
		}
	}
}

// writeIfChanged creates or updates the NodeReport if necessary, and reports whether it sent a request.
func (w *reportWriter) writeIfChanged(ctx context.Context) (attempted bool, err error) {
	desired := w.desired.Load()
	source := w.source
	source.mu.Lock()
	current := source.ownReport.items[source.nodeName]
	synced := source.ownReport.synced
	node, nodeExists := source.ownNode.items[source.nodeName]
	source.mu.Unlock()
	if desired == nil || !synced || !nodeExists {
		return false, nil
	}
	if w.lastWrite != nil && current != nil && current.ResourceVersion == w.lastWrite.replacedVersion {
		current = w.lastWrite.result // The watch has not delivered the last write yet.
	}

	// The Node owns the report, so that Kubernetes deletes them together.
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: source.nodeName, UID: types.UID(node.UID)}}
	if current != nil && w.isUpToDate(current, desired, owners) {
		return false, nil
	}

	next := &v1alpha1.NodeReport{ObjectMeta: metav1.ObjectMeta{Name: source.nodeName}, Report: *desired}
	request := source.clients.berth.Post().Resource("nodereports")
	if current != nil {
		next.ObjectMeta = *current.ObjectMeta.DeepCopy()
		request = source.clients.berth.Put().Resource("nodereports").Name(source.nodeName)
	}
	next.OwnerReferences = owners

	w.lastWrite = nil
	result := &v1alpha1.NodeReport{}
	if err := request.Body(next).Timeout(apiRequestTimeout).Do(ctx).Into(result); err != nil {
		return true, err
	}
	w.lastWrite = &reportWrite{sent: desired, replacedVersion: next.ResourceVersion, result: result}
	return true, nil
}

func (w *reportWriter) isUpToDate(
	current *v1alpha1.NodeReport, desired *v1alpha1.Report, owners []metav1.OwnerReference,
) bool {
	// An older CRD drops the fields that it does not know, so the stored report may never equal the desired one.
	// It is enough that it is the result of writing the desired one.
	isOwnWrite := w.lastWrite != nil &&
		w.lastWrite.sent == desired &&
		w.lastWrite.result.ResourceVersion == current.ResourceVersion
	hasReport := isOwnWrite || equality.Semantic.DeepEqual(current.Report, *desired)
	return hasReport && equality.Semantic.DeepEqual(current.OwnerReferences, owners)
}
