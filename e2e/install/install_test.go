//go:build e2e

// Package install takes one real cluster through an install, an upgrade, an uninstall and a purge. It uses the image
// that berth builds and the RBAC that it ships.
package install

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Full, nil) }

// newerBerth is a copy of berth with some bytes appended. It is the same program, but has another image tag.
const newerBerth = "/root/berth-newer"

// lifecycle is the state that the steps of TestInstallLifecycle share.
type lifecycle struct {
	*lab.Cluster
	// web is on the nodes' addresses, and shop has shopAddr from a Pool.
	web, shop *lab.Service
	shopAddr  netip.Addr
	// originalNetwork has the networkState of each node before berth was installed.
	originalNetwork map[string]string
}

func TestInstallLifecycle(t *testing.T) {
	excludedControlPlane := lab.NodeOptions{
		Taints: []corev1.Taint{{Key: model.LabelControlPlane, Effect: corev1.TaintEffectNoSchedule}},
		Labels: map[string]string{model.LabelControlPlane: "", model.LabelExcludeFromLoadBalancers: ""},
	}
	l := &lifecycle{
		Cluster:         lab.StartFull(t, lab.Options{Nodes: 1, Node: excludedControlPlane}),
		originalNetwork: map[string]string{},
	}
	l.AddDeployment(t, "web", 1)
	l.web = l.Deploy(t, "web", nil)
	l.originalNetwork["n1"] = networkState(t, l.Nodes[0])

	// Each step depends on the one before, so the first failure ends the test.
	step := func(name string, body func(*testing.T)) {
		if !t.Run(name, body) {
			state := l.Client.Try(t, "kubectl", "get", "pods,events,nodereports", "-n", model.Namespace, "-o", "wide")
			t.Fatal(state.Stdout)
		}
	}
	step("a missing image is named, with its fix", l.installWithoutImage)
	step("one excluded control-plane node serves, with no registry and no configuration", l.installOnTheNode)

	l.originalNetwork["n2"] = networkState(t, l.AddNode(t, lab.NodeOptions{}))
	step("another install adds a standby and a Pool, and undoes an interrupted uninstall", l.installWithSecondNode)
	step("each daemon has only its own permissions", l.checkRBAC)

	// shop gets the Pool's second address, and the first is freed again. If the reinstall allocated an address anew,
	// shop would get the first.
	toWebPods := func(service *corev1.Service) { service.Spec.Selector = map[string]string{"app": "web"} }
	first := l.Deploy(t, "first", toWebPods)
	first.WaitAddresses(t, 1)
	l.shop = l.Deploy(t, "shop", toWebPods)
	l.shopAddr = l.shop.WaitAddresses(t, 1)[0]
	first.Delete(t)

	step("an upgrade drops nothing, and one that cannot work changes nothing", l.upgrade)
	step("uninstall leaves the nodes as they were", l.uninstall)
	step("a new install gives the same addresses", l.reinstall)
	step("a purge copes with a dead node", l.purge)
}

// networkState describes everything on a node that berth may change. It leaves out the lab's routes to pods.
func networkState(t *testing.T, node *lab.Node) string {
	const script = `
ip -br address show dev eth0
ip -br address show dev lo
ip rule
ip route show table all dev eth0 | grep -vE "^(198.19.|2001:db8:42:)"
ip route show table local dev lo
ip -6 neighbour show proxy
nft list ruleset 2>/dev/null | grep -i 'table.*berth'
ls -A /run/berth 2>/dev/null
true`
	return node.Run(t, "sh", "-c", script)
}

func (l *lifecycle) installWithoutImage(t *testing.T) {
	l.Client.Berth(t, 1, "install").
		Has("is missing on n1", "for node in "+l.Nodes[0].IPv4.String(), "image load", "berth image push")

	// Nothing listens on this port of the router.
	unreachableImage := l.Router.IPv4.String() + ":5000/berth"
	l.Client.Berth(t, 1, "install", "--image", unreachableImage).
		Has("cannot be pulled on n1", "berth image push "+unreachableImage)
}

func (l *lifecycle) installOnTheNode(t *testing.T) {
	n1 := l.Nodes[0]
	n1.Berth(t, 0, "install", "--image=").
		Has("1 agent and 1 controller", "default/web "+n1.IPv4.String()+" 80 node n1 ExcludedNodesUsed n1 answers")
	if got := l.Client.WaitAnswer(t, n1.IPv4, 80); !strings.HasPrefix(got.Pod, "web-") {
		t.Errorf("got the answer %q", got)
	}
	const pinned = `labels."io.cri-containerd.pinned"==pinned`
	n1.Expect(t, 0, "ctr", "-n", "k8s.io", "images", "list", pinned).Has("localhost/berth:")
}

func (l *lifecycle) installWithSecondNode(t *testing.T) {
	n2 := l.Nodes[1]
	n2.Run(t, "sh", "-ec", "berth image save | ctr -n k8s.io images import -")
	// This is what an interrupted uninstall leaves behind.
	l.Client.Run(t, "kubectl", "annotate", "nodereport", "n1", model.AnnotationRetire+"=true")
	l.Client.Run(t, "kubectl", "wait", "nodereport/n1", "--for=jsonpath={.report.retired}=true", "--timeout=1m")

	l.Client.Berth(t, 0, "install", "--pool", "198.18.1.1-198.18.1.9").
		Has("2 agents and 2 controllers", "default/web "+n2.IPv4.String()+" 80 node n2").
		Has("berth move -n default svc/web").
		Lacks("--image:")
}

// podNames lists the pods of the agents and the controllers, one on each line.
func (l *lifecycle) podNames(t *testing.T) string {
	const selector = "app.kubernetes.io/component in (agent,controller)"
	return l.Client.Run(t, "kubectl", "get", "pods", "-n", model.Namespace, "-l", selector, "-o", "name")
}

func (l *lifecycle) upgrade(t *testing.T) {
	n1 := l.Nodes[0]
	n2 := l.Nodes[1]
	for _, node := range l.Nodes {
		node.Run(t, "sh", "-ec", `cp "$0" "$1"; echo newer >>"$1"`, lab.Berth, newerBerth)
	}
	l.Client.WaitAnswer(t, l.shopAddr, 80)
	holderBefore := l.WaitHolder(t, l.shopAddr)
	podsBefore := l.podNames(t)
	probes := []*lab.Probe{l.Client.Probe(t, l.shopAddr, 80), l.Client.Probe(t, n2.IPv4, 80)}

	n1.Expect(t, 1, newerBerth, "install").Has("is missing on n2", "left as it is")
	if pods := l.podNames(t); pods != podsBefore {
		t.Errorf("a failed upgrade replaced pods:\n%s\n%s", podsBefore, pods)
	}

	n2.Run(t, newerBerth, "image", "load")
	n1.Expect(t, 0, newerBerth, "install").
		Has("--image: localhost/berth:", "update DaemonSet berth-agent", "2 agents and 2 controllers")
	for pod := range strings.FieldsSeq(l.podNames(t)) {
		if strings.Contains(podsBefore, pod) {
			t.Errorf("%s was not replaced", pod)
		}
	}
	for _, probe := range probes {
		report := probe.Stop(t)
		t.Log(report)
		if !report.Hitless() {
			t.Errorf("the upgrade interrupted traffic: %s", report)
		}
	}
	if holder := l.WaitHolder(t, l.shopAddr); holder != holderBefore {
		t.Errorf("the address went from %s to %s", holderBefore.Name, holder.Name)
	}
}

func (l *lifecycle) uninstall(t *testing.T) {
	// Without --yes, it only says what would stop.
	l.Client.Berth(t, 1, "uninstall").Has("default/shop: "+l.shopAddr.String(), "default/web: ", "--yes")
	l.Client.WaitAnswer(t, l.shopAddr, 80)
	holder := l.WaitHolder(t, l.shopAddr)
	if networkState(t, holder) == l.originalNetwork[holder.Name] {
		t.Fatal("networkState does not show what berth changes")
	}

	l.shop.Edit(t, func(service *corev1.Service) { service.Finalizers = []string{model.FinalizerCloud} })
	l.Client.Berth(t, 0, "uninstall", "--yes").
		Has("Cleaned 2 nodes", "Pool default", "Address "+l.shopAddr.String()+": default/shop")
	for _, node := range l.Nodes {
		l.expectOriginalNetwork(t, node)
	}
	l.expectNothingLeft(t,
		"namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings")
	if reports := l.Client.Run(t, "kubectl", "get", "nodereports", "-o", "name"); reports != "" {
		t.Errorf("left behind:\n%s", reports)
	}
	l.Client.Expect(t, 0, "kubectl", "get", "pools.berth.dev").Has("198.18.1.1-198.18.1.9").Lacks("True")
	l.Client.Berth(t, 0, "uninstall").Has("not installed")
}

func (l *lifecycle) expectOriginalNetwork(t *testing.T, node *lab.Node) {
	t.Helper()
	got := networkState(t, node)
	if want := l.originalNetwork[node.Name]; got != want {
		t.Errorf("before the install, %s had:\n%s\nand now it has:\n%s", node.Name, want, got)
	}
}

// expectNothingLeft checks that no object of berth remains among some resources, and nothing of it in the Services.
func (l *lifecycle) expectNothingLeft(t *testing.T, resources string) {
	lab.Eventually(t, "berth's objects to be deleted", func() error {
		names := l.Client.Run(t, "kubectl", "get", resources, "-o", "name")
		if strings.Contains(names, "berth") {
			return errors.New(names)
		}
		return nil
	})
	for _, service := range []*lab.Service{l.web, l.shop} {
		got := service.Get(t)
		if len(got.Finalizers) > 0 || len(got.Status.Conditions) > 0 || len(got.Status.LoadBalancer.Ingress) > 0 {
			t.Errorf("%s has the finalizers %v and the status %s", got.Name, got.Finalizers, &got.Status)
		}
	}
}

func (l *lifecycle) reinstall(t *testing.T) {
	l.Client.Berth(t, 0, "install").Has("A new install")
	l.shop.WaitCondition(t, metav1.ConditionTrue, "")
	for service, want := range map[*lab.Service]netip.Addr{l.shop: l.shopAddr, l.web: l.Nodes[1].IPv4} {
		if got := service.WaitAddresses(t, 1); !slices.Contains(got, want) {
			t.Errorf("%s has %v, and had %s", service.Name, got, want)
		}
		l.Client.WaitAnswer(t, want, 80)
	}
}

func (l *lifecycle) purge(t *testing.T) {
	n2 := l.Nodes[1]
	n2.PowerOff(t)
	n2.MarkNotReady(t)

	l.Client.Berth(t, 0, "uninstall", "--yes", "--purge").
		Has("These will be deleted", "Cleaned 1 node", "no agent answered: n2")
	l.expectOriginalNetwork(t, l.Nodes[0])
	l.expectNothingLeft(t, "namespaces,customresourcedefinitions,clusterroles")
}
