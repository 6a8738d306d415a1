package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
)

// PoolFromAPI converts a Pool.
func PoolFromAPI(in *v1alpha1.Pool) *model.Pool {
	return &model.Pool{
		Name:                  in.Name,
		ResourceVersion:       in.ResourceVersion,
		Generation:            in.Generation,
		Created:               in.CreationTimestamp.Time,
		Addresses:             in.Spec.Addresses,
		Placement:             placementFromAPI(in.Spec.Placement),
		Manual:                in.Spec.Manual,
		Priority:              in.Spec.Priority,
		Namespaces:            collections.Map(in.Spec.Namespaces, normalizeName),
		NamespaceSelectors:    collections.Map(in.Spec.NamespaceSelectors, selectorFromAPI),
		ServiceSelectors:      collections.Map(in.Spec.ServiceSelectors, selectorFromAPI),
		ShareAcrossNamespaces: in.Spec.ShareAcrossNamespaces,
		SkipEdgeAddresses:     in.Spec.SkipEdgeAddresses,
		Status:                poolStatusFromAPI(in.Status),
	}
}

func poolStatusFromAPI(in v1alpha1.PoolStatus) model.PoolStatus {
	out := model.PoolStatus{Used: in.Used, Free: in.Free}
	for _, skipped := range in.Skipped {
		if addr, err := ipam.ParseAddr(skipped.Address); err == nil {
			out.Skipped = append(out.Skipped, model.SkippedAddress{Addr: addr, Owner: skipped.Owner})
		}
	}
	if condition := meta.FindStatusCondition(in.Conditions, readyConditionType); condition != nil {
		out.Condition = conditionFromAPI(condition)
		out.Generation = condition.ObservedGeneration
		out.Since = condition.LastTransitionTime.Time
	}
	return out
}

func skippedAddressToAPI(in model.SkippedAddress) v1alpha1.SkippedAddress {
	return v1alpha1.SkippedAddress{Address: in.Addr.String(), Owner: in.Owner}
}

// placementFromAPI converts the settings for how and where addresses are announced. Layer 2 is the default.
func placementFromAPI(in v1alpha1.Placement) model.Placement {
	out := model.Placement{
		L2:                len(in.Announce) == 0 || slices.Contains(in.Announce, v1alpha1.AnnounceL2),
		BGP:               slices.Contains(in.Announce, v1alpha1.AnnounceBGP),
		NodeSelectors:     collections.Map(in.NodeSelectors, selectorFromAPI),
		Interfaces:        collections.Map(in.Interfaces, strings.TrimSpace),
		SteeringOff:       in.Steering == v1alpha1.SteeringOff,
		BGPAdvertisements: collections.Map(in.BGPAdvertisements, advertisementFromAPI),
	}
	if in.FailoverTimeout != nil {
		out.FailoverTimeout = in.FailoverTimeout.Duration
	}
	return out
}

func placementToAPI(in model.Placement) v1alpha1.Placement {
	out := v1alpha1.Placement{
		NodeSelectors:     collections.Map(in.NodeSelectors, selectorToAPI),
		Interfaces:        in.Interfaces,
		BGPAdvertisements: collections.Map(in.BGPAdvertisements, advertisementToAPI),
	}
	if in.L2 {
		out.Announce = append(out.Announce, v1alpha1.AnnounceL2)
	}
	if in.BGP {
		out.Announce = append(out.Announce, v1alpha1.AnnounceBGP)
	}
	if len(out.Announce) == 0 {
		// An empty list would be read back as the default.
		out.Announce = append(out.Announce, v1alpha1.AnnounceNone)
	}
	if in.SteeringOff {
		out.Steering = v1alpha1.SteeringOff
	}
	if in.FailoverTimeout != 0 {
		out.FailoverTimeout = &metav1.Duration{Duration: in.FailoverTimeout}
	}
	return out
}

// NamespaceFromAPI keeps only a Namespace's labels, which a Pool's namespaceSelectors match.
func NamespaceFromAPI(in *corev1.Namespace) *model.NamespaceLabels {
	return &model.NamespaceLabels{Name: in.Name, Labels: in.Labels}
}
