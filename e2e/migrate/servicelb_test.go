//go:build e2e

package migrate

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/e2e/lab"
)

const cleanupFinalizer = "service.kubernetes.io/load-balancer-cleanup"

// restartK3s does what a K3s server does when it starts: it reads its configuration, and shows the resulting
// arguments in an annotation of its Node.
func restartK3s(t *testing.T, node *lab.Node) {
	// The file is missing while ServiceLB is on.
	dropIn, _ := os.ReadFile(filepath.Join(node.KubernetesDir(), "k3s", "config.yaml.d", "zz-berth-migrate.yaml"))
	args := `["server"]`
	if strings.TrimSpace(string(dropIn)) == "disable+: [servicelb]" {
		args = `["server","--disable","servicelb"]`
	}
	node.Edit(t, func(object *corev1.Node) { object.Annotations = map[string]string{"k3s.io/node-args": args} })
}

func TestServiceLBAndKubeVIPsServices(t *testing.T) {
	s := newScenario(t)
	s.AfterScript = func(node *lab.Node) { restartK3s(t, node) }
	for _, node := range s.Nodes {
		restartK3s(t, node)
		t.Cleanup(func() { node.Edit(t, func(object *corev1.Node) { object.Annotations = nil }) })
	}

	// kube-vip serves the Service shop, and ServiceLB the Service web.
	shopAddress := netip.MustParseAddr("198.18.3.7")
	kubeVIP := announcer{
		image:   kubeVIPImage,
		args:    "--services, --arp",
		address: shopAddress.String(),
		iface:   "eth0",
		holder:  "n1",
	}
	const serviceLBLabels = "labels: {svccontroller.k3s.cattle.io/svcname: web}"
	s.Apply(t,
		workload("DaemonSet", "kube-vip", "", kubeVIP.container()),
		workload("DaemonSet", "svclb-web", serviceLBLabels, "image: "+lab.WebImage),
	)
	requestAddress := func(service *corev1.Service) {
		service.Annotations["kube-vip.io/loadbalancerIPs"] = shopAddress.String()
	}
	shop := s.Deploy(t, "shop", requestAddress, s.Nodes[1])
	shop.Publish(t, shopAddress)
	addFinalizer := func(service *corev1.Service) { service.Finalizers = []string{cleanupFinalizer} }
	web := s.Deploy(t, "web", addFinalizer, s.Nodes[0])
	t.Cleanup(func() { web.Edit(t, func(service *corev1.Service) { service.Finalizers = nil }) })
	web.Publish(t, s.Nodes[0].IPv4, s.Nodes[1].IPv4)
	services := []*lab.Service{shop, web}

	client := s.StartClient(t, services)
	s.Migrate(t, 1, "--from=kube-vip").Has("ServiceLB would go on serving")
	s.Migrate(t, 0, "--apply", "--yes").Has(
		"default/shop 198.18.3.7 pool kube-vip-fixed keeps it",
		"node keeps it",
		"Turn ServiceLB off: done on n2",
		"old addresses: 2",
	)
	client.RequireHitless(t, "migration")
	if left := web.Get(t).Finalizers; len(left) > 0 {
		t.Errorf("the Service still has %v", left)
	}

	s.TurnSteeringOff(t)
	client = s.StartClient(t, services)
	s.Migrate(t, 0, "--rollback", "--yes").
		Has("Turn ServiceLB on: done on n2", "Started the daemonset kube-system/svclb-web")
	client.RequireHitless(t, "rollback")
	s.RequireNoBerth(t)
	if !slices.Contains(web.Get(t).Finalizers, cleanupFinalizer) {
		t.Error("the rollback did not restore the finalizer")
	}
}
