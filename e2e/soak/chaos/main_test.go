//go:build e2e

// Package chaos injects random faults into a real cluster while Services come and go, and checks berth's guarantees.
//
// Start with TestChaos. faults_test.go lists the faults, churn_test.go creates and deletes the Services, and
// checks_test.go has the conditions that must hold between faults. connections_test.go keeps connections open
// throughout. The flag -seed repeats a run.
package chaos

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
)

var (
	duration = flag.Duration("chaos", time.Hour, "how long the faults go on")
	seed     = flag.Uint64("seed", 1, "decides the faults and the churn")
	only     = flag.String("faults", "", "a regular expression for the names of the faults to inject; empty is all")
)

func TestMain(m *testing.M) { lab.Main(m, lab.Light, nil) }

var (
	announcerLabels = map[string]string{"announce": "yes"}
	otherHostAddr   = netip.MustParseAddr("198.18.1.2")
	poolRanges      = []string{"198.18.1.1-198.18.1.12", "2001:db8::1:0/120"}
)

// hostPort has a listener on every node until that node loses power. The fourth node never does.
const hostPort = 2222

// maxTransient bounds the Services that come and go.
const maxTransient = 28

// testCluster is the cluster under test, and what the test remembers about it.
type testCluster struct {
	*lab.Cluster
	random *rand.Rand
	// announcers are the nodes that may hold addresses, and have the pods of replicas. The pod of the other Services
	// runs on a fourth node, which never fails.
	announcers  []*lab.Node
	controllers []*lab.Process
	pool        *v1alpha1.Pool
	cloud       *lossyCloud
	// otherHost has an address of the Pool, and is outside all source ranges.
	otherHost *lab.Host
	// permanentAddrs are the addresses of the Services that stay throughout.
	permanentAddrs []netip.Addr
	replicas       replicas
	// transientServices names the Services that come and go.
	transientServices []string
	servicesCreated   int
	// sourceRangesChecked names the Services whose source ranges have been tested. Each test waits for a timeout.
	sourceRangesChecked map[string]bool
	// counts holds the statistics that are logged at the end.
	counts map[string]int
}

func newTestCluster(t *testing.T) *testCluster {
	c := &testCluster{
		random:              rand.New(rand.NewPCG(*seed, 0)),
		counts:              map[string]int{},
		sourceRangesChecked: map[string]bool{},
	}
	c.Cluster = lab.Start(t, lab.Options{Nodes: 3, Node: lab.NodeOptions{Labels: announcerLabels}})
	c.announcers = slices.Clone(c.Nodes)
	backend := c.AddNode(t, lab.NodeOptions{})
	backend.AddPod(t, metav1.NamespaceDefault, "web")
	c.otherHost = c.AddHost(t, "printer", lab.LAN, otherHostAddr)
	for _, n := range c.Nodes {
		n.Listen(t, hostPort)
	}
	c.startCloud(t)
	flags := []string{"--default-method=pool", "--cloud=linode"}
	c.StartBerth(t, flags...)
	c.controllers = []*lab.Process{c.Controller, backend.StartController(t, "standby", flags...)}
	c.pool = newPool()
	c.Create(t, c.pool)
	for i, edit := range []func(*corev1.Service){nil, lab.DualStack, nil} {
		service := c.Deploy(t, fmt.Sprint("permanent", i), func(s *corev1.Service) {
			s.Spec.Selector = map[string]string{"app": "web"}
			if edit != nil {
				edit(s)
			}
		})
		families := service.Get(t).Spec.IPFamilies
		c.permanentAddrs = append(c.permanentAddrs, service.WaitAddresses(t, len(families))...)
	}
	c.deployReplicas(t)
	return c
}

func newPool() *v1alpha1.Pool {
	return &v1alpha1.Pool{
		ObjectMeta: metav1.ObjectMeta{Name: "lan"},
		Spec: v1alpha1.PoolSpec{
			Addresses: poolRanges,
			Placement: v1alpha1.Placement{NodeSelectors: []metav1.LabelSelector{{MatchLabels: announcerLabels}}},
		},
	}
}

func TestChaos(t *testing.T) {
	wanted, err := regexp.Compile(*only)
	requireNoError(t, err)
	chosen := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !wanted.MatchString(f.name) })
	if len(chosen) == 0 {
		t.Fatalf("-faults %s matches no fault", *only)
	}
	c := newTestCluster(t)
	c.LogOnFailure(t)
	t.Cleanup(func() {
		for _, name := range slices.Sorted(maps.Keys(c.counts)) {
			t.Logf("%6d %s", c.counts[name], name)
		}
	})
	watchStatuses(t, c.Cluster)
	c.checkSteadyState(t)

	// Every fault is injected once, in random order, before any is repeated.
	var remaining []int
	end := time.Now().Add(*duration)
	for round := 1; time.Now().Before(end) && !t.Failed(); round++ {
		if len(remaining) == 0 {
			remaining = c.random.Perm(len(chosen))
		}
		c.openGeneration(t)
		f := chosen[remaining[0]]
		remaining = remaining[1:]
		t.Run(fmt.Sprint(round, " ", f.name), func(t *testing.T) {
			c.counts["faults: "+f.name]++
			f.run(c, t)
		})
		c.checkSteadyState(t)
		c.checkConnections(t)
	}
	c.checkNothingIsLeft(t)
}
