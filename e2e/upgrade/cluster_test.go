//go:build e2e

package upgrade

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/bgp/rack"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

const (
	webPort = 80
	// localPort is the port of the Service on node addresses that has externalTrafficPolicy: Local.
	localPort = 81
	// hostPort has a listener on each control-plane node. Clients reach it through the API server's address.
	hostPort = 8080

	controllerHealth = "127.0.0.1:7782"
)

var apiAddresses = []netip.Addr{netip.MustParseAddr("198.18.200.1"), netip.MustParseAddr("2001:db8::200:1")}

// testCluster uses every method. n1 and n2 are its control-plane nodes, and announce the layer-2 Pool.
// n3 has the pod, so that a failover has one possible outcome and leaves the pod running.
type testCluster struct {
	*lab.Cluster
	n1, n2, n3 *lab.Node
	// remote reaches the cluster only through the router.
	remote *lab.Host
	routes *rack.Table
	vips   map[*lab.Node]*lab.Process
	// ownAddresses has what ip addr showed on each node before berth was installed.
	ownAddresses map[*lab.Node][]string

	onPool, routed, onNodes, onNodesLocal *lab.Service
	poolAddresses, routedAddresses        []netip.Addr
}

// installOld starts a cluster on the old release, with every layer-2 address on n1.
func installOld(t *testing.T) *testCluster {
	c := &testCluster{
		Cluster:      lab.Start(t, lab.Options{Nodes: 2}),
		vips:         map[*lab.Node]*lab.Process{},
		ownAddresses: map[*lab.Node][]string{},
	}
	c.n1 = c.Nodes[0]
	c.n2 = c.Nodes[1]
	c.n3 = c.AddNode(t, lab.NodeOptions{ProxyMode: "nftables"})
	c.remote = c.AddHost(t, "remote", lab.Outside)
	c.routes = rack.OpenTable(t, c.Cluster, c.Router)
	c.n3.AddPod(t, metav1.NamespaceDefault, "web")
	for _, n := range c.Nodes {
		c.ownAddresses[n] = interfaceAddresses(t, n)
	}

	c.startOldController(t)
	c.addPoolsAndRouter(t)

	// The first node to run takes the addresses, and keeps them.
	c.startOldDaemons(t, c.n1)
	c.onPool = c.deploy(t, "on-pool", model.AnnotationPool, "lan", nil)
	c.poolAddresses = c.onPool.WaitAddresses(t, 2)
	c.waitHolder(t, c.n1)
	c.startOldDaemons(t, c.n2)
	c.startOldDaemons(t, c.n3)

	c.routed = c.deploy(t, "routed", model.AnnotationPool, "routed", nil)
	c.onNodes = c.deploy(t, "on-nodes", model.AnnotationMethod, "node", nil)
	c.onNodesLocal = c.deploy(t, "on-nodes-local", model.AnnotationMethod, "node", func(service *corev1.Service) {
		lab.Local(service)
		service.Spec.Ports = []corev1.ServicePort{lab.TCP(localPort)}
	})
	c.routedAddresses = c.routed.WaitAddresses(t, 2)
	c.waitServing(t)
	return c
}

func (c *testCluster) startOldController(t *testing.T) {
	c.AddNamespace(t, model.Namespace, nil)
	c.applyManifests(t, oldRelease)
	c.Controller = c.Control.Start(t, "controller", oldRelease.binary, "controller",
		"--kubeconfig", c.kubeconfigOf(t, "controller"), "--health-address", controllerHealth)
}

// applyManifests installs a release's CRDs and RBAC manifests, as berth install does first.
func (c *testCluster) applyManifests(t *testing.T, r release) {
	dir := r.manifests
	// The RBAC manifests of the controller and the agent have these numbers in every release.
	rbac, err := filepath.Glob(filepath.Join(dir, "manifests", "[23]-*.yaml"))
	if err != nil || len(rbac) != 2 {
		t.Fatalf("found the RBAC manifests %q in %s: %v", rbac, dir, err)
	}
	c.Client.Run(t, "kubectl", "apply", "--server-side", "-f", filepath.Join(dir, "crds"), "-f", rbac[0], "-f", rbac[1])
	for _, kind := range []string{"Pool", "BGPRouter", "Address", "NodeService", "NodeReport"} {
		c.WaitKind(t, v1alpha1.GroupVersion.String(), kind)
	}
}

func (c *testCluster) kubeconfigOf(t *testing.T, component string) string {
	return c.KubeconfigFor(t, "system:serviceaccount:berth-system:berth-"+component)
}

func (c *testCluster) addPoolsAndRouter(t *testing.T) {
	controlPlanes := metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{
		Key: corev1.LabelHostname, Operator: metav1.LabelSelectorOpIn, Values: []string{c.n1.Name, c.n2.Name},
	}}}
	lan := &v1alpha1.Pool{ObjectMeta: metav1.ObjectMeta{Name: "lan"}}
	lan.Spec.Addresses = []string{"198.18.1.0/28", "2001:db8::1:0/120"}
	lan.Spec.NodeSelectors = []metav1.LabelSelector{controlPlanes}
	c.Create(t, lan)

	routed := &v1alpha1.Pool{ObjectMeta: metav1.ObjectMeta{Name: "routed"}}
	routed.Spec.Addresses = []string{"192.0.2.8/29", "2001:db8:3::1:0/120"}
	routed.Spec.Announce = []v1alpha1.Announcement{v1alpha1.AnnounceBGP}
	c.Create(t, routed)

	router := &v1alpha1.BGPRouter{ObjectMeta: metav1.ObjectMeta{Name: "tor"}}
	router.Spec = v1alpha1.BGPRouterSpec{
		Address: c.Router.IPv4.String(), ASN: 64496, LocalASN: 64497, BFD: &v1alpha1.BFD{},
	}
	rack.Start(t, c.Router, rack.BIRD, router, rack.IPv4Addresses(c.Nodes))
	c.Create(t, router)
}

func (c *testCluster) startOldDaemons(t *testing.T, n *lab.Node) {
	c.startControlPlaneListeners(t, n)
	c.startOldAgent(t, n)
	c.vips[n] = n.Start(t, "vip", oldRelease.binary, "vip", "--state-dir", n.StateDir,
		"--address", apiAddresses[0].String(), "--address", apiAddresses[1].String())
	n.WaitAgent(t)
}

func (c *testCluster) startOldAgent(t *testing.T, n *lab.Node) {
	n.Agent = n.Start(t, "agent", oldRelease.binary, "agent", "--kubeconfig", c.kubeconfigOf(t, "agent"),
		"--node-name", n.Name, "--state-dir", n.StateDir, "--health-address",
		fmt.Sprintf("127.0.0.1:%d", lab.AgentPort))
}

// startControlPlaneListeners gives a control-plane node its host listener, and a fake API server that is always ready.
func (c *testCluster) startControlPlaneListeners(t *testing.T, n *lab.Node) {
	if n == c.n3 {
		return
	}
	var listener net.Listener
	err := n.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":6443")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	apiServer := &httptest.Server{
		Listener: listener,
		Config:   &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})},
	}
	apiServer.StartTLS()
	t.Cleanup(apiServer.Close)
	n.Listen(t, hostPort)
}

// deploy creates a dual-stack Service, with an annotation, that selects the pods of the app "web".
func (c *testCluster) deploy(t *testing.T, name, annotation, value string, edit func(*corev1.Service)) *lab.Service {
	return c.Deploy(t, name, func(service *corev1.Service) {
		lab.DualStack(service)
		service.Spec.Selector["app"] = "web"
		service.Annotations[annotation] = value
		if edit != nil {
			edit(service)
		}
	})
}

// interfaceAddresses lists what ip addr shows, except for the link-local IPv6 addresses that come with pods.
func interfaceAddresses(t *testing.T, n *lab.Node) []string {
	var addresses []string
	for line := range strings.Lines(n.Run(t, "ip", "-oneline", "address")) {
		fields := strings.Fields(line)
		if !strings.HasPrefix(fields[3], "fe80:") {
			addresses = append(addresses, fields[3]+" on "+fields[1])
		}
	}
	return addresses
}
