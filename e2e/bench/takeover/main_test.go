//go:build e2e

// Package takeover measures what a client notices while berth migrate replaces the real MetalLB and kube-vip, and
// rolls back. docs/reference/benchmark.md has the results.
package takeover

import (
	"fmt"
	"log"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/lab/setup"
	"berth.dev/berth/e2e/migrate/scenario"
	"berth.dev/berth/e2e/peer"
)

const (
	speakerImage    = "lab.test/metallb/speaker:1"
	controllerImage = "lab.test/metallb/controller:1"
	kubeVIPImage    = "lab.test/kube-vip:1"
	// fromNodeName gives an environment variable the name of the pod's node.
	fromNodeName = "valueFrom: {fieldRef: {fieldPath: spec.nodeName}}"
)

func TestMain(m *testing.M) {
	if err := setup.InstallRouters(); err != nil {
		log.Fatal(err)
	}
	lab.Main(m, lab.Kubeadm, nil)
}

// isAvailable reports whether a load balancer's binaries are on this machine. If not, it logs what is missing, as the
// other benchmarks do.
func isAvailable(t *testing.T, program peer.Program) bool {
	missing := program.Missing()
	if missing != "" {
		t.Log("missing:", missing)
	}
	return missing == ""
}

// startCluster starts a cluster that can run MetalLB and kube-vip as pods, with a cluster administrator's permissions.
func startCluster(t *testing.T, nodes int) *scenario.Scenario {
	programs := map[string][]string{
		speakerImage:    {peer.MetalLB.Path("speaker")},
		controllerImage: {peer.MetalLB.Path("controller")},
		kubeVIPImage:    {peer.KubeVIP.Path()},
	}
	s := &scenario.Scenario{Cluster: lab.Start(t, lab.Options{Nodes: nodes, RunPods: true, Programs: programs})}
	s.LogOnFailure(t)
	s.Client.Run(t, "kubectl", "create", "clusterrolebinding", "peers", "--clusterrole=cluster-admin",
		"--serviceaccount=kube-system:default", "--serviceaccount="+peer.MetalLBNamespace+":default")
	return s
}

// workload returns the manifest of a DaemonSet or a Deployment. The container's fields are in YAML's flow style.
func workload(kind, namespace, name, container string) string {
	const format = `
{apiVersion: apps/v1, kind: %s, metadata: {namespace: %s, name: %s},
 spec: {selector: {matchLabels: {component: %[3]s}}, template: {metadata: {labels: {component: %[3]s}},
  spec: {hostNetwork: true, serviceAccountName: default, containers: [{name: %[3]s, %[4]s}]}}}}`
	return fmt.Sprintf(format, kind, namespace, name, container)
}

// requestFromKubeVIP returns an edit that requests addresses for a Service, and then makes the other edits.
func requestFromKubeVIP(addresses string, edits ...func(*corev1.Service)) func(*corev1.Service) {
	return func(service *corev1.Service) {
		service.Annotations["kube-vip.io/loadbalancerIPs"] = addresses
		for _, edit := range edits {
			edit(service)
		}
	}
}

// migrateAndRollBack requires that neither interrupts the traffic to the Services and to other targets.
func migrateAndRollBack(
	t *testing.T, s *scenario.Scenario, flags []string, services []*lab.Service, others ...netip.AddrPort,
) {
	for _, direction := range []string{"--apply", "--rollback"} {
		if direction == "--rollback" {
			s.TurnSteeringOff(t)
		}
		client := s.StartClient(t, services, others...)
		s.Migrate(t, 0, append([]string{direction, "--yes"}, flags...)...)
		client.RequireHitless(t, direction)
	}
	s.RequireNoBerth(t)
}
