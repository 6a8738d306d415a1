//go:build e2e

package migrate

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/migrate/scenario"
)

// metalLBObjects has MetalLB's configuration, with one peer in a VRF that berth does not support, the Flux
// Kustomization that manages MetalLB's controller, and kube-vip's Lease for the API server's address.
const metalLBObjects = `
{apiVersion: metallb.io/v1, kind: IPAddressPool, metadata: {namespace: kube-system, name: lan},
 spec: {addresses: [198.18.1.0/28]}}
---
{apiVersion: metallb.io/v1, kind: L2Advertisement, metadata: {namespace: kube-system, name: lan}}
---
{apiVersion: metallb.io/v1, kind: BGPPeer, metadata: {namespace: kube-system, name: tor},
 spec: {myASN: 64497, peerASN: 64496, peerAddress: 198.18.0.1, password: open-sesame}}
---
{apiVersion: metallb.io/v1, kind: BGPPeer, metadata: {namespace: kube-system, name: red},
 spec: {myASN: 64497, peerASN: 64496, peerAddress: 198.18.0.1, vrf: red}}
---
{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {namespace: default, name: infra},
 spec: {}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: kube-system, name: plndr-cp-lock},
 spec: {holderIdentity: n1}}`

// brokenControllerManager is the mirror pod of a kube-controller-manager whose flags keep it from starting.
const brokenControllerManager = `
{apiVersion: v1, kind: Pod,
 metadata: {namespace: kube-system, name: kube-controller-manager-cp, labels: {component: kube-controller-manager},
  annotations: {kubernetes.io/config.mirror: "1"}},
 spec: {nodeName: cp, terminationGracePeriodSeconds: 0, containers: [
  {name: kube-controller-manager, image: lab.test/kube-controller-manager, args: [--cloud-provider=aws]}]}}`

var (
	webAddress = netip.MustParseAddr("198.18.1.5")
	apiAddress = netip.MustParseAddrPort("198.18.2.1:8443")
)

// k3s-ansible and Kubespray set clusters up like this: MetalLB for Services, and kube-vip for the API server.
func TestMetalLBAndKubeVIPsStaticPods(t *testing.T) {
	s := newScenario(t)
	startMetalLB(t, s)
	startKubeVIPStaticPods(t, s)
	withClass := func(service *corev1.Service) { service.Spec.LoadBalancerClass = new("lab.test/metal") }
	web := s.Deploy(t, "web", withClass, s.Nodes[0])
	web.Publish(t, webAddress)
	client := s.StartClient(t, []*lab.Service{web}, apiAddress)
	kubectl(t, "-n kube-system wait --for=create pod/kube-vip-n1 pod/kube-vip-n2")

	checkRefusalsChangeNothing(t, s)
	migrateWithInterruptions(t, s)
	client.RequireHitless(t, "migration")
	checkMigratedCluster(t, s)

	// A rollback is refused while MetalLB's pool lacks the Service's address.
	const setPool = `-n kube-system patch ipaddresspool lan --type=merge -p {"spec":{"addresses":[%q]}}`
	kubectl(t, fmt.Sprintf(setPool, "198.18.9.0/28"))
	s.Migrate(t, 1, "--rollback", "--yes").Has("MetalLB no longer has the pool, advertisement or peer for 198.18.1.5")
	kubectl(t, fmt.Sprintf(setPool, "198.18.1.0/28"))

	s.Migrate(t, 1, "--rollback").Has("Open connections to layer-2 addresses may break", "set steering: Off")
	s.TurnSteeringOff(t)
	client = s.StartClient(t, []*lab.Service{web}, apiAddress)
	s.Migrate(t, 0, "--rollback", "--yes").
		Has("Went back to MetalLB and kube-vip", "You may resume the Flux Kustomization")
	client.RequireHitless(t, "rollback")
	s.RequireNoBerth(t)
	s.Migrate(t, 1, "--rollback").Has("no migration to roll back")
}

func startMetalLB(t *testing.T, s *scenario.Scenario) {
	installCRDs(t, s, "IPAddressPool.metallb.io", "L2Advertisement.metallb.io", "BGPPeer.metallb.io",
		"Kustomization.kustomize.toolkit.fluxcd.io")
	const fluxLabels = "labels: {kustomize.toolkit.fluxcd.io/name: infra, " +
		"kustomize.toolkit.fluxcd.io/namespace: default}"
	speaker := announcer{
		image:   speakerImage,
		args:    "--lb-class=lab.test/metal",
		address: webAddress.String(),
		holder:  "n2",
	}
	s.Apply(t,
		workload("Deployment", "controller", fluxLabels, "image: "+controllerImage),
		workload("DaemonSet", "speaker", "", speaker.container()),
		metalLBObjects,
	)
}

// startKubeVIPStaticPods runs kube-vip on every node, and a listener that stands in for the API server.
func startKubeVIPStaticPods(t *testing.T, s *scenario.Scenario) {
	kubeVIP := announcer{
		image:   kubeVIPImage,
		args:    "--controlplane, --arp, --address=198.18.2.1, --port=8443",
		address: apiAddress.Addr().String(),
		iface:   "eth0",
		lease:   "plndr-cp-lock",
	}
	const format = "{metadata: {namespace: kube-system, name: kube-vip}, spec: {containers: [{name: main, %s}]}}"
	for _, node := range s.Nodes {
		node.Listen(t, int(apiAddress.Port()))
		path := filepath.Join(node.KubernetesDir(), "manifests", "kube-vip.yaml")
		scenario.WriteFile(t, path, fmt.Sprintf(format, kubeVIP.container()))
		t.Cleanup(func() { node.Run(t, "rm", "-r", node.KubernetesDir()) })
	}
}

func checkRefusalsChangeNothing(t *testing.T, s *scenario.Scenario) {
	s.Migrate(t, 1).Has(
		"default/web 198.18.1.5 pool lan keeps it",
		"static pod kube-system/kube-vip-n2",
		"vrf, in BGPPeer kube-system/red",
		"--drop vrf",
	)
	s.Migrate(t, 1, "--apply", "--yes").Has("nothing was changed")
	s.Migrate(t, 1, "--apply", "--drop=vrf").Has("add --yes")
	t.Run("with a controller manager that cannot start", func(t *testing.T) {
		s.Apply(t, brokenControllerManager)
		s.Migrate(t, 1, "--apply", "--yes", "--drop=vrf").Has(`no built-in cloud provider "aws"`, "nothing was changed")
	})

	if got := kubectl(t, "get configmaps,namespaces -A -o name"); strings.Contains(got, "berth") {
		t.Fatalf("a plan or a refusal created something:\n%s", got)
	}
}

// migrateWithInterruptions kills berth migrate while it waits for Flux, and again while it waits for the nodes.
func migrateWithInterruptions(t *testing.T, s *scenario.Scenario) {
	s.KillAtInstruction = true
	s.Migrate(t, scenario.Killed, "--apply", "--yes", "--drop=vrf").Has("flux suspend kustomization -n default infra")
	kubectl(t, `patch kustomization infra --type=merge -p {"spec":{"suspend":true}}`)
	s.Migrate(t, scenario.Killed, "--apply").Has("berth holds 198.18.1.5", "Start berth vip")
	s.KillAtInstruction = false

	// The real kube-vip gives its Lease up as it exits, so the Lease does not keep naming the node that holds the
	// address. The rollback has to correct that.
	s.AfterScript = func(node *lab.Node) {
		stoppedManifest := filepath.Join(node.KubernetesDir(), "berth-migrated", "kube-vip.yaml")
		if node.Name == "n2" && node.Try(t, "test", "-e", stoppedManifest).Code == 0 {
			kubectl(t, `-n kube-system patch lease plndr-cp-lock -p {"spec":{"holderIdentity":"n2"}}`)
		}
	}
	s.Migrate(t, 0, "--apply").
		Has("berth vip holds 198.18.2.1", "still does", "kubectl -n kube-system delete daemonset speaker")
	s.AfterScript = nil
}

// checkMigratedCluster checks that berth has its objects, and that nothing of MetalLB has been deleted.
func checkMigratedCluster(t *testing.T, s *scenario.Scenario) {
	var plan struct {
		Phase string
		From  []string
	}
	printed := s.Client.Berth(t, 0, "migrate", "-o", "json").Lacks("open-sesame").Stdout
	err := json.Unmarshal([]byte(printed), &plan)
	if err != nil || plan.Phase != "Applied" || !slices.Equal(plan.From, []string{"metallb", "kube-vip"}) {
		t.Errorf("the plan is %+v: %v", plan, err)
	}

	expect := func(args string, wantLines ...string) {
		want := strings.Join(wantLines, "\n")
		if got := kubectl(t, args); got != want {
			t.Errorf("kubectl %s gives %q, want %q", args, got, want)
		}
	}
	expect("get bgprouters -o jsonpath={.items[*].spec.passwordKey}", "tor")
	expect("-n berth-system get secret berth-bgp -o jsonpath={.data.tor}", "b3Blbi1zZXNhbWU=")
	expect("-n kube-system get ipaddresspools,deployments,daemonsets -o name",
		"ipaddresspool.metallb.io/lan", "deployment.apps/controller", "daemonset.apps/speaker")
	expect("-n kube-system get pods -o name", "pod/berth-vip-n1", "pod/berth-vip-n2")
}
