package agent

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/ipam"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/kube"
)

// allocation is the spec of an Address object, with its text parsed. It is parsed once, when it arrives from the API
// or the state file, and is never changed afterward. Its JSON form is that of the spec alone.
type allocation struct {
	v1alpha1.AddressSpec

	// addr is Address, parsed. An allocation whose addr is not valid is discarded on arrival.
	addr netip.Addr
	// services is Services, parsed.
	services []service
	// byLayer2 and byBGP say how the address is announced. If neither is true, something else routes it.
	byLayer2, byBGP bool
	// advertisements says how BGP announces the address. It is set only if byBGP is true.
	advertisements []model.Advertisement
}

func newAllocation(spec v1alpha1.AddressSpec) *allocation {
	a := &allocation{
		AddressSpec: spec,
		byLayer2:    len(spec.Announce) == 0 || slices.Contains(spec.Announce, v1alpha1.AnnounceL2),
		byBGP:       slices.Contains(spec.Announce, v1alpha1.AnnounceBGP),
	}
	addr, err := netip.ParseAddr(spec.Address)
	if err == nil && !addr.Is4In6() && addr.Zone() == "" {
		a.addr = addr
	}
	for i := range a.Services {
		a.services = append(a.services, newService(&a.Services[i]))
	}
	if a.byBGP {
		a.advertisements = kube.AdvertisementsFromAPI(spec.Placement)
	}
	return a
}

// allocationFromAPI converts an Address, without the fields that only the controller uses. It reports false for an
// object that is not named for its address, because only that name guarantees that no other object has the address.
func allocationFromAPI(object *v1alpha1.Address) (*allocation, bool) {
	spec := object.Spec
	spec.ShareKey = ""
	if spec.Pool != model.CloudPoolName { // The agent must know this one, since a cloud's network has port security.
		spec.Pool = ""
	}
	for i := range spec.Services {
		spec.Services[i].UID = ""
	}
	a := newAllocation(spec)
	return a, a.addr.IsValid() && a.objectName() == object.Name
}

// UnmarshalJSON reads an allocation from the state file.
func (a *allocation) UnmarshalJSON(data []byte) error {
	var spec v1alpha1.AddressSpec
	if err := json.Unmarshal(data, &spec); err != nil {
		return err
	}
	*a = *newAllocation(spec)
	return nil
}

// objectName returns the name of the allocation's Address object.
func (a *allocation) objectName() string { return ipam.ObjectName(a.addr) }

// hasLocalService reports whether a Service on the address has externalTrafficPolicy: Local.
func (a *allocation) hasLocalService() bool {
	return slices.ContainsFunc(a.services, func(s service) bool { return s.Local })
}

// hasSourceRanges reports whether a Service on the address restricts its clients.
func (a *allocation) hasSourceRanges() bool {
	return slices.ContainsFunc(a.services, service.hasSourceRanges)
}

// forEachLocalService calls visit for each Service on the address that has externalTrafficPolicy: Local.
func (a *allocation) forEachLocalService(visit func(endpointsKey, service)) {
	for _, s := range a.services {
		if s.Local {
			visit(s.endpointsKey(a.addr), s)
		}
	}
}

// service is one Service's use of an address, with its text parsed.
type service struct {
	*v1alpha1.ServiceUse
	// sourcePrefixes holds those of SourceRanges that are valid.
	sourcePrefixes []netip.Prefix
}

func newService(use *v1alpha1.ServiceUse) service {
	s := service{ServiceUse: use}
	for _, sourceRange := range use.SourceRanges {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(sourceRange)); err == nil {
			s.sourcePrefixes = append(s.sourcePrefixes, prefix)
		}
	}
	return s
}

// hasSourceRanges reports whether the Service restricts its clients. It does even if none of its ranges is valid.
func (s service) hasSourceRanges() bool { return len(s.SourceRanges) > 0 }

// affinityTimeout returns how long a client keeps its pod. It is zero without sessionAffinity.
func (s service) affinityTimeout() time.Duration {
	if s.SessionAffinity != v1alpha1.SessionAffinityClientIP {
		return 0
	}
	seconds := cmp.Or(s.SessionAffinityTimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	return time.Duration(seconds) * time.Second
}

// endpointsKey identifies the Service's endpoints in the family of addr.
func (s service) endpointsKey(addr netip.Addr) endpointsKey {
	return newEndpointsKey(s.Namespace, s.Name, addr.Is6())
}
