package agent

import (
	"context"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/kube"
)

// apiSource watches the Kubernetes API, and signals the parts of the agent that each change concerns.
// The agent's loop reads it through snapshot and nextDelta, in source_snapshot.go.
type apiSource struct {
	nodeName     string
	apiServers   *kube.APIServers
	log          *slog.Logger
	clients      apiClients
	connectivity apiConnectivity
	// watch is watchAPI, except in tests.
	watch watchFunc
	// onDemandWatches waits for the watches of all onDemandMirrors.
	onDemandWatches sync.WaitGroup

	// snapshotNeeded tells the loop of a change that needs a full reconcile.
	snapshotNeeded wait.Signal
	// deltaReady tells the loop of a change that a delta can express.
	deltaReady wait.Signal
	// batchChanged tells batchChanges that an Address or a NodeService has changed.
	batchChanged wait.Signal
	// reportChanged tells the reportWriter to compare the NodeReport with what it should be.
	reportChanged wait.Signal

	// mu guards the fields below, and the contents of all mirrors.
	mu             sync.Mutex
	allocations    *mirror[*v1alpha1.Address, *allocation]
	nodeServices   *mirror[*v1alpha1.NodeService, *nodeService]
	endpointSlices *mirror[*discoveryv1.EndpointSlice, endpointSlice]
	// ownNode and ownReport each have at most one item, under nodeName.
	ownNode   *mirror[*corev1.Node, nodeInfo]
	ownReport *mirror[*v1alpha1.NodeReport, *v1alpha1.NodeReport]
	// apiService is the Service default/kubernetes, and clusterUID the UID of the namespace kube-system.
	apiService *corev1.Service
	clusterUID string

	// tracker is nil until the first snapshot.
	tracker *changeTracker
	// lastNode, lastRetire and lastHandover are as the last snapshot had them.
	// The UID of lastNode is empty if the Node has never been seen.
	lastNode     nodeInfo
	lastRetire   bool
	lastHandover string
	// servedEndpoints holds the keys of the endpoints that servedServices last looked for.
	servedEndpoints map[endpointsKey]bool
	subscriptions   []*subscription
}

func newAPISource(nodeName string, apiServers *kube.APIServers, log *slog.Logger) *apiSource {
	s := &apiSource{
		nodeName:       nodeName,
		apiServers:     apiServers,
		log:            log,
		watch:          watchAPI,
		snapshotNeeded: wait.NewSignal(),
		deltaReady:     wait.NewSignal(),
		batchChanged:   wait.NewSignal(),
		reportChanged:  wait.NewSignal(),
	}
	s.connectivity.onChange = func() {} // The prober replaces it.

	keepWhole := func(report *v1alpha1.NodeReport) (*v1alpha1.NodeReport, bool) { return report, true }
	s.allocations = newMirror(&s.mu, allocationFromAPI, s.onAllocationChange)
	s.nodeServices = newMirror(&s.mu, nodeServiceFromAPI, s.onNodeServiceChange)
	s.endpointSlices = newMirror(&s.mu, s.convertEndpointSlice, s.onEndpointsChange)
	s.ownNode = newMirror(&s.mu, nodeInfoFromAPI, s.onNodeChange)
	s.ownReport = newMirror(&s.mu, keepWhole, s.onReportChange)
	return s
}

// run watches the API until ctx is done, through any outage.
func (s *apiSource) run(ctx context.Context) {
	var running sync.WaitGroup
	s.startWatches(ctx, &running)
	running.Go(func() { batchChanges(ctx, s.batchChanged, s.flushBatch) })
	s.identifyCluster(ctx)
	running.Wait()
}

func (s *apiSource) startWatches(ctx context.Context, running *sync.WaitGroup) {
	start := func(spec watchSpec, store cache.ReflectorStore) {
		running.Go(func() { s.watch(ctx, spec, store) })
	}
	thisNode := "metadata.name=" + s.nodeName
	start(s.clients.berthWatch("addresses", &v1alpha1.Address{}, ""), s.allocations.newStore())
	start(s.clients.berthWatch("nodeservices", &v1alpha1.NodeService{}, ""), s.nodeServices.newStore())
	start(s.clients.berthWatch("nodereports", &v1alpha1.NodeReport{}, thisNode), s.ownReport.newStore())
	start(s.clients.nodeWatch(thisNode), s.ownNode.newStore())
	start(s.clients.endpointSliceWatch(), s.endpointSlices.newStore())
}

// identifyCluster reads the objects that never change, and retries until it succeeds or ctx is done.
func (s *apiSource) identifyCluster(ctx context.Context) {
	warned := false
	poll := wait.Poll{Interval: apiRetryInterval}
	_ = poll.Until(ctx, func() error {
		err := s.readClusterIdentity(ctx)
		if err != nil && !warned && ctx.Err() == nil {
			s.log.Warn("cannot reach the API yet; trying again", "error", err)
			warned = true
		}
		return err
	})
}

func (s *apiSource) readClusterIdentity(ctx context.Context) error {
	apiService := &corev1.Service{}
	request := s.clients.core.Get().Namespace(metav1.NamespaceDefault).Resource("services").Name("kubernetes")
	if err := request.Timeout(apiRequestTimeout).Do(ctx).Into(apiService); err != nil {
		return err
	}
	kubeSystem := &corev1.Namespace{}
	request = s.clients.core.Get().Resource("namespaces").Name(metav1.NamespaceSystem)
	if err := request.Timeout(apiRequestTimeout).Do(ctx).Into(kubeSystem); err != nil {
		return err
	}

	s.mu.Lock()
	s.apiService = apiService
	s.clusterUID = string(kubeSystem.UID)
	s.mu.Unlock()
	s.snapshotNeeded.Notify()
	return nil
}

// convertEndpointSlice keeps a slice only if it has an endpoint.
// It also learns the API servers' addresses, from the slice of the Service default/kubernetes.
func (s *apiSource) convertEndpointSlice(slice *discoveryv1.EndpointSlice) (endpointSlice, bool) {
	if len(kube.APIEndpoints(slice)) > 0 {
		s.apiServers.Update(slice)
		s.snapshotNeeded.Notify()
	}
	return endpointSliceFromAPI(slice)
}

// The mirrors call the following five methods, with mu held.

func (s *apiSource) onAllocationChange(changed *allocation) {
	if s.tracker == nil {
		s.snapshotNeeded.Notify()
		return
	}
	s.notifySubscriptions()
	s.tracker.batched[changed.objectName()] = true
	s.batchChanged.Notify()
}

func (s *apiSource) onNodeServiceChange(*nodeService) {
	if s.tracker == nil {
		s.snapshotNeeded.Notify()
		return
	}
	s.notifySubscriptions()
	s.tracker.nodeServicesBatched = true
	s.batchChanged.Notify()
}

func (s *apiSource) onEndpointsChange(changed endpointSlice) {
	if justSynced := changed.key == ""; justSynced {
		s.snapshotNeeded.Notify()
	}
	if s.servedEndpoints[changed.key] {
		s.notifySubscriptions()
	}
	s.queueEndpointsLocked(changed.key)
}

func (s *apiSource) onNodeChange(nodeInfo) {
	s.snapshotNeeded.Notify()
	s.reportChanged.Notify()
}

// onReportChange wakes the loop only for the annotations that instruct the agent, since most changes to the
// NodeReport are the agent's own.
func (s *apiSource) onReportChange(report *v1alpha1.NodeReport) {
	s.reportChanged.Notify()
	justSynced := report == nil
	if justSynced || s.lastRetire || asksToRetire(report) || s.lastHandover != handoverMode(report) {
		s.snapshotNeeded.Notify()
	}
}

// isNodeMissing reports whether the API has answered, and has no Node of the agent's name.
func (s *apiSource) isNodeMissing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ownNode.synced && len(s.ownNode.items) == 0
}

// storedReport returns the node's report as the API has it. known is false until the API has answered.
func (s *apiSource) storedReport() (report v1alpha1.Report, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if object := s.ownReport.items[s.nodeName]; object != nil {
		report = object.Report
	}
	return report, s.ownReport.synced
}

func asksToRetire(report *v1alpha1.NodeReport) bool {
	return report != nil && metav1.HasAnnotation(report.ObjectMeta, model.AnnotationRetire)
}

func handoverMode(report *v1alpha1.NodeReport) string {
	if report == nil {
		return ""
	}
	return report.Annotations[model.AnnotationHandover]
}
