package doctor

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/detect"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/ops/status/dial"
)

// Service is a LoadBalancer Service, with the other objects that belong to it.
type Service struct {
	*corev1.Service
	// Key is namespace/name.
	Key string
	// Model is the Service as berth's controller sees it.
	Model *model.Service
	// Controllers lists what serves it.
	Controllers []detect.Product
	// Condition is berth's up-to-date Ready condition for it. It is the zero value if berth does not serve it.
	Condition model.Condition
	// ConditionDetail is the condition's message in separate parts.
	ConditionDetail plan.Detail
	// Serving says where berth sends its new connections. It is the zero value if that is not known.
	Serving plan.Serving
	// Pods lists the pods that it selects, except those that have finished.
	Pods []*corev1.Pod
	// EndpointNodes has one entry for each ready endpoint: the name of its node, or "" if that is not known.
	EndpointNodes []string
	// Events are sorted from oldest to newest.
	Events []*corev1.Event
	Dials  []Dial
}

func isLoadBalancer(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer
}

func hasExternalIPs(service *corev1.Service) bool { return len(service.Spec.ExternalIPs) > 0 }

func (s *Service) hasClass() bool { return s.Model.Class != "" }

// isPending reports whether the Service's status has no address.
func (s *Service) isPending() bool { return len(s.Model.Ingress) == 0 }

func (s *Service) hasEndpoints() bool { return len(s.EndpointNodes) > 0 }

// isServedBy reports whether any of the products serves the Service.
func (s *Service) isServedBy(products ...detect.Product) bool {
	return slices.ContainsFunc(s.Controllers, func(product detect.Product) bool {
		return slices.Contains(products, product)
	})
}

// addresses returns the IP addresses in the Service's status, without its host names.
func (s *Service) addresses() []netip.Addr {
	var addresses []netip.Addr
	for _, ingress := range s.Model.Ingress {
		if ingress.Addr.IsValid() {
			addresses = append(addresses, ingress.Addr)
		}
	}
	return addresses
}

func (s *Service) hasDialOutcome(outcome dial.Outcome) bool {
	return slices.ContainsFunc(s.Dials, func(attempt Dial) bool { return attempt.Outcome == outcome })
}

func (s *Service) failedDials() []Dial { return collections.Filter(s.Dials, Dial.failed) }

// lastEvent returns the newest Event that has one of the reasons, or nil.
func (s *Service) lastEvent(reasons ...string) *corev1.Event {
	for _, event := range slices.Backward(s.Events) {
		if slices.Contains(reasons, event.Reason) {
			return event
		}
	}
	return nil
}

func serviceKeys(services []*Service) []string {
	return collections.MapNonNil(services, func(service *Service) string { return service.Key })
}

// servicesWhere returns the keys of the LoadBalancer Services that match, as Finding.Services takes them.
func (a *Analysis) servicesWhere(matches func(*Service) bool) []string {
	return serviceKeys(collections.Filter(a.LoadBalancers, matches))
}

func (a *Analysis) servicesServedBy(product detect.Product) []string {
	return a.servicesWhere(func(service *Service) bool { return service.isServedBy(product) })
}

func (a *Analysis) servicesWithoutClass() []string {
	return a.servicesWhere(func(service *Service) bool { return !service.hasClass() })
}

// servicesWaitingForCloud returns the pending Services that a mistake in the cloud controller's setup would explain.
// Those that berth serves are not among them, because berth does not depend on that setup.
func (a *Analysis) servicesWaitingForCloud() []string {
	return a.servicesWhere(func(service *Service) bool {
		hasOtherController := len(service.Controllers) > 0 && !service.isServedBy(detect.CloudController)
		return service.isPending() && !service.hasClass() && !hasOtherController
	})
}

// wasReachedOverNetwork reports whether a connection to the Service got a reply, even a refusal, from across the
// network. That proves that its address works, whatever the configuration suggests.
func (a *Analysis) wasReachedOverNetwork(service *Service) bool {
	return !a.dialedFromNode && (service.hasDialOutcome(dial.Answered) || service.hasDialOutcome(dial.Refused))
}

// buildServices returns the value of Analysis.LoadBalancers.
func (a *Analysis) buildServices() []*Service {
	pods := indexPodsByLabel(a.Pods)
	endpointNodes := indexEndpointNodes(a.EndpointSlices)
	events := indexEvents(a.Events)
	controllersByClass := map[string][]detect.Product{"": a.Controllers}

	var services []*Service
	for _, object := range pointersTo(a.Services) {
		if !isLoadBalancer(object) || !a.Scope.includesService(object) {
			continue
		}
		key := kube.KeyOf(object)
		service := &Service{
			Service:       object,
			Key:           key.String(),
			Model:         kube.ServiceFromAPI(object),
			Pods:          pods.selectedBy(object),
			EndpointNodes: endpointNodes[key],
			Events:        events[object.UID],
			Dials:         a.Dials[key.String()],
		}

		class := service.Model.Class
		if _, isCached := controllersByClass[class]; !isCached {
			controllersByClass[class] = a.controllersOfClass(class)
		}
		service.Controllers = controllersByClass[class]
		if service.isServedBy(detect.Berth) {
			service.Condition, service.ConditionDetail = a.currentCondition(service)
			if a.Plan != nil {
				service.Serving = a.Plan.Serving(key)
			}
		}
		services = append(services, service)
	}
	slices.SortFunc(services, func(a, b *Service) int { return cmp.Compare(a.Key, b.Key) })
	return services
}

func (a *Analysis) controllersOfClass(class string) []detect.Product {
	if class == model.Class && a.hasController(detect.Berth) {
		return []detect.Product{detect.Berth}
	}
	return a.Detected.ProductsServingClass(class)
}

// indexEvents groups Events by the UID of their Service, from oldest to newest.
func indexEvents(events []corev1.Event) map[types.UID][]*corev1.Event {
	sorted := pointersTo(events)
	slices.SortStableFunc(sorted, func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })

	byUID := map[types.UID][]*corev1.Event{}
	for _, event := range sorted {
		byUID[event.InvolvedObject.UID] = append(byUID[event.InvolvedObject.UID], event)
	}
	return byUID
}

// lastSeen returns when an Event last occurred. Which field holds that depends on the API that wrote the Event.
func lastSeen(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}

// indexEndpointNodes returns the value of Service.EndpointNodes for each Service.
func indexEndpointNodes(endpointSlices []discoveryv1.EndpointSlice) map[model.Key][]string {
	// A dual-stack Service lists each pod once for each family, and the pod must count only once.
	type endpointID struct{ service, target model.Key }
	seen := map[endpointID]bool{}

	nodesByService := map[model.Key][]string{}
	for _, slice := range endpointSlices {
		service := model.Key{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		for _, endpoint := range slice.Endpoints {
			id := endpointID{service: service, target: model.Key{Name: strings.Join(endpoint.Addresses, ",")}}
			if ref := endpoint.TargetRef; ref != nil {
				id.target = model.Key{Namespace: ref.Namespace, Name: ref.Name}
			}
			isReady := ptr.Deref(endpoint.Conditions.Ready, true)
			if !isReady || seen[id] {
				continue
			}
			seen[id] = true
			nodesByService[service] = append(nodesByService[service], ptr.Deref(endpoint.NodeName, ""))
		}
	}
	return nodesByService
}
