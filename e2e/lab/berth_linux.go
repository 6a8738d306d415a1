package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/model"
)

// The default ports on which berth's processes serve /readyz and /metrics.
const (
	AgentPort      = 7781
	ControllerPort = 7782
)

var (
	agentHealthAddress      = fmt.Sprintf("127.0.0.1:%d", AgentPort)
	controllerHealthAddress = fmt.Sprintf("127.0.0.1:%d", ControllerPort)
)

// InstallCRDs creates berth's namespace and CRDs. They are not deleted when t ends.
func (c *Cluster) InstallCRDs(t T) {
	t.Helper()
	c.AddNamespace(t, model.Namespace, nil)
	files, err := filepath.Glob(filepath.Join(repository(), "internal", "ops", "install", "crds", "*.yaml"))
	noError(t, err, "list the CRDs")
	for _, file := range files {
		data, err := os.ReadFile(file)
		noError(t, err, "read a CRD")
		var crd unstructured.Unstructured
		noError(t, yaml.Unmarshal(data, &crd), "parse "+file)
		kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
		noError(t, client.IgnoreAlreadyExists(c.Kube.Create(context.Background(), &crd)), "create "+crd.GetName())
		c.WaitKind(t, v1alpha1.GroupVersion.String(), kind)
	}
}

// WaitKind waits until the API server's discovery lists a kind, as it does soon after its CRD is created.
func (c *Cluster) WaitKind(t T, groupVersion, kind string) {
	t.Helper()
	Eventually(t, "the kind "+kind, func() error {
		served, err := c.Clientset.Discovery().ServerResourcesForGroupVersion(groupVersion)
		if err != nil {
			return err
		}
		hasKind := func(resource metav1.APIResource) bool { return resource.Kind == kind }
		return errorUnless(slices.ContainsFunc(served.APIResources, hasKind), "it is not served")
	})
}

// StartBerth installs the CRDs, starts the controller with the given flags and an agent on every node, and waits
// until they are ready. They run as host processes, with an administrator's permissions.
func (c *Cluster) StartBerth(t T, controllerFlags ...string) {
	t.Helper()
	c.InstallCRDs(t)
	flags := append([]string{"--health-address", controllerHealthAddress}, controllerFlags...)
	c.Controller = c.Control.StartController(t, "controller", flags...)
	for _, n := range c.Nodes {
		n.StartAgent(t)
	}
	readyURL := "http://" + controllerHealthAddress + "/readyz"
	c.Controller.waitUntil(t, func() error { return c.Control.checkHealth(readyURL) })
	for _, n := range c.Nodes {
		n.WaitAgent(t)
	}
}

// StartController starts `berth controller` on the host, and does not wait for it. name is the name of both the
// process and its Kubernetes user.
func (h *Host) StartController(t T, name string, flags ...string) *Process {
	t.Helper()
	kubeconfig := h.cluster.KubeconfigFor(t, name, adminGroup, auditedGroup)
	argv := []string{h.cluster.binary(), "controller", "--kubeconfig", kubeconfig}
	return h.Start(t, name, append(argv, flags...)...)
}

func (c *Cluster) binary() string { return cmp.Or(c.options.Binary, Berth) }

// StartAgent starts `berth agent` on the node, and does not wait for it. Its Kubernetes user is agent-NODE.
func (n *Node) StartAgent(t T, flags ...string) *Process {
	t.Helper()
	kubeconfig := n.cluster.KubeconfigFor(t, "agent-"+n.Name, adminGroup, auditedGroup)
	argv := []string{
		n.cluster.binary(), "agent",
		"--kubeconfig", kubeconfig,
		"--node-name", n.Name,
		"--state-dir", n.StateDir,
		"--health-address", agentHealthAddress,
	}
	n.Agent = n.Start(t, "agent", append(argv, flags...)...)
	return n.Agent
}

// WaitAgent waits until the node's agent says that it is ready.
func (n *Node) WaitAgent(t T) {
	t.Helper()
	n.Agent.waitUntil(t, func() error { return n.checkHealth("http://" + agentHealthAddress + "/readyz") })
}

// Metrics returns /metrics from a port of the host.
func (h *Host) Metrics(t T, port int) string {
	t.Helper()
	page, err := h.Get(metricsURL(port))
	noError(t, err, "read the metrics of "+h.Name)
	return page
}

func metricsURL(port int) string { return fmt.Sprintf("http://127.0.0.1:%d/metrics", port) }

// WaitMetric waits until /metrics on a port of the host has a sample, such as `berth_node_forwarding 1`. If sample
// has no value, any value matches.
func (h *Host) WaitMetric(t T, port int, sample string) {
	t.Helper()
	name := sample[:strings.IndexAny(sample+" ", "{ ")]
	Within(t, Timeout/3, h.Name+" to show "+sample, func() error {
		page, err := h.Get(metricsURL(port))
		lines := slices.DeleteFunc(strings.Split(page, "\n"), func(line string) bool {
			return !strings.HasPrefix(line, name)
		})
		shown := slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line+" ", sample+" ") })
		return errors.Join(err, errorUnless(shown, fmt.Sprintf("it has %q", lines)))
	})
}

// AddPool creates a Pool with the given addresses, and deletes it when t ends. To set other fields, use Create.
func (c *Cluster) AddPool(t T, name string, addresses ...string) *v1alpha1.Pool {
	t.Helper()
	pool := &v1alpha1.Pool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.PoolSpec{Addresses: addresses}}
	c.Create(t, pool)
	return pool
}
