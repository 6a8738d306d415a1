package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/base/remedy"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/core/plan"
	"berth.dev/berth/internal/detect"
	"berth.dev/berth/internal/ops/status/dial"
)

// endpointChecks find out whether a Service leads to a ready pod. They apply to every load balancer.
var endpointChecks = []Check{
	{
		ID:    "selector-matches-nothing",
		Stage: StageEndpoints,
		Title: "The Service's selector matches no pod",
		Explanation: "No pod in the Service's namespace has all the labels in its selector. Doctor looks for pods " +
			"with nearly the same labels, and for matching pods in other namespaces.",
		Remedy: "Make the selector match the pods' labels, or start the pods.",
		Hides:  []string{"local-no-endpoint"},
		Needs:  []Source{SourcePods, SourceEndpoints},
		Find:   forEachService(findSelectorWithoutPods),
	},
	{
		ID:          "pods-not-ready",
		Stage:       StageEndpoints,
		Title:       "None of the Service's pods is ready",
		Explanation: "The selector matches pods, but Kubernetes sends traffic only to pods that are ready.",
		Remedy:      "Read the pods' Events and logs.",
		Hides:       []string{"local-no-endpoint", "endpoints-missing", "not-delivered"},
		Needs:       []Source{SourcePods, SourceEndpoints},
		Find:        forEachService(findUnreadyPods),
	},
	{
		ID:    "target-port-wrong",
		Stage: StageEndpoints,
		Title: "The Service's targetPort is not a port of its pods",
		Explanation: "A targetPort that is a name must be the name of a container port. One that is a number need " +
			"not be declared by the pods. If it is not, this is an error when connections to it are refused, is not " +
			"reported when they are accepted, and is otherwise a warning.",
		Remedy: "Set targetPort to the port that the pods listen on.",
		Hides:  []string{"endpoints-missing", "not-delivered"},
		Needs:  []Source{SourcePods},
		Find:   forEachService(findWrongTargetPort),
	},
	{
		ID:    "endpoints-missing",
		Stage: StageEndpoints,
		Title: "The Service has no endpoints",
		Explanation: "Either the Service has no selector and no EndpointSlice has been created for it, or its pods " +
			"are ready and kube-controller-manager has not added them to one.",
		Remedy: "Give the Service a selector or an EndpointSlice, or repair kube-controller-manager.",
		Hides:  []string{"local-no-endpoint"},
		Needs:  []Source{SourcePods, SourceEndpoints},
		Find:   forEachService(findMissingEndpoints),
	},
	{
		ID:    "local-no-endpoint",
		Stage: StageEndpoints,
		Title: "No node that receives the Service's traffic has one of its pods",
		Explanation: "With externalTrafficPolicy: Local, a node forwards traffic only to its own pods. All the ready " +
			"pods are on nodes that are not ready, are excluded from load balancers, or neither hold the address " +
			"nor are reached by berth's steering.",
		Remedy:  "Run a pod on a node that receives the traffic, or set externalTrafficPolicy to Cluster.",
		Reasons: []model.Reason{model.ReasonNoEndpoints},
		Needs:   []Source{SourceNodes, SourceEndpoints},
		Find:    forEachService(findNoLocalEndpoint),
	},
}

func findSelectorWithoutPods(a *Analysis, service *Service) *Finding {
	if len(service.Spec.Selector) == 0 || len(service.Pods) > 0 || service.hasEndpoints() {
		return nil
	}
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	noMatch := fmt.Sprintf("No pod in namespace %s has the labels %s.", service.Namespace, selector)
	pods := activePods(a.Pods)

	if pod, corrected := findNearMatch(service, pods); pod != nil {
		return &Finding{
			Evidence: []string{noMatch, fmt.Sprintf("Pod %s has %s.", pod.Name, corrected)},
			Fix: remedy.New("If that is one of its pods, correct the selector:",
				replaceInService(service, "/spec/selector", corrected)),
		}
	}
	for _, pod := range pods {
		if selector.Matches(labels.Set(pod.Labels)) {
			return &Finding{
				Evidence: []string{noMatch, fmt.Sprintf("Pod %s has them, in namespace %s.", pod.Name, pod.Namespace)},
				Fix: remedy.New(
					"A Service selects only pods in its own namespace. Create it in " + pod.Namespace + "."),
			}
		}
	}
	return &Finding{
		Evidence: []string{noMatch},
		Fix: remedy.New("Start its pods, or choose a selector from the labels of those that are running:",
			kubectl(service.Namespace, "get", "pods", "--show-labels")),
	}
}

// findNearMatch returns the pod that a Service's selector comes closest to matching, and a selector that would match
// it. The pod is nil if none is close.
func findNearMatch(service *Service, pods []*corev1.Pod) (closest *corev1.Pod, corrected labels.Set) {
	closestDistance := 0
	for _, pod := range pods {
		if pod.Namespace != service.Namespace {
			continue
		}
		selector, distance := correctSelector(service.Spec.Selector, pod.Labels)
		if len(selector) > 0 && (closest == nil || distance < closestDistance) {
			closest = pod
			corrected = selector
			closestDistance = distance
		}
	}
	return closest, corrected
}

// maxTypoDistance is the greatest edit distance at which a label's value counts as a typo.
const maxTypoDistance = 2

// correctSelector returns a selector that matches a pod, if only one of its labels has to change: it has a typo in its
// value, has the wrong key, or is superfluous. A smaller distance means a more likely correction.
func correctSelector(selector, podLabels map[string]string) (corrected labels.Set, distance int) {
	var mismatchedKeys []string
	for key, value := range selector {
		if podLabels[key] != value {
			mismatchedKeys = append(mismatchedKeys, key)
		}
	}
	if len(mismatchedKeys) != 1 {
		return nil, 0
	}
	key := mismatchedKeys[0]
	wanted := selector[key]
	corrected = maps.Clone(selector)

	if actual, podHasKey := podLabels[key]; podHasKey {
		_, distance = plan.ClosestMatch(wanted, []string{actual})
		isTypo := distance <= maxTypoDistance && distance < len(wanted)
		if !isTypo && !strings.Contains(actual, wanted) {
			return nil, 0
		}
		corrected[key] = actual
		return corrected, distance
	}

	delete(corrected, key)
	for otherKey, value := range podLabels {
		if value == wanted {
			corrected[otherKey] = value
		}
	}
	return corrected, maxTypoDistance + 1
}

func findUnreadyPods(_ *Analysis, service *Service) *Finding {
	if len(service.Pods) == 0 || service.hasEndpoints() || slices.ContainsFunc(service.Pods, isPodReady) {
		return nil
	}
	pod := service.Pods[0]
	commands := []string{kubectl(service.Namespace, "describe", "pod", pod.Name)}
	if pod.Spec.NodeName != "" {
		commands = append(commands, kubectl(service.Namespace, "logs", pod.Name, "--all-containers"))
	}
	return &Finding{
		Evidence: collections.Map(collections.FirstN(service.Pods, 3), whyNotReady),
		Fix:      remedy.New("Find out why it is not ready:", commands...),
	}
}

// findWrongTargetPort reports the first port of the Service whose targetPort its pods do not declare.
func findWrongTargetPort(_ *Analysis, service *Service) *Finding {
	if len(service.Pods) == 0 {
		return nil
	}
	for i, port := range service.Spec.Ports {
		declared := declaredPorts(service.Pods, port.Protocol)
		isDeclared := slices.ContainsFunc(declared, func(containerPort corev1.ContainerPort) bool {
			return isTargetPort(containerPort, port.TargetPort)
		})
		// A pod may listen on a port number that it does not declare.
		isNumber := port.TargetPort.Type != intstr.String
		mayWorkUndeclared := isNumber && (len(declared) == 0 || service.portHasDialOutcome(port, dial.Answered))
		if isDeclared || mayWorkUndeclared {
			continue
		}

		evidence := fmt.Sprintf("Port %d has targetPort %s, but the pods declare %s.",
			port.Port, port.TargetPort.String(), describePorts(declared))
		finding := &Finding{Evidence: []string{evidence}}
		if service.portHasDialOutcome(port, dial.Refused) {
			finding.Evidence = append(finding.Evidence, "Connections to it are refused.")
		} else if isNumber {
			finding.Severity = Warning
		}
		if len(declared) > 0 {
			suggestion := suggestTargetPort(declared, port, service.Spec.Ports)
			finding.Fix = remedy.New(fmt.Sprintf("If the pods listen on port %d:", suggestion),
				replaceInService(service, fmt.Sprintf("/spec/ports/%d/targetPort", i), suggestion))
		}
		return finding
	}
	return nil
}

func (s *Service) portHasDialOutcome(port corev1.ServicePort, outcome dial.Outcome) bool {
	return port.Protocol == corev1.ProtocolTCP && slices.ContainsFunc(s.Dials, func(attempt Dial) bool {
		return attempt.Port == port.Port && attempt.Outcome == outcome
	})
}

func isTargetPort(port corev1.ContainerPort, target intstr.IntOrString) bool {
	if target.Type == intstr.String {
		return port.Name == target.StrVal
	}
	return port.ContainerPort == target.IntVal
}

// declaredPorts returns the distinct container ports of one protocol. Init containers count, because they may be
// sidecars.
func declaredPorts(pods []*corev1.Pod, protocol corev1.Protocol) []corev1.ContainerPort {
	protocol = cmp.Or(protocol, corev1.ProtocolTCP)
	var ports []corev1.ContainerPort
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			for _, port := range container.Ports {
				if cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol && !slices.Contains(ports, port) {
					ports = append(ports, port)
				}
			}
		}
	}
	return ports
}

func describePorts(ports []corev1.ContainerPort) string {
	if len(ports) == 0 {
		return "no port of that protocol"
	}
	var descriptions []string
	for _, port := range ports {
		description := strconv.Itoa(int(port.ContainerPort))
		if port.Name != "" {
			description += " (" + port.Name + ")"
		}
		descriptions = append(descriptions, description)
	}
	return shortList(descriptions)
}

// suggestTargetPort picks one of the declared ports, of which there must be at least one. It prefers one with the same
// name or number as the Service's port, and then one that none of the Service's ports targets yet.
func suggestTargetPort(declared []corev1.ContainerPort, port corev1.ServicePort, allPorts []corev1.ServicePort) int32 {
	for _, candidate := range declared {
		if candidate.ContainerPort == port.Port || (candidate.Name != "" && candidate.Name == port.Name) {
			return candidate.ContainerPort
		}
	}
	for _, candidate := range declared {
		isTargeted := slices.ContainsFunc(allPorts, func(other corev1.ServicePort) bool {
			return isTargetPort(candidate, other.TargetPort)
		})
		if !isTargeted {
			return candidate.ContainerPort
		}
	}
	return declared[0].ContainerPort
}

func findMissingEndpoints(_ *Analysis, service *Service) *Finding {
	switch {
	case service.hasEndpoints():
		return nil
	case len(service.Spec.Selector) == 0:
		advice := "Give it a selector, or create an EndpointSlice with the label kubernetes.io/service-name=" +
			service.Name + ":"
		return &Finding{
			Evidence: []string{"It has no selector, and no EndpointSlice lists a ready address for it."},
			Fix:      remedy.New(advice, editService(service)),
		}
	case slices.ContainsFunc(service.Pods, isPodReady):
		return &Finding{
			Evidence: []string{"Its pods are ready, but no EndpointSlice lists them."},
			Fix: remedy.New("kube-controller-manager writes EndpointSlices. Check that it still renews its Lease:",
				kubectl(metav1.NamespaceSystem, "get", "lease", "kube-controller-manager", "-o", "yaml")),
		}
	default:
		return nil
	}
}

func findNoLocalEndpoint(a *Analysis, service *Service) *Finding {
	if !service.Model.Local || !service.hasEndpoints() || a.wasReachedOverNetwork(service) {
		return nil
	}
	receivingNodes := nodeNames(a.backendNodes(service))
	// MetalLB moves the address to a node that has a pod, so its present holder says nothing here.
	if holders := a.holders(service); len(holders) > 0 && !service.isServedBy(detect.MetalLB) {
		receivingNodes = holders
	}
	reachesPod := slices.ContainsFunc(service.EndpointNodes, func(node string) bool {
		return slices.Contains(receivingNodes, node)
	})
	if service.isServedBy(detect.Berth) {
		reachesPod = service.Condition.Reason != model.ReasonNoEndpoints
	}
	if reachesPod || len(receivingNodes) == 0 {
		return nil
	}

	podNodes := cmp.Or(shortList(collections.SortedUnique(service.EndpointNodes)), "no node")
	evidence := []string{"It has externalTrafficPolicy: Local, and its ready pods are on " + podNodes +
		", where its traffic does not arrive."}
	if a.sharesAddress(service) {
		// The other Services have a part in where the address is held, and the condition explains that.
		finding := findingFromCondition(service.Condition, service.ConditionDetail)
		finding.Evidence = append(evidence, finding.Evidence...)
		return &finding
	}
	return &Finding{
		Evidence: evidence,
		Fix: remedy.New("Run a pod on a node that receives the traffic. "+
			"Or let any node forward it, which hides the clients' addresses from the pods:",
			mergeServiceSpec(service.Service, map[string]any{"externalTrafficPolicy": "Cluster"})),
	}
}

// sharesAddress reports whether berth has allocated one of a Service's addresses to other Services too.
func (a *Analysis) sharesAddress(service *Service) bool {
	isShared := func(allocation *model.Allocation) bool { return len(allocation.Services) > 1 }
	return a.berthMethod(service) != "" && slices.ContainsFunc(a.Plan.Allocations(service.Model.Key), isShared)
}
