package plan

import (
	"reflect"

	"berth.dev/berth/internal/core/model"
)

// kubernetesService is the Service whose endpoints are the API servers.
var kubernetesService = model.Key{Namespace: "default", Name: "kubernetes"}

// endpointIndex holds the EndpointSlices.
type endpointIndex struct {
	byKey map[model.Key]*model.EndpointSlice
	// byService finds the keys of a Service's EndpointSlices.
	byService Index[model.Key, model.Key]
}

func newEndpointIndex() endpointIndex {
	return endpointIndex{byKey: map[model.Key]*model.EndpointSlice{}, byService: Index[model.Key, model.Key]{}}
}

// SetEndpointSlice stores an EndpointSlice.
func (c *Cluster) SetEndpointSlice(key model.Key, slice *model.EndpointSlice) []Topic {
	old := storeOrDelete(c.endpoints.byKey, key, slice)
	if reflect.DeepEqual(old, slice) {
		return nil
	}
	topics := c.indexEndpointSlice(key, old, false)
	return append(topics, c.indexEndpointSlice(key, slice, true)...)
}

func (c *Cluster) indexEndpointSlice(key model.Key, slice *model.EndpointSlice, present bool) []Topic {
	if slice == nil {
		return nil
	}
	serviceKey := model.Key{Namespace: key.Namespace, Name: slice.Service}
	c.endpoints.byService.Set(serviceKey, key, present)

	topics := []Topic{topicEndpoints(serviceKey)}
	if serviceKey == kubernetesService {
		// The API servers' addresses and ports are off limits to every Service.
		topics = append(topics, topicAll)
		topics = append(topics, c.invalidateNetwork()...)
	}
	return topics
}

// nodesWithEndpoints returns those of nodes that have a ready endpoint of a Service. If there are none, it falls
// back on the nodes whose endpoints are terminating but still serving.
func (x *endpointIndex) nodesWithEndpoints(serviceKey model.Key, family model.Family, nodes []*node) []*node {
	ready, terminating := x.nodeNames(serviceKey, family)
	if found := nodesNamed(nodes, ready); len(found) > 0 {
		return found
	}
	return nodesNamed(nodes, terminating)
}

// nodeNames returns the names of the nodes with a Service's ready endpoints, and with its terminating ones.
func (x *endpointIndex) nodeNames(serviceKey model.Key, family model.Family) (ready, terminating []string) {
	for key := range x.byService[serviceKey] {
		if slice := x.byKey[key]; slice.Family == family {
			ready = append(ready, slice.ReadyNodes...)
			terminating = append(terminating, slice.TerminatingNodes...)
		}
	}
	return ready, terminating
}

func (x *endpointIndex) hasEndpointWithoutNode(serviceKey model.Key, family model.Family) bool {
	for key := range x.byService[serviceKey] {
		if slice := x.byKey[key]; slice.Family == family && slice.ReadyWithoutNode {
			return true
		}
	}
	return false
}
