package kube

import (
	"bytes"
	"cmp"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// ServiceFromAPI converts a Service. If its type is not LoadBalancer, the result has only its identity,
// berth's condition, and the addresses and ports that could conflict with those of a LoadBalancer.
func ServiceFromAPI(in *corev1.Service) *model.Service {
	out := &model.Service{
		Key:             KeyOf(in),
		UID:             string(in.UID),
		ResourceVersion: in.ResourceVersion,
		Generation:      in.Generation,
		Created:         in.CreationTimestamp.Time,
		Finalizers:      in.Finalizers,
		Deleting:        in.DeletionTimestamp != nil,
		ExternalIPs:     parseValid(in.Spec.ExternalIPs, ipam.ParseAddr),
		ClusterIPs:      parseValid(in.Spec.ClusterIPs, ipam.ParseAddr),
		Ports:           collections.Map(in.Spec.Ports, servicePortFromAPI),
	}
	if condition := meta.FindStatusCondition(in.Status.Conditions, model.ConditionReady); condition != nil {
		out.Condition = conditionFromAPI(condition)
		out.ConditionSince = condition.LastTransitionTime.Time
	}
	if in.Spec.Type == corev1.ServiceTypeLoadBalancer {
		addLoadBalancerFields(out, in)
	}
	return out
}

// addLoadBalancerFields converts the fields that matter only for a Service of type LoadBalancer.
func addLoadBalancerFields(out *model.Service, in *corev1.Service) {
	out.LoadBalancer = true
	out.Class = ptr.Deref(in.Spec.LoadBalancerClass, "")
	out.Labels = in.Labels
	out.Selector = in.Spec.Selector

	out.Annotations = map[string]string{}
	for key, value := range in.Annotations {
		// kubectl's copy of the whole object would only waste memory.
		if key != corev1.LastAppliedConfigAnnotation {
			out.Annotations[key] = value
		}
	}
	// Only annotations refer to ports by name.
	if len(out.Annotations) > 0 {
		out.PortNames = map[string]int32{}
		for _, port := range in.Spec.Ports {
			out.PortNames[port.Name] = port.Port
		}
	}

	out.Families = collections.Map(in.Spec.IPFamilies, familyFromAPI)
	if len(out.Families) == 0 {
		out.Families = []model.Family{model.IPv4}
	}
	out.PreferDualStack = ptr.Deref(in.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
	out.Local = in.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	out.HealthCheckNodePort = in.Spec.HealthCheckNodePort
	out.ClientAffinity = in.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
	if config := in.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		out.AffinitySeconds = ptr.Deref(config.ClientIP.TimeoutSeconds, 0)
	}
	out.LoadBalancerIP = in.Spec.LoadBalancerIP
	out.SourceRanges = in.Spec.LoadBalancerSourceRanges

	out.Ingress = collections.Map(in.Status.LoadBalancer.Ingress, ingressFromAPI)
	out.IngressManager, out.IngressUpdated = ingressManager(in.ManagedFields)
}

func servicePortFromAPI(in corev1.ServicePort) model.ServicePort {
	return model.ServicePort{Port: newPort(in.Protocol, in.Port), Name: in.Name, NodePort: in.NodePort}
}

// newPort applies Kubernetes' default protocol, TCP.
func newPort(protocol corev1.Protocol, number int32) model.Port {
	return model.Port{Protocol: string(cmp.Or(protocol, corev1.ProtocolTCP)), Number: number}
}

func ingressFromAPI(in corev1.LoadBalancerIngress) model.Ingress {
	addr, _ := ipam.ParseAddr(in.IP) // An entry may have only a hostname.
	return model.Ingress{
		Addr:     addr,
		Hostname: in.Hostname,
		Proxy:    ptr.Deref(in.IPMode, "") == corev1.LoadBalancerIPModeProxy,
	}
}

func ingressToAPI(in model.Ingress) corev1.LoadBalancerIngress {
	out := corev1.LoadBalancerIngress{IP: formatOptionalAddr(in.Addr), Hostname: in.Hostname}
	if in.Proxy {
		out.IPMode = new(corev1.LoadBalancerIPModeProxy)
	}
	return out
}

// ingressManager returns the field manager of status.loadBalancer.ingress, and when it last wrote.
// The list is atomic, so whoever changed it last is its only owner.
// https://kubernetes.io/docs/reference/using-api/server-side-apply/#field-management
func ingressManager(entries []metav1.ManagedFieldsEntry) (manager string, updated time.Time) {
	for _, entry := range entries {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress":`)) {
			return entry.Manager, ptr.Deref(entry.Time, metav1.Time{}).Time
		}
	}
	return "", time.Time{}
}

// EndpointSliceFromAPI converts an EndpointSlice, or returns nil if it belongs to no Service.
func EndpointSliceFromAPI(in *discoveryv1.EndpointSlice) *model.EndpointSlice {
	service := in.Labels[discoveryv1.LabelServiceName]
	if service == "" {
		return nil
	}

	var readyNodes, terminatingNodes []string
	readyWithoutNode := false
	for _, endpoint := range in.Endpoints {
		// The API defines an unset ready or serving condition as true, and an unset terminating as false.
		conditions := endpoint.Conditions
		switch {
		case endpoint.NodeName == nil:
			readyWithoutNode = readyWithoutNode || ptr.Deref(conditions.Ready, true)
		case ptr.Deref(conditions.Ready, true):
			readyNodes = append(readyNodes, *endpoint.NodeName)
		case ptr.Deref(conditions.Serving, true) && ptr.Deref(conditions.Terminating, false):
			terminatingNodes = append(terminatingNodes, *endpoint.NodeName)
		}
	}
	slices.Sort(readyNodes)
	slices.Sort(terminatingNodes)

	return &model.EndpointSlice{
		Slice:            KeyOf(in),
		Service:          service,
		Family:           model.Family(in.AddressType),
		APIServers:       parseValid(APIEndpoints(in), netip.ParseAddrPort),
		ReadyNodes:       slices.Compact(readyNodes),
		TerminatingNodes: slices.Compact(terminatingNodes),
		ReadyWithoutNode: readyWithoutNode,
	}
}
