package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appsv1 "k8s.io/api/apps/v1"

	"berth.dev/berth/e2e/lab/web"
)

// Pod is a pod that runs the lab's web server. On the light tier it is a stand-in: a real Pod object, and a server
// in a network namespace of its own. The real EndpointSlice controller does the rest.
type Pod struct {
	Name, Namespace string
	Node            *Node
	IPv4, IPv6      netip.Addr

	ns namespace
	// number is the last part of the pod's addresses.
	number int
	// stop stops the server. It is nil while the server is not running.
	stop func()
}

// annotationAddedByTest marks the pods that AddPod runs, so that a stand-in kubelet leaves them alone.
const annotationAddedByTest = "lab.test/by-hand"

// AddPod starts a ready pod with the label app=APP on a node, until t ends.
// On a node with a real kubelet the pod is real too, and SetReady and Do do not apply.
func (n *Node) AddPod(t T, inNamespace, app string) *Pod {
	t.Helper()
	c := n.cluster
	p := n.newPod(t, inNamespace, fmt.Sprintf("%s-%d", app, c.podCount.Load()+1))
	t.Cleanup(func() { p.Remove(t) })

	pod := p.object()
	template := webPod(app)
	pod.Labels = template.Labels
	pod.Annotations = map[string]string{annotationAddedByTest: "true"}
	pod.Spec = template.Spec
	pod.Spec.NodeName = n.Name
	noError(t, c.Kube.Create(context.Background(), pod), "create pod "+p.Name)

	if n.machine != nil {
		p.waitRunning(t)
		return p
	}
	p.boot(t)
	n.pods = append(n.pods, p)
	p.SetReady(t, true)
	return p
}

// newPod gives a stand-in pod a namespace name and free addresses. It starts nothing.
func (n *Node) newPod(t T, inNamespace, name string) *Pod {
	t.Helper()
	const maxPods = 250
	serial := int(n.cluster.podCount.Add(1))
	p := &Pod{Name: name, Namespace: inNamespace, Node: n, ns: namespace(fmt.Sprintf("pod%d", serial))}
	// Reuse addresses as late as possible, so that no stale rule or neighbor entry applies to a new pod.
	for offset := range maxPods {
		p.number = 2 + (serial+offset)%maxPods
		if _, taken := n.podNumbers.LoadOrStore(p.number, p); !taken {
			p.IPv4, p.IPv6 = n.podNetwork().addresses(p.number)
			return p
		}
	}
	t.Fatalf("%s has room for %d pods; let Services share pods by their selector", n.Name, maxPods)
	return nil
}

// discard stops the server and frees the pod's addresses.
func (p *Pod) discard(t T) {
	p.halt(t)
	p.Node.podNumbers.CompareAndDelete(p.number, p)
}

func (p *Pod) object() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: p.Name, Namespace: p.Namespace}}
}

// SetReady sets the Pod's Ready condition. The server answers either way.
func (p *Pod) SetReady(t T, ready bool) {
	t.Helper()
	pod := p.object()
	p.Node.cluster.UpdateStatus(t, pod, func() {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.PodIP = p.IPv4.String()
		pod.Status.PodIPs = []corev1.PodIP{
			{IP: p.IPv4.String()},
			{IP: p.IPv6.String()},
		}
		pod.Status.Conditions = podConditions(ready)
	})
}

func podConditions(ready bool) []corev1.PodCondition {
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	return []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
}

// Terminate starts the Pod's deletion: its endpoints are terminating and still serving, until Remove.
func (p *Pod) Terminate(t T) {
	t.Helper()
	noError(t, p.Node.cluster.Kube.Delete(context.Background(), p.object(), client.GracePeriodSeconds(3600)),
		"delete pod "+p.Name)
}

// Remove deletes the Pod and stops its server.
func (p *Pod) Remove(t T) {
	t.Helper()
	p.Node.pods = slices.DeleteFunc(p.Node.pods, func(other *Pod) bool { return other == p })
	defer p.discard(t)
	p.Node.cluster.Delete(t, p.object())
}

// RemoveWithFlows is like Remove, and first deletes the pod's conntrack entries from every node. A client that
// connects every 5 ms soon reuses its ports, and an entry left by an earlier fault would send it to the removed pod.
func (p *Pod) RemoveWithFlows(t T) {
	t.Helper()
	for _, addr := range []netip.Addr{p.IPv4, p.IPv6} {
		p.Node.cluster.deleteFlows(t, netlink.ConntrackReplySrcIP, addr)
	}
	p.Remove(t)
}

// DeleteFlowsTo deletes the conntrack entries of the connections to a Service's address from every node.
func (c *Cluster) DeleteFlowsTo(t T, addr netip.Addr) {
	t.Helper()
	c.deleteFlows(t, netlink.ConntrackOrigDstIP, addr)
}

func (c *Cluster) deleteFlows(t T, field netlink.ConntrackFilterType, addr netip.Addr) {
	t.Helper()
	family := netlink.InetFamily(unix.AF_INET6)
	if addr.Is4() {
		family = unix.AF_INET
	}
	var filter netlink.ConntrackFilter
	noError(t, filter.AddIP(field, addr.AsSlice()), "match the flows of "+addr.String())
	for _, n := range c.Nodes {
		err := n.Do(func() error {
			_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, &filter)
			return err
		})
		noError(t, err, "delete the flows of "+addr.String()+" on "+n.Name)
	}
}

// Do runs fn in the pod's network namespace.
func (p *Pod) Do(fn func() error) error { return p.ns.do(fn) }

// port is the name of the node's end of the pod's veth pair.
func (p *Pod) port() string { return "veth" + string(p.ns) }

// boot creates the pod's namespace, connects it to the node's pod bridge, and starts its server.
func (p *Pod) boot(t T) {
	t.Helper()
	if p.Node.inGuest {
		p.bootInGuest(t)
		return
	}

	network := p.Node.podNetwork()
	node := p.Node.ns()
	noError(t, p.ns.create(), "create the namespace of pod "+p.Name)
	noError(t, node.addVeth(podBridge, p.port(), p.ns, "eth0", nil), "connect pod "+p.Name)
	// Hairpin mode lets a pod reach itself through a Service.
	enableHairpin := func(port netlink.Link) error { return netlink.LinkSetHairpin(port, true) }
	noError(t, node.withInterface(p.port(), enableHairpin), "set hairpin mode")

	err := p.Do(func() error {
		return errors.Join(
			configureInterface("eth0", network.prefixes(p.number)...),
			addDefaultRoutes(network.addresses(routerNumber)),
		)
	})
	noError(t, err, "configure pod "+p.Name)
	p.stop = p.ns.serve(t, p.Name, p.Node.Name, web.Port)
}

// halt stops the server and removes the pod's namespace. The pod keeps its addresses, so it can boot again.
func (p *Pod) halt(t T) {
	if p.stop == nil {
		return
	}
	p.stop()
	p.stop = nil
	if p.Node.inGuest {
		p.removeFromGuest(t)
		return
	}
	noError(t, errors.Join(p.Node.ns().withInterface(p.port(), netlink.LinkDel), p.ns.remove()), "remove pod "+p.Name)
}

// webPod describes a pod of WebImage with the label app=APP, which may run on any node.
func webPod(app string) corev1.PodTemplateSpec {
	nodeName := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{
				Name:  "web",
				Image: WebImage,
				Env:   []corev1.EnvVar{{Name: "NODE", ValueFrom: nodeName}},
			}},
			Tolerations: []corev1.Toleration{{
				Operator: corev1.TolerationOpExists,
				Effect:   corev1.TaintEffectNoSchedule,
			}},
		},
	}
}

// AddDeployment creates a Deployment of WebImage with the label app=NAME in the namespace default, and waits until
// it is ready. Deploy(t, NAME, nil) gives it a Service. It needs real kubelets or Options.RunPods.
func (c *Cluster) AddDeployment(t T, name string, replicas int32) *appsv1.Deployment {
	t.Helper()
	template := webPod(name)
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: corev1.NamespaceDefault},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Template: template,
		},
	}
	c.Create(t, deployment)
	c.waitFor(t, 3*Timeout, deployment, func() error {
		return errorUnless(deployment.Status.ReadyReplicas == replicas, deployment.Status.String())
	})
	return deployment
}

// waitRunning waits for a real kubelet to start the pod, and stores the pod's addresses in p.
func (p *Pod) waitRunning(t T) {
	t.Helper()
	pod := p.object()
	p.Node.cluster.waitFor(t, 3*Timeout, pod, func() error { return errorUnless(podReady(pod), pod.Status.String()) })
	for _, ip := range pod.Status.PodIPs {
		if addr := netip.MustParseAddr(ip.IP); addr.Is4() {
			p.IPv4 = addr
		} else {
			p.IPv6 = addr
		}
	}
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// WaitPods waits until a namespace has pods, and all of them are ready.
func (c *Cluster) WaitPods(t T, inNamespace string) {
	t.Helper()
	Within(t, 3*Timeout, "the pods in "+inNamespace, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), Timeout/4)
		defer cancel()
		pods, err := c.Clientset.CoreV1().Pods(inNamespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if !podReady(&pod) {
				return fmt.Errorf("%s is not ready: %s", pod.Name, &pod.Status)
			}
		}
		return errorUnless(len(pods.Items) > 0, "there are none")
	})
}
