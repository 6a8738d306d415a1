package plan

import (
	"testing"

	"berth.dev/berth/internal/core/model"
)

func TestSharing(t *testing.T) {
	// beside gives the Service old an address first, and then gives web the same annotation and another port.
	beside := func(key string, change func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			f.addPool("lan", "198.18.1.1-198.18.1.9")
			f.web().LoadBalancer = false
			f.service("old").Annotations[key] = "198.18.1.1"
			f.converge()
			f.web().LoadBalancer = true
			f.web().Ports = tcp(81)
			f.annotate(key, "198.18.1.1")
			change(f)
		}
	}
	const metalLB = "metallb.io/allow-shared-ip"
	local := func(f *fixture) {
		f.web().Local = true
		f.service("old").Local = true
	}
	runCases(t, []testCase{
		{
			name:  "kube-vip shares by address",
			setUp: beside(annotationKubeVIPAddresses, func(*fixture) {}),
			want:  "[198.18.1.1] true Serving",
		},
		{
			name:  "MetalLB's key only allows it",
			setUp: beside(metalLB, func(f *fixture) { f.web().Ports = tcp(80) }),
			want:  "[198.18.1.2] true Serving",
		},
		{
			name:  "a key means nothing to another namespace",
			setUp: beside(model.AnnotationShare, func(f *fixture) { f.web().Namespace = "shop" }),
			want:  "[198.18.1.2] true Serving",
		},
		{
			name: "unless the Pool says so",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				f.web().Namespace = "shop"
				f.Pools[0].ShareAcrossNamespaces = true
			}),
			want: "[198.18.1.1] true Serving",
		},
		{
			name:  "Local with other pods",
			setUp: beside(model.AnnotationShare, inOrder(local, func(f *fixture) { f.runLocalPodOn("n1") })),
			want:  "[198.18.1.1] true Serving",
		},
		{
			name:  "Local beside Cluster",
			setUp: beside(model.AnnotationShare, func(f *fixture) { f.runLocalPodOn("n1") }),
			want:  "[198.18.1.1] true Serving",
		},
		{
			name:  "MetalLB's key does not rely on steering",
			setUp: beside(metalLB, func(f *fixture) { f.runLocalPodOn("n1") }),
			want:  "[198.18.1.2] true Serving",
		},
		{
			name: "Local with other pods and no steering",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				turnSteeringOff(f)
				f.Allocations[0].SteeringOff = true
				local(f)
			}),
			want:          "[] false CannotShare",
			wantInMessage: "selects other pods",
		},
		{
			name: "Local beside Cluster with BGP too",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				f.Pools[0].BGP = true
				f.Allocations[0].BGP = true
				f.runLocalPodOn("n1")
			}),
			want:          "[] false CannotShare",
			wantInMessage: "another externalTrafficPolicy",
		},
		{
			name: "Local with the same pods",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				local(f)
				f.web().Selector = f.service("old").Selector
			}),
			want: "[198.18.1.1] false NoEndpoints",
		},
		{
			name: "an edit takes no sharer's port",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				f.converge()
				f.web().Ports = tcp(80, 81)
			}),
			want:          "[] false CannotShare",
			wantInMessage: "default/old has port 80/TCP",
		},
		{
			name: "sharers swap ports",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				f.converge()
				f.web().Ports = tcp(80)
				f.service("old").Ports = tcp(81)
			}),
			want: "[198.18.1.1] true Serving",
		},
		{
			name: "a key added later joins",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				f.annotate(model.AnnotationShare, "")
				f.converge()
				f.annotate(model.AnnotationShare, "198.18.1.1")
			}),
			want: "[198.18.1.1] true Serving",
		},
		{
			name: "all rename the key",
			setUp: beside(model.AnnotationShare, func(f *fixture) {
				f.converge()
				f.annotate(model.AnnotationShare, "k")
				f.service("old").Annotations[model.AnnotationShare] = "k"
			}),
			want: "[198.18.1.1] true Serving",
		},
	})
}
