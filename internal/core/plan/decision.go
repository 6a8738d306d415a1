package plan

import (
	"net/netip"
	"time"

	"berth.dev/berth/internal/core/model"
)

// Decision is the next step for one Service. The controller carries it out in the order of the fields. Each write
// is conditional on the resourceVersion that was read, and the first failure ends the step.
type Decision struct {
	// Method is how the Service gets its address. It is empty if the Service is gone or berth does not manage it.
	Method model.Method
	// Target lists the addresses that the Service has or is about to get.
	Target []netip.Addr
	// Refused is true if the Service's request cannot be met in the cluster's current state.
	Refused bool

	// The watches can lag. Each of these three fields asks the controller to check an assumption with the API
	// server before it writes anything.

	// ConfirmService asks to check that the live Service is the version that the Cluster has.
	ConfirmService bool
	// ConfirmNoPool asks to check that no Pool exists.
	ConfirmNoPool bool
	// ConfirmNoAllocation asks to check that no published allocation lists the Service.
	ConfirmNoAllocation bool

	// Allocations are the Address objects to write. One without a ResourceVersion is created, one that lists no
	// Service is deleted, and any other is updated.
	Allocations []model.Allocation
	// NodeService is the NodeService to create or update, or nil.
	NodeService *model.NodeService
	// LoadBalancer is set for as long as the Service should have a cloud load balancer.
	LoadBalancer *LoadBalancerRequest

	// Ingress is what the Service's status.loadBalancer.ingress should be.
	Ingress []model.Ingress
	// Condition is berth's condition on the Service. It is zero if there should be none.
	Condition model.Condition
	// Detail is the message of Condition in separate parts.
	Detail Detail
	// SteeringLimit is set if the Service is ready, and its connections would break if its layer 2 address moved. The
	// controller adds it to Condition once it has lasted.
	SteeringLimit *SteeringLimit
	// Transient is true if Condition usually ends within moments, and so is worth reporting only if it lasts.
	Transient bool
	// ConflictEvent, if set, is an Event to emit: another host answered for an unpublished address, so the Service
	// gets a different one.
	ConflictEvent *model.Condition

	// The releases happen last, and only once the live Service is known to have Ingress in its status.

	// Releases are allocations from which the Service has been removed. They are written as Allocations are.
	Releases []model.Allocation
	// ReleaseNodeService is the NodeService to delete, or nil.
	ReleaseNodeService *model.NodeService
	// ReleaseLoadBalancer is true if the Service's cloud resources should be deleted.
	ReleaseLoadBalancer bool

	// Topics are the parts of the cluster that the Decision depends on.
	Topics []Topic
	// RequeueAfter, if not zero, is when to decide again even if nothing changes.
	RequeueAfter time.Duration
}

// LoadBalancerRequest is what the cloud reconciler needs to create or update a Service's load balancer.
type LoadBalancerRequest struct {
	Service *model.Service
	Request Request
	// Serving is true if the address in the Service's status came from the cloud.
	Serving bool
	// PodPorts lists those of the Service's ports that a pod outside the Service has as a host port.
	PodPorts []model.Port
}
