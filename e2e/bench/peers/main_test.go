//go:build e2e

// Package peers compares berth with MetalLB, kube-vip and keepalived, in one run.
// docs/reference/benchmark.md gives the method. tools_test.go starts each tool, the files targets*_test.go list the
// cases and their targets, and report_test.go writes the tables. The files replicas*_test.go have the cases with a
// pod on each node.
package peers

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
)

var (
	trials       = flag.Int("trials", 20, "trials of a short case; a long one gets a sixth as many")
	manyServices = flag.Int("services", 1000, "Services in the cases at scale")
	steadyFor    = flag.Duration("steady", 10*time.Minute, "length of the case under load and loss")
)

var (
	cluster *lab.Cluster
	// holders are the nodes that may hold addresses. forEachTool puts the pod on a fourth, which may not.
	holders []*lab.Node

	// holderLabels are the labels of those nodes.
	holderLabels = map[string]string{"announce": "yes"}
)

func TestMain(m *testing.M) {
	lab.Main(m, lab.Light, func(t lab.T) { t.Cleanup(func() { writeReport(t) }) })
}

// startHolders starts a cluster of three nodes that may hold addresses.
func startHolders(t *testing.T, options lab.Options) {
	options.Nodes = 3
	options.IPv4Only = true
	options.Node.Labels = holderLabels
	cluster = lab.Start(t, options)
	holders = slices.Clone(cluster.Nodes)
}

// addPodNode adds a node that runs a pod, and may hold no address.
func addPodNode(t *testing.T) {
	cluster.AddNode(t, lab.NodeOptions{}).AddPod(t, metav1.NamespaceDefault, "web")
}

// longTrials is the number of trials for the slow cases.
func longTrials() int { return max(1, *trials/6) }

// forEachTool runs body as a subtest for each of the named tools that is installed, on a new cluster. One pod runs on
// a node that holds no address.
func forEachTool(t *testing.T, names []string, body func(t *testing.T, r *toolRun), proxyFlags ...string) {
	forEachCluster(t, names, lab.NodeOptions{ProxyFlags: proxyFlags}, func(t *testing.T, r *toolRun) {
		addPodNode(t)
		r.start(t, r)
		body(t, r)
	})
}

// forEachCluster runs body as a subtest for each of the named tools that is installed, on a new cluster of three
// holders. It does not start the tool.
func forEachCluster(t *testing.T, names []string, node lab.NodeOptions, body func(t *testing.T, r *toolRun)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			tool := tools[name]
			if missing := tool.missing(); missing != "" {
				results.missing[name] = missing
				t.Log("missing:", missing)
				return
			}
			options := lab.Options{Node: node, Binary: tool.binary}
			options.Node.ProxyMode = cmp.Or(tool.proxyMode, node.ProxyMode)
			startHolders(t, options)
			cluster.LogOnFailure(t)
			body(t, &toolRun{
				tool:           tool,
				name:           name,
				next:           subnet.Addr().Next(),
				fixedAddresses: 1,
				firstHolders:   map[netip.Addr]*lab.Node{},
			})
		})
	}
}

var subnet = netip.MustParsePrefix("198.18.8.0/21")

// toolRun is one tool that serves addresses of the subnet on one cluster.
type toolRun struct {
	tool
	name string
	// next is the address for the next Service, if the tool does not allocate addresses itself.
	next netip.Addr
	// daemons has the tool's process on each holder.
	daemons map[*lab.Node]*lab.Process
	// fixedAddresses is how many addresses the tool starts with, if they are part of its configuration.
	fixedAddresses int
	// firstHolders has the node to which an address returns, if the tool moves addresses back.
	firstHolders map[netip.Addr]*lab.Node
	// edit, unless nil, changes each Service before it is created.
	edit func(*corev1.Service)
	// created counts the Services.
	created int
}

// newService describes the next Service, and gives the address that a tool with no allocator should use.
func (r *toolRun) newService() (*corev1.Service, netip.Addr) {
	r.created++
	service := lab.NewService("web")
	addr := r.next
	service.Name = fmt.Sprintf("web-%d", r.created)
	r.next = addr.Next()
	if r.name == kubeVIP {
		service.Annotations = map[string]string{"kube-vip.io/loadbalancerIPs": addr.String()}
	}
	if r.edit != nil {
		r.edit(service)
	}
	return service, addr
}

// create creates the Service, and writes its status if the tool does not.
func (r *toolRun) create(ctx context.Context, service *corev1.Service, addr netip.Addr) error {
	if err := cluster.Kube.Create(ctx, service); err != nil || !r.needsStatus {
		return err
	}
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: addr.String()}}
	return cluster.Kube.Status().Update(ctx, service)
}

// serve creates count Services at once. It returns their addresses, and how long it took until all of them
// answered.
func (r *toolRun) serve(t *testing.T, count int) ([]netip.Addr, time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	published := watchAddresses(ctx, t)
	var creating errgroup.Group
	creating.SetLimit(8)
	services := make([]*corev1.Service, count)
	addrs := make([]netip.Addr, count)
	for i := range services {
		services[i], addrs[i] = r.newService()
	}
	if r.place != nil {
		r.place(t, addrs)
	}

	created := make(chan error, 1)
	began := time.Now()
	go func() {
		for i, service := range services {
			creating.Go(func() error { return r.create(ctx, service, addrs[i]) })
		}
		created <- creating.Wait()
	}()
	served, err := waitAllAnswer(ctx, published, count)
	took := time.Since(began)
	if err := errors.Join(<-created, err); err != nil {
		t.Fatal(err)
	}
	return served, took
}

// serveOne creates one Service, waits until the tool has settled, and returns the address.
func (r *toolRun) serveOne(t *testing.T) netip.Addr {
	t.Helper()
	addrs, _ := r.serve(t, 1)
	r.waitSettled(t, addrs[0])
	if r.movesBack {
		sleepWithJitter(time.Second)
		r.firstHolders[addrs[0]] = cluster.WaitHolder(t, addrs[0])
	}
	return addrs[0]
}

// waitSettled waits until every holder forwards addr, and its daemon has had time to find its peers.
func (r *toolRun) waitSettled(t *testing.T, addr netip.Addr) {
	t.Helper()
	for _, n := range holders {
		n.WaitAnswer(t, addr, 80)
		if r.ready != nil {
			r.ready(t, n, r.daemons[n])
		}
	}
	first := r.firstHolders[addr]
	lab.Within(t, 3*lab.Timeout, "the address to return to its first holder", func() error {
		holder := cluster.WaitHolder(t, addr)
		if first != nil && holder != first {
			return fmt.Errorf("it is on %s", holder.Name)
		}
		// The announcement may come a second after the move.
		entry := cluster.Client.Run(t, "ip", "neighbour", "show", addr.String())
		if first != nil && !strings.Contains(entry, first.NICs[0].MAC.String()) {
			_, _ = cluster.Client.Fetch(addr, 80) // This fills an empty ARP cache.
			return fmt.Errorf("the client has %q", entry)
		}
		return nil
	})
	cluster.Client.WaitAnswer(t, addr, 80)
}
