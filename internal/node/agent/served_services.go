package agent

import (
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/wait"
)

// servedServices lists the Services that berth serves, with their endpoints.
// Unlike a clusterState, it includes the changes of a batch that has not ended.
type servedServices struct {
	nodeName     string
	node         nodeInfo
	allocations  []*allocation
	nodeServices []*nodeService
	endpoints    map[endpointsKey][]endpointSlice
}

// servedServices reports false before the first snapshot. After a call, any change to its result is told to every
// subscription.
func (s *apiSource) servedServices() (servedServices, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracker == nil {
		return servedServices{}, false
	}
	served := servedServices{
		nodeName:     s.nodeName,
		node:         s.lastNode,
		allocations:  slices.Collect(maps.Values(s.allocations.items)),
		nodeServices: s.nodeServices.sorted(),
	}

	s.servedEndpoints = map[endpointsKey]bool{}
	for _, n := range served.nodeServices {
		s.servedEndpoints[newEndpointsKey(n.service.Namespace, n.service.Name, false)] = true
		s.servedEndpoints[newEndpointsKey(n.service.Namespace, n.service.Name, true)] = true
	}
	for _, a := range served.allocations {
		for _, svc := range a.services {
			s.servedEndpoints[svc.endpointsKey(a.addr)] = true
		}
	}

	served.endpoints = make(map[endpointsKey][]endpointSlice, len(s.servedEndpoints))
	for _, slice := range s.endpointSlices.items {
		if s.servedEndpoints[slice.key] {
			served.endpoints[slice.key] = append(served.endpoints[slice.key], slice)
		}
	}
	return served, true
}

// countServed returns the number of Addresses and NodeServices.
func (s *apiSource) countServed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.allocations.items) + len(s.nodeServices.items)
}

// portEndpoints lists the endpoints of a Service's port in the family of addr, in any state, sorted by target.
func (s servedServices) portEndpoints(svc service, port v1alpha1.ServicePort, addr netip.Addr) []portEndpoint {
	return endpointsOfPort(s.endpoints[svc.endpointsKey(addr)], port)
}

// subscription tells one goroutine when the result of servedServices has changed.
type subscription struct {
	// stale is set by each change. The goroutine clears it before it calls servedServices.
	stale atomic.Bool
	// wake is notified after stale is set. Others may notify it too, to wake the goroutine for reasons of their own.
	wake wait.Signal
}

// subscribe returns a new subscription, which lasts as long as the source.
func (s *apiSource) subscribe() *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	added := &subscription{wake: wait.NewSignal()}
	s.subscriptions = append(s.subscriptions, added)
	return added
}

// notifySubscriptions says that the result of servedServices has changed. The caller must hold mu.
func (s *apiSource) notifySubscriptions() {
	for _, subscribed := range s.subscriptions {
		subscribed.invalidate()
	}
}

// invalidate makes the goroutine read servedServices again.
func (s *subscription) invalidate() {
	s.stale.Store(true)
	s.wake.Notify()
}
