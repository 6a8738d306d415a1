package plan

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

// restoreGracePeriod is how long an Address or NodeService that was restored from a backup waits for its Service
// to be restored too.
const restoreGracePeriod = 10 * time.Minute

// Decide works out the next step for a Service, which may have been deleted.
func (c *Cluster) Decide(key model.Key, now time.Time) Decision {
	svc := c.services.managed(key)
	if svc == nil {
		return c.releaseAll(key, now)
	}
	return c.decide(svc, now)
}

// Preview returns the Decision that a Service would get if the annotations were set on it. An empty value removes
// an annotation. The Cluster does not change.
func (c *Cluster) Preview(key model.Key, annotations map[string]string) Decision {
	svc := c.services.managed(key)
	if svc == nil {
		return Decision{}
	}

	edited := *svc.Service
	edited.Annotations = map[string]string{}
	maps.Copy(edited.Annotations, svc.Annotations)
	maps.Copy(edited.Annotations, annotations)
	maps.DeleteFunc(edited.Annotations, func(_, value string) bool { return value == "" })
	return c.decide(&service{Service: &edited, request: ParseRequest(&edited)}, time.Time{})
}

// outcome is what one method can do for a Service right now.
type outcome struct {
	// satisfied is true if ingress meets the Service's request, so that whatever it had before can be released.
	satisfied bool
	// ingress is what the Service's status should list.
	ingress []model.Ingress
	// findings become the Service's condition. They may include nils.
	findings []*finding

	// keptAddrs lists the allocations that the method needs. Any others of the Service may be released.
	keptAddrs []netip.Addr
	// keepsNodeService is true if the method needs the Service's NodeService.
	keepsNodeService bool
}

// decider builds one Service's Decision. It leaves the addresses to poolMethod, nodeMethod and cloudMethod, and
// handles what they have in common: moving between methods, the condition, and releasing what is left over.
type decider struct {
	*serviceContext
	decision *Decision
}

func (c *Cluster) decide(svc *service, now time.Time) Decision {
	d := decider{serviceContext: c.newServiceContext(svc, now), decision: &Decision{}}
	d.dependOn(topicAll, topicNamespace(svc.Namespace))
	if svc.Local {
		d.dependOn(topicEndpoints(svc.Key))
	}

	current := d.currentMethod()
	desired := d.desiredMethod()
	d.decision.Method = desired

	var result outcome
	if d.req.isValid() {
		result = d.runMethod(desired)
	} else {
		d.decision.Refused = true
		result.findings = d.req.errorFindings()
	}

	// The old address goes on serving until the new one is ready.
	if !result.satisfied && (current != desired || !d.req.isValid()) {
		existing := d.keepExisting(current)
		result.ingress = existing.ingress
		result.keptAddrs = append(result.keptAddrs, existing.keptAddrs...)
		result.keepsNodeService = result.keepsNodeService || existing.keepsNodeService
	}

	d.setStatus(result)
	d.releaseUnused(result)
	d.refreshAllocations()
	d.refreshNodeService()
	if !d.isSteadyState(result) {
		d.dependOn(topicAnyNode)
	}
	d.decision.Topics = d.topics
	d.decision.RequeueAfter = d.requeueAfter
	return *d.decision
}

// runMethod lets a method add its writes to the Decision.
func (d decider) runMethod(method model.Method) outcome {
	switch method {
	case model.MethodNode:
		return newNodeMethod(d.serviceContext, d.decision).run()
	case model.MethodCloud:
		return newCloudMethod(d.serviceContext, d.decision).run()
	default:
		return newPoolMethod(d.serviceContext, d.decision).run()
	}
}

// keepExisting keeps the Service's present addresses up to date while its request is not met.
func (d decider) keepExisting(current model.Method) outcome {
	switch current {
	case "":
		return outcome{ingress: d.svc.Ingress}
	case model.MethodPool:
		return newPoolMethod(d.serviceContext, d.decision).keepExisting()
	}

	// The requested addresses, Target and Refused are about where the Service is going, not where it is.
	d.req.Addresses = nil
	target := d.decision.Target
	refused := d.decision.Refused
	existing := d.runMethod(current)
	d.decision.Target = target
	d.decision.Refused = refused
	return existing
}

// setStatus sets the Decision's ingress and condition.
func (d decider) setStatus(result outcome) {
	merged := mergeFindings(slices.Concat(result.findings, d.req.warningFindings()))
	if merged == nil {
		merged = note(model.ReasonServing, "Served on %s.", listValues(result.ingress))
	}
	if d.decision.Refused && len(result.ingress) > 0 {
		merged = merged.withRemark("Until then the Service keeps " + listValues(result.ingress) + ".")
	}

	d.decision.Ingress = result.ingress
	d.decision.Condition = merged.Condition
	d.decision.Detail = merged.detail
	d.decision.Transient = merged.transient
	if merged.Ready {
		d.decision.SteeringLimit = d.steeringLimit(result.ingress)
	}
}

// releaseUnused releases what the Service no longer needs. A published address is released only once its
// replacement is ready, or when the Service has dropped its IP family.
func (d decider) releaseUnused(result outcome) {
	var unpublished []model.Allocation
	for _, alloc := range d.cluster.Allocations(d.svc.Key) {
		if slices.Contains(result.keptAddrs, alloc.Addr) || ingressHas(result.ingress, alloc.Addr) {
			continue
		}
		familyDropped := !slices.Contains(d.svc.Families, model.FamilyOf(alloc.Addr))
		switch {
		case !d.isPublished(alloc):
			unpublished = append(unpublished, withoutService(alloc, d.svc.Key))
		case result.satisfied || familyDropped:
			d.decision.Releases = append(d.decision.Releases, withoutService(alloc, d.svc.Key))
		}
	}
	// Unpublished addresses are released before any other write. If another controller has just published one,
	// that write fails and the step ends there.
	d.decision.Allocations = append(unpublished, d.decision.Allocations...)

	if result.satisfied && !result.keepsNodeService {
		d.decision.ReleaseNodeService = d.nodeService()
	}
	d.decision.ReleaseLoadBalancer = d.shouldReleaseLoadBalancer(result)
}

func (d decider) shouldReleaseLoadBalancer(result outcome) bool {
	exists := d.cluster.hasLoadBalancer(d.svc.Key)
	switch {
	case d.decision.LoadBalancer != nil:
		return false
	case d.svc.Deleting:
		return exists || d.decision.Method == model.MethodCloud
	default:
		return exists && result.satisfied
	}
}

// isSteadyState reports whether the Service has its Pool addresses, with nothing to write and nothing wrong. Then
// only the nodes involved with those addresses can change the Decision, which keeps large clusters cheap.
func (d decider) isSteadyState(result outcome) bool {
	isProblem := func(f *finding) bool { return f != nil && f.Reason != model.ReasonAllocated }
	return d.decision.Method == model.MethodPool &&
		result.satisfied &&
		len(d.decision.Allocations) == 0 &&
		slices.Equal(d.decision.Ingress, d.svc.Ingress) &&
		!slices.ContainsFunc(result.findings, isProblem)
}

// releaseAll releases everything of a Service that is gone or that berth no longer manages.
func (c *Cluster) releaseAll(key model.Key, now time.Time) Decision {
	decision := Decision{ReleaseLoadBalancer: c.hasLoadBalancer(key)}
	svc := c.services.byKey[key]
	if svc != nil {
		decision.Ingress = svc.Ingress
	}

	// graceLeft returns how much longer an object must wait for its Service to be restored from a backup.
	graceLeft := func(restored bool, created time.Time) time.Duration {
		if svc != nil || !restored {
			return 0
		}
		return created.Add(restoreGracePeriod).Sub(now)
	}
	for _, alloc := range c.Allocations(key) {
		if left := graceLeft(alloc.Restored, alloc.Created); left > 0 {
			decision.RequeueAfter = left
		} else {
			decision.Releases = append(decision.Releases, withoutService(alloc, key))
		}
	}
	if nodeService := c.nodeServices.byKey[key]; nodeService != nil {
		if left := graceLeft(nodeService.Restored, nodeService.Created); left > 0 {
			decision.RequeueAfter = left
		} else {
			decision.ReleaseNodeService = nodeService
		}
	}
	return decision
}

// withoutService returns a copy of an allocation that does not list a Service.
func withoutService(alloc *model.Allocation, key model.Key) model.Allocation {
	remaining := *alloc
	remaining.Services = collections.Filter(alloc.Services, func(use model.ServiceUse) bool { return use.Key != key })
	return remaining
}
