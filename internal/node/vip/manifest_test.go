package vip

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAStaticPodMayUseHostPathsUnderSELinux(t *testing.T) {
	manifest, err := StaticPod(Settings{StateDir: "/run/berth"}, "localhost/berth:1")
	if err != nil {
		t.Fatal(err)
	}
	var pod corev1.Pod
	if err := yaml.UnmarshalStrict(manifest, &pod); err != nil {
		t.Fatal(err)
	}
	options := pod.Spec.Containers[0].SecurityContext.SELinuxOptions
	if options == nil || options.Type != "spc_t" {
		t.Errorf("the SELinux options are %v, want the type spc_t", options)
	}
}
