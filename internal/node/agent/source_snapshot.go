package agent

import (
	"hash/crc32"
	"maps"
	"net"
	"slices"
	"strconv"

	"berth.dev/berth/internal/node/failover/election"
)

// snapshot returns the whole state of the cluster, without the changes of a batch that has not ended.
//
// It returns nil until every resource has been listed and the Node has been seen. If the Node is deleted later, the
// agent keeps following the allocations. Otherwise it would hold their addresses forever.
func (s *apiSource) snapshot() *clusterState {
	s.mu.Lock()
	defer s.mu.Unlock()
	node, nodeExists := s.ownNode.items[s.nodeName]
	if !nodeExists {
		node = s.lastNode
		node.Deleted = true
	}
	if node.UID == "" || !s.hasSyncedLocked() {
		return nil
	}

	if s.tracker == nil || !slices.Equal(node.InternalIPs, s.lastNode.InternalIPs) {
		s.notifySubscriptions()
	}
	report := s.ownReport.items[s.nodeName]
	s.lastNode = node
	s.lastRetire = asksToRetire(report)
	s.lastHandover = handoverMode(report)

	if s.tracker == nil {
		s.tracker = newChangeTracker(s.allocations.items, s.nodeServices.sorted())
	}
	s.tracker.takeQueued(s.allocations.items) // The snapshot includes this delta.

	state := &clusterState{
		Group:              crc32.ChecksumIEEE([]byte(s.clusterUID)),
		APIServers:         s.apiServers.List(),
		Node:               node,
		Allocations:        slices.SortedFunc(maps.Values(s.tracker.allocations), compareAllocations),
		NodeServices:       s.tracker.nodeServices,
		EndpointPriorities: map[endpointsKey]election.Priority{},
		Retire:             s.lastRetire,
		Handover:           s.lastHandover,
	}
	if spec := s.apiService.Spec; len(spec.Ports) > 0 {
		state.APIService = net.JoinHostPort(spec.ClusterIP, strconv.Itoa(int(spec.Ports[0].Port)))
	}
	for _, slice := range s.endpointSlices.items {
		if !s.tracker.isLocalService(slice.key) {
			continue
		}
		if priority := slice.priorityOf(s.nodeName); priority > state.EndpointPriorities[slice.key] {
			state.EndpointPriorities[slice.key] = priority
		}
	}
	return state
}

func (s *apiSource) hasSyncedLocked() bool {
	return s.apiService != nil &&
		s.ownNode.synced && s.ownReport.synced &&
		s.allocations.synced && s.nodeServices.synced && s.endpointSlices.synced
}

// nextDelta returns what has changed since the last snapshot or delta. It reports false before the first snapshot.
func (s *apiSource) nextDelta() (delta, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracker == nil {
		return delta{}, false
	}
	change := s.tracker.takeQueued(s.allocations.items)
	if len(change.EndpointPriorities) == 0 {
		return change, true
	}
	for _, slice := range s.endpointSlices.items {
		best, affected := change.EndpointPriorities[slice.key]
		if affected && s.tracker.isLocalService(slice.key) {
			change.EndpointPriorities[slice.key] = max(best, slice.priorityOf(s.nodeName))
		}
	}
	return change, true
}

// flushBatch ends a batch and wakes the loop. It returns the number of Addresses and NodeServices.
func (s *apiSource) flushBatch() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tracker.queueBatch()
	if s.tracker.nodeServicesBatched {
		s.tracker.nodeServices = s.nodeServices.sorted()
		s.tracker.nodeServicesBatched = false
		s.snapshotNeeded.Notify() // A delta cannot express a change to a NodeService.
	} else {
		s.deltaReady.Notify()
	}
	return len(s.allocations.items) + len(s.nodeServices.items)
}

// queueEndpoints puts the allocations that depend on some endpoints into the next delta, without waiting for a batch.
func (s *apiSource) queueEndpoints(key endpointsKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queueEndpointsLocked(key)
}

func (s *apiSource) queueEndpointsLocked(key endpointsKey) {
	if s.tracker != nil && s.tracker.isLocalService(key) {
		s.tracker.queueEndpoints(key)
		s.deltaReady.Notify()
	}
}
