package kube

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// AllocationFromAPI converts an Address. It returns nil if the object is not named for its IP address:
// only the name keeps an address from being allocated twice, so such an object reserves nothing.
func AllocationFromAPI(in *v1alpha1.Address) *model.Allocation {
	addr, err := ipam.ParseAddr(in.Spec.Address)
	if err != nil || ipam.ObjectName(addr) != in.Name {
		return nil
	}
	return &model.Allocation{
		Addr:                 addr,
		ResourceVersion:      in.ResourceVersion,
		Created:              in.CreationTimestamp.Time,
		Restored:             isRestored(&in.ObjectMeta),
		Fence:                in.Annotations[model.AnnotationFence],
		Pool:                 in.Spec.Pool,
		Placement:            placementFromAPI(in.Spec.Placement),
		Published:            in.Spec.Published,
		APIServer:            in.Spec.APIServer,
		NeverOnExcludedNodes: in.Spec.NeverOnExcludedNodes,
		ShareKey:             in.Spec.ShareKey,
		Services:             collections.Map(in.Spec.Services, serviceUseFromAPI),
	}
}

// AllocationToAPI converts an allocation to the Address that stores it.
func AllocationToAPI(in *model.Allocation) *v1alpha1.Address {
	out := &v1alpha1.Address{
		ObjectMeta: metav1.ObjectMeta{Name: ipam.ObjectName(in.Addr), ResourceVersion: in.ResourceVersion},
		Spec: v1alpha1.AddressSpec{
			Address:              in.Addr.String(),
			Pool:                 in.Pool,
			Placement:            placementToAPI(in.Placement),
			Published:            in.Published,
			APIServer:            in.APIServer,
			NeverOnExcludedNodes: in.NeverOnExcludedNodes,
			ShareKey:             in.ShareKey,
			Services:             collections.Map(in.Services, serviceUseToAPI),
		},
	}
	if in.Fence != "" {
		out.Annotations = map[string]string{model.AnnotationFence: in.Fence}
	}
	return out
}

// isRestored reports whether an object seems to come from a backup, because berth has not written it since it
// was created. A restore either drops the managed fields or keeps their old times.
func isRestored(object *metav1.ObjectMeta) bool {
	// The two times may come from different API servers, whose clocks differ a little.
	created := object.CreationTimestamp.Add(-time.Minute)
	return !slices.ContainsFunc(object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == model.FieldManager && entry.Time != nil && entry.Time.After(created)
	})
}

// NodeServiceName returns the name of a Service's NodeService.
func NodeServiceName(key model.Key) string { return key.Namespace + "." + key.Name }

// NodeServiceFromAPI converts a NodeService, or returns nil if it is not named for its Service.
func NodeServiceFromAPI(in *v1alpha1.NodeService) *model.NodeService {
	use := serviceUseFromAPI(in.Spec.Service)
	if NodeServiceName(use.Key) != in.Name {
		return nil
	}
	return &model.NodeService{
		ServiceUse:      use,
		ResourceVersion: in.ResourceVersion,
		Created:         in.CreationTimestamp.Time,
		Restored:        isRestored(&in.ObjectMeta),
		Forward:         in.Spec.Forward,
		PodPorts:        collections.Map(in.Spec.PodPorts, portFromAPI),
		Addresses:       collections.Map(in.Spec.Addresses, nodeAddressFromAPI),
	}
}

// NodeServiceToAPI is the reverse of NodeServiceFromAPI.
func NodeServiceToAPI(in *model.NodeService) *v1alpha1.NodeService {
	return &v1alpha1.NodeService{
		ObjectMeta: metav1.ObjectMeta{Name: NodeServiceName(in.Key), ResourceVersion: in.ResourceVersion},
		Spec: v1alpha1.NodeServiceSpec{
			Service:   serviceUseToAPI(in.ServiceUse),
			Forward:   in.Forward,
			PodPorts:  collections.Map(in.PodPorts, portToAPI),
			Addresses: collections.Map(in.Addresses, nodeAddressToAPI),
		},
	}
}

func nodeAddressFromAPI(in v1alpha1.NodeAddress) model.NodeAddress {
	return model.NodeAddress{
		Node:    in.Node,
		Addr:    parseSpecificAddr(in.Address),
		Private: parseSpecificAddr(in.Private),
	}
}

func nodeAddressToAPI(in model.NodeAddress) v1alpha1.NodeAddress {
	return v1alpha1.NodeAddress{
		Node:    in.Node,
		Address: formatOptionalAddr(in.Addr),
		Private: formatOptionalAddr(in.Private),
	}
}

func serviceUseFromAPI(in v1alpha1.ServiceUse) model.ServiceUse {
	return model.ServiceUse{
		Key:                 model.Key{Namespace: in.Namespace, Name: in.Name},
		UID:                 in.UID,
		Local:               in.Local,
		HealthCheckNodePort: in.HealthCheckNodePort,
		SessionAffinity:     model.SessionAffinity(in.SessionAffinity),
		AffinitySeconds:     in.SessionAffinityTimeoutSeconds,
		SourceRanges:        in.SourceRanges,
		Ports:               collections.Map(in.Ports, portFromAPI),
	}
}

func serviceUseToAPI(in model.ServiceUse) v1alpha1.ServiceUse {
	return v1alpha1.ServiceUse{
		Namespace:           in.Namespace,
		Name:                in.Name,
		UID:                 in.UID,
		Local:               in.Local,
		HealthCheckNodePort: in.HealthCheckNodePort,
		SessionAffinity:     string(in.SessionAffinity),

		SessionAffinityTimeoutSeconds: in.AffinitySeconds,
		SourceRanges:                  in.SourceRanges,
		Ports:                         collections.Map(in.Ports, portToAPI),
	}
}

func portFromAPI(in v1alpha1.ServicePort) model.ServicePort {
	port := model.Port{Protocol: in.Protocol, Number: in.Port}
	return model.ServicePort{Port: port, Name: in.Name, NodePort: in.NodePort}
}

func portToAPI(in model.ServicePort) v1alpha1.ServicePort {
	return v1alpha1.ServicePort{Name: in.Name, Protocol: in.Protocol, Port: in.Number, NodePort: in.NodePort}
}
