// Command demo starts a real cluster in the lab, installs berth, and shows a Service getting an address, and a
// download surviving the loss of the node that announces it. `make demo` runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/cli/ui"
)

const pool = "198.18.1.10-198.18.1.19"

func main() {
	keep := flag.Bool("keep", false, "leave the cluster up, with a shell on its network")
	flag.Parse()
	lab.Enter(lab.Light)
	ok := lab.Run(func(t lab.T) {
		d := &demo{t: t}
		d.startCluster()
		d.showPending()
		d.showNodeAddresses()
		addr := d.showPoolAddress()
		failed := d.showFailover(addr)
		if *keep {
			failed.PowerOn(t)
			d.shell(addr)
		}
		// Exit without the cleanups. The kernel removes everything with the namespaces, and is faster.
		d.heading("Done. The cluster is removed, and this machine's network is unchanged.")
		os.Exit(0)
	})
	if !ok {
		os.Exit(1)
	}
}

// demo runs the steps. Each prints a heading, and then the commands that it runs with their output.
type demo struct {
	t       lab.T
	cluster *lab.Cluster
}

func (d *demo) heading(text string) {
	if ui.StyleOf(os.Stdout).Color {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	fmt.Printf("\n%s\n", text)
}

// run shows a command, and runs it on the client.
func (d *demo) run(line string) {
	fmt.Println("$", line)
	cmd := d.cluster.Client.Command(strings.Fields(line)...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		d.t.Fatalf("%s: %v", line, err)
	}
}

func (d *demo) startCluster() {
	d.heading("1. Start Kubernetes on three nodes, in private network namespaces")
	fmt.Println("etcd, the control plane and kube-proxy are real. The lab stands in for the kubelets.")
	d.cluster = lab.Start(d.t, lab.Options{Nodes: 3, RunPods: true})
	d.cluster.LogOnFailure(d.t)
	d.run("kubectl get nodes -o custom-columns=NAME:.metadata.name,ADDRESS:.status.addresses[0].address")
}

func (d *demo) showPending() {
	d.heading("2. Create a LoadBalancer Service. Without berth, it stays pending")
	fmt.Println("A web server has three replicas, one on each node.")
	for _, n := range d.cluster.Nodes {
		n.AddPod(d.t, corev1.NamespaceDefault, "web")
	}
	d.run("kubectl create service loadbalancer web --tcp=80:8080")
	d.run("kubectl get service web")
}

func (d *demo) showNodeAddresses() {
	d.heading("3. Install berth. With no configuration, the Service answers on the nodes' addresses")
	d.run("berth install")
	d.fetch("web")
}

func (d *demo) showPoolAddress() netip.Addr {
	d.heading("4. Add a Pool. A new Service gets an address from it, and the first Service keeps its addresses")
	d.run("berth install --pool " + pool)
	d.run("kubectl expose service web --name=shop --type=LoadBalancer --port=80 --target-port=8080")
	addr := d.fetch("shop")
	d.run("berth status")
	return addr
}

// fetch waits for berth to serve a Service, and gets the pod's page from its first address.
func (d *demo) fetch(name string) netip.Addr {
	service := d.cluster.Service(corev1.NamespaceDefault, name)
	service.WaitCondition(d.t, metav1.ConditionTrue, "")
	addr := lab.Addresses(service.Get(d.t))[0]
	d.cluster.Client.WaitAnswer(d.t, addr, 80)
	d.run("kubectl get service " + name)
	d.curl(addr)
	return addr
}

func (d *demo) curl(addr netip.Addr) { d.run("curl -sS --max-time 5 http://" + addr.String()) }

// shell runs an interactive shell on the client, and returns when the user leaves it.
func (d *demo) shell(addr netip.Addr) {
	d.heading("All nodes are running again, and this shell is on the client. Type exit to remove the cluster.")
	fmt.Printf(`Try:
  berth status --watch
  curl %s
  kubectl create deployment demo --image=%s
  kubectl expose deployment demo --type=LoadBalancer --port=80 --target-port=8080
  ip netns exec n1 ip address              # any command on a node
  ip -n switch link set n1.eth0 down       # unplug it; "up" plugs it in again
`, addr, lab.WebImage)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C must reach only the shell, not end the demo.
	cmd := d.cluster.Client.Command("bash", "--norc")
	cmd.Env = append(cmd.Env, "PS1=lab$ ", "HISTFILE="+d.cluster.Path("history"))
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	// Ignore the shell's exit code, which is only that of the user's last command.
	err := cmd.Run()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		d.t.Fatalf("start a shell: %v", err)
	}
}
