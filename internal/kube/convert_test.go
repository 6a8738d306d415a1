package kube

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/core/model"
)

// The controller would rewrite an allocation forever if it came back from the API changed.
func TestAllocationSurvivesARoundTrip(t *testing.T) {
	want := &model.Allocation{
		Addr:            netip.MustParseAddr("2001:db8::"),
		ResourceVersion: "7",
		Restored:        true,
		Fence:           "6",
		Pool:            "lan",
		Published:       true,
		ShareKey:        "k",
		Placement: model.Placement{
			Interfaces: []string{"eth0"}, FailoverTimeout: time.Second,
			NodeSelectors: model.Selectors{{Expressions: []model.Expression{{Key: "edge", Operator: "Exists"}}}},
		},
		Services: []model.ServiceUse{{
			Key:   model.Key{Namespace: "a", Name: "b"},
			Local: true,
			Ports: []model.ServicePort{{Port: model.Port{Protocol: "UDP", Number: 53}, NodePort: 30053}},
		}},
	}
	object := AllocationToAPI(want)
	if got := AllocationFromAPI(object); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	object.Name = "other"
	if AllocationFromAPI(object) != nil {
		t.Error("a misnamed Address counts as a lock")
	}
}

func TestIsRestoredDependsOnWhenBerthLastWrote(t *testing.T) {
	created := time.Unix(1e9, 0)
	for _, test := range []struct {
		manager string
		after   time.Duration
		want    bool
	}{
		{"berth", -time.Second, false},
		{"berth", time.Hour, false},
		{"berth", -time.Hour, true},
		{"kubectl-create", 0, true},
	} {
		entry := metav1.ManagedFieldsEntry{Manager: test.manager, Time: new(metav1.NewTime(created.Add(test.after)))}
		object := &metav1.ObjectMeta{
			CreationTimestamp: metav1.NewTime(created),
			ManagedFields:     []metav1.ManagedFieldsEntry{entry},
		}
		if got := isRestored(object); got != test.want {
			t.Errorf("%+v gives %t", test, got)
		}
	}
}

func TestEndpointsWithUnsetConditions(t *testing.T) {
	no := new(false)
	yes := new(true)
	got := EndpointSliceFromAPI(&discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		Endpoints: []discoveryv1.Endpoint{
			{},
			{NodeName: new("unset")},
			{NodeName: new("starting"), Conditions: discoveryv1.EndpointConditions{Ready: no}},
			{NodeName: new("terminating"), Conditions: discoveryv1.EndpointConditions{Ready: no, Terminating: yes}},
			{
				NodeName:   new("terminated"),
				Conditions: discoveryv1.EndpointConditions{Ready: no, Serving: no, Terminating: yes},
			},
		},
	})
	want := &model.EndpointSlice{
		Service:          "web",
		ReadyNodes:       []string{"unset"},
		TerminatingNodes: []string{"terminating"},
		ReadyWithoutNode: true,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestMissingKubeconfigErrorNamesTheFix(t *testing.T) {
	missing := t.TempDir() + "/none"
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("KUBECONFIG", missing)
	for _, flag := range []string{missing, ""} {
		_, err := findConfig(flag, nil)
		if err == nil || !strings.Contains(err.Error(), missing) || !strings.Contains(err.Error(), "--kubeconfig") {
			t.Errorf("with --kubeconfig=%q: %v", flag, err)
		}
	}
}
