//go:build e2e

package peers

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/e2e/peer"
	"berth.dev/berth/internal/core/model"
)

const (
	berth = "berth"
	// berthNftables is berth on a cluster whose kube-proxy is in nftables mode.
	berthNftables = "berth (nftables)"
	earlierBerth  = "earlier berth"
	metalLB       = "MetalLB"
	kubeVIP       = "kube-vip"
	keepalived    = "keepalived"
	// floor is no load balancer: the test assigns the address and writes the status itself. It shows the least time
	// that any tool could take.
	floor = "floor"
)

// tool is a load balancer under comparison.
type tool struct {
	// missing says what the tool lacks on this machine, or returns "".
	missing func() string
	start   func(t *testing.T, r *toolRun)
	// ready, unless nil, waits for a node's daemon after it starts.
	ready func(t *testing.T, n *lab.Node, daemon *lab.Process)
	// handOver asks a holder to give up its addresses. undo lets it hold addresses again.
	handOver func(t *testing.T, n *lab.Node, daemon *lab.Process) (undo func())
	// place, unless nil, binds addresses before their Services exist.
	place func(t *testing.T, addrs []netip.Addr)
	// needsStatus is true if the test must write the Services' status, because the tool does not.
	needsStatus bool
	// movesBack is true if an address returns to a node that comes back.
	movesBack bool
	// isBerth is true for every build of berth, and steers for the one under test.
	isBerth, steers bool
	// binary, unless empty, is the build of berth to run. proxyMode, unless empty, is kube-proxy's mode.
	binary, proxyMode string
}

// berthTool completes the description of a build of berth.
func berthTool(t tool) tool {
	t.start = startBerth
	t.ready = waitBerthReady
	t.handOver = exclude
	t.isBerth = true
	return t
}

var tools = map[string]tool{
	berth:         berthTool(tool{missing: nothingMissing, steers: true}),
	berthNftables: berthTool(tool{missing: nothingMissing, steers: true, proxyMode: "nftables"}),
	earlierBerth:  berthTool(tool{missing: peer.EarlierBerth.Missing, binary: peer.EarlierBerth.Path()}),
	metalLB: {
		missing:   peer.MetalLB.Missing,
		start:     startMetalLB,
		ready:     waitMetalLBReady,
		handOver:  exclude,
		movesBack: true,
	},
	kubeVIP:    {missing: peer.KubeVIP.Missing, start: startKubeVIP, handOver: terminate},
	keepalived: {missing: keepalivedMissing, start: startKeepalived, handOver: terminate, needsStatus: true},
	floor: {
		missing:     nothingMissing,
		start:       func(*testing.T, *toolRun) {},
		place:       assignAddresses,
		needsStatus: true,
	},
}

func nothingMissing() string { return "" }

func keepalivedMissing() string {
	if _, err := exec.LookPath("keepalived"); err != nil {
		return "the package keepalived is not installed"
	}
	return ""
}

// exclude gives the node the label that excludes it from load balancing, and returns a function that removes it.
func exclude(t *testing.T, n *lab.Node, _ *lab.Process) func() {
	return n.Label(t, model.LabelExcludeFromLoadBalancers, "")
}

// terminate stops the daemon with SIGTERM, and returns a function that starts it again.
func terminate(t *testing.T, _ *lab.Node, daemon *lab.Process) func() {
	daemon.Stop(t)
	return func() { daemon.Start(t) }
}

func (r *toolRun) startDaemons(start func(n *lab.Node) *lab.Process) {
	r.daemons = map[*lab.Node]*lab.Process{}
	for _, n := range holders {
		r.daemons[n] = start(n)
	}
}

func assignAddresses(t *testing.T, addrs []netip.Addr) {
	runIPBatch(t, holders[0].Host, addrs, "address add %s/32 dev eth0")
}

// runIPBatch runs one ip(8) subcommand for each address. format has one %s, for the address.
func runIPBatch(t *testing.T, h *lab.Host, addrs []netip.Addr, format string) {
	var lines strings.Builder
	for _, addr := range addrs {
		fmt.Fprintf(&lines, format+"\n", addr)
	}
	h.Run(t, "ip", "-batch", writeFile(t, "batch", lines.String()))
}

func writeFile(t *testing.T, name, content string) string {
	if err := os.WriteFile(cluster.Path(name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return cluster.Path(name)
}

func startBerth(t *testing.T, r *toolRun) {
	cluster.StartBerth(t)
	r.startDaemons(func(n *lab.Node) *lab.Process { return n.Agent })
	pool := &v1alpha1.Pool{ObjectMeta: metav1.ObjectMeta{Name: "bench"}}
	pool.Spec.Addresses = []string{addressRange()}
	pool.Spec.NodeSelectors = []metav1.LabelSelector{{MatchLabels: holderLabels}}
	cluster.Create(t, pool)
}

func addressRange() string {
	return fmt.Sprintf("%s-%s", subnet.Addr().Next(), netipx.PrefixLastIP(subnet))
}

func waitBerthReady(t *testing.T, n *lab.Node, _ *lab.Process) {
	lab.Eventually(t, n.Name+"'s agent to see that it forwards", func() error {
		state, err := os.ReadFile(filepath.Join(n.StateDir, "agent.json"))
		if err == nil && !strings.Contains(string(state), `"forwarding":true`) {
			err = errors.New("its state file does not say so")
		}
		return err
	})
	n.WaitAgent(t)
}

func startMetalLB(t *testing.T, r *toolRun) {
	peer.InstallMetalLBCRDs(t, cluster)
	createMetalLBObject(t, "kind: IPAddressPool\nspec: {addresses: ["+addressRange()+"]}")
	createMetalLBObject(t, `kind: L2Advertisement
spec: {interfaces: [eth0], nodeSelectors: [{matchLabels: {announce: "yes"}}]}`)

	start := func(h *lab.Host, program string, flags ...string) *lab.Process {
		name := program + "-" + h.Name
		createMetalLBPod(t, name, program, h.IPv4)
		kubeconfig := cluster.AuditedKubeconfig(t, "metallb-"+name)
		argv := []string{
			"env", "KUBECONFIG=" + kubeconfig, peer.MetalLB.Path(program), "--namespace", peer.MetalLBNamespace,
			"--pod-name", name,
		}
		return h.Start(t, program, append(argv, flags...)...)
	}
	start(cluster.Control, "controller", "--webhook-mode=disabled")
	secret := peer.MemberlistKey(t, cluster)
	r.startDaemons(func(n *lab.Node) *lab.Process {
		return start(n.Host, "speaker", "--node-name", n.Name, "--ml-bindaddr", n.IPv4.String(), "--ml-bindport=7946",
			"--ml-labels=component=speaker", "--ml-secret-key-path", secret)
	})
	for _, n := range holders {
		waitMetalLBReady(t, n, r.daemons[n])
	}
}

// createMetalLBObject creates a MetalLB object called bench from its kind and spec.
func createMetalLBObject(t *testing.T, text string) {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte("apiVersion: metallb.io/v1beta1\n"+text), &object); err != nil {
		t.Fatal(err)
	}
	object.SetName("bench")
	object.SetNamespace(peer.MetalLBNamespace)
	cluster.Create(t, &object)
}

// createMetalLBPod creates the Pod object by which one of MetalLB's processes finds itself and is found by the others.
func createMetalLBPod(t *testing.T, name, component string, addr netip.Addr) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:      name,
			Namespace: peer.MetalLBNamespace,
			Labels:    map[string]string{"component": component},
		},
	}
	pod.Spec.Containers = []corev1.Container{{Name: component, Image: lab.WebImage}}
	lab.Eventually(t, "the namespace's service account", func() error {
		key := client.ObjectKey{Namespace: peer.MetalLBNamespace, Name: "default"}
		return cluster.Kube.Get(t.Context(), key, &corev1.ServiceAccount{})
	})
	cluster.Create(t, pod)
	cluster.UpdateStatus(t, pod, func() { pod.Status.PodIP = addr.String() })
}

// waitMetalLBReady waits until the speaker has logged, since it last started, that it has its configuration and has
// found the other speakers.
func waitMetalLBReady(t *testing.T, n *lab.Node, speaker *lab.Process) {
	lab.Within(t, 3*time.Minute, n.Name+"'s speaker", func() error {
		log := speaker.LogSinceStart()
		if !strings.Contains(log, "config reloaded") || strings.Count(log, "NodeJoin") < len(holders) {
			return fmt.Errorf("it logged:\n%s", log[max(0, len(log)-2000):])
		}
		return nil
	})
}

func startKubeVIP(t *testing.T, r *toolRun) {
	r.startDaemons(func(n *lab.Node) *lab.Process { return startKubeVIPOn(t, n, "--services") })
}

func startKubeVIPOn(t *testing.T, n *lab.Node, flags ...string) *lab.Process {
	argv := []string{
		peer.KubeVIP.Path(), "manager", "--arp", "--leaderElection", "--interface=eth0", "--nodeName", n.Name,
		"--k8sConfigPath", cluster.AuditedKubeconfig(t, "kube-vip-"+n.Name),
	}
	return n.Start(t, "kube-vip", append(argv, flags...)...)
}

// keepalivedConfig is keepalived's fastest configuration: 50 ms advertisements, priorities that leave almost no
// skew time, and no preemption.
const keepalivedConfig = `global_defs {
  vrrp_version 3
}
vrrp_instance bench {
  state BACKUP
  nopreempt
  interface eth0
  virtual_router_id 7
  priority %d
  advert_int 0.05
  virtual_ipaddress {
%s  }
}
`

func startKeepalived(t *testing.T, r *toolRun) {
	var addresses strings.Builder
	addr := r.next
	for range r.fixedAddresses {
		fmt.Fprintf(&addresses, "    %s/32\n", addr)
		addr = addr.Next()
	}
	priority := 254
	r.startDaemons(func(n *lab.Node) *lab.Process {
		priority -= 8
		config := writeFile(t, "keepalived-"+n.Name, fmt.Sprintf(keepalivedConfig, priority, &addresses))
		// The state directory is emptied by a power cut, as /run is.
		pid := filepath.Join(n.StateDir, "keepalived")
		return n.Start(t, "keepalived", "sh", "-c", `mkdir -p "$1" && shift && exec "$@"`, "sh", n.StateDir,
			"keepalived", "--dont-fork", "--vrrp", "--log-console", "--no-syslog", "--use-file", config,
			"--pid", pid+".pid", "--vrrp_pid", pid+"-vrrp.pid")
	})
}
