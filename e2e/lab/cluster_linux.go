package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/api/v1alpha1"
)

const (
	podRange4     = "198.19.0.0/17"
	podRange6     = "2001:db8:42::/48"
	serviceRange4 = "198.19.128.0/17"
	serviceRange6 = "2001:db8:43::/112"
	// apiServiceAddress is the cluster IP of the Service default/kubernetes.
	apiServiceAddress = "198.19.128.1"
	adminGroup        = "system:masters"
)

// Options describe a cluster.
type Options struct {
	// Nodes is how many nodes to start with; AddNode adds more.
	Nodes int
	// Node describes each of them.
	Node NodeOptions
	// APIOnly leaves out the controller manager and kube-proxy: no traffic flows, no EndpointSlices
	// appear and nothing collects garbage.
	APIOnly bool
	// RunPods adds the scheduler and a stand-in for each kubelet to the light tier. The stand-in runs pods of
	// WebImage. It also runs berth's own pods, as host processes with their service accounts' tokens, so that
	// `berth install` works.
	RunPods bool
	// Programs maps further image names to the commands that the stand-in kubelet runs in their place.
	Programs map[string][]string
	// Binary is the path of another build of berth, for StartBerth, StartController and StartAgent to run.
	Binary string
	// IPv4Only gives Services no IPv6 range.
	IPv4Only bool
	// APIServerFlags are extra flags for kube-apiserver.
	APIServerFlags []string
}

// Cluster is a running cluster and its network. Calls that add or remove hosts, or switch their power, must not run
// in parallel.
type Cluster struct {
	// Kube, Clientset, Config and the file Kubeconfig act as the administrator.
	Kube       client.WithWatch
	Clientset  kubernetes.Interface
	Config     *rest.Config
	Kubeconfig string
	// Server is the API server's URL.
	Server string

	// Client is the host on which the test itself runs. Router joins the networks. Control runs the control
	// plane, and is not a node.
	Client, Router, Control *Host
	Nodes                   []*Node
	// GuestClient is a second client, inside the guest of StartGuest. Its kernel has VLANs and SCTP.
	GuestClient *Host

	// Etcd and APIServer can be frozen, stopped and started like any process.
	Etcd, APIServer *Process
	// Controller is set by StartBerth.
	Controller *Process

	// SSHKey and KnownHosts are the files with which to log in as root to the machines of StartMachines.
	SSHKey, KnownHosts string

	tier    Tier
	options Options
	dir     string
	ca      *keyPair
	guest   *guest
	hosts   []*Host
	// podCount counts the pods created so far, to give each a unique name and namespace.
	podCount atomic.Int64

	// joinCommand and certificateKey are what KubeadmInit leaves for KubeadmJoin.
	joinCommand    []string
	certificateKey string
}

// Start starts a cluster of the light tier, which runs until t ends. Only one can run at a time.
func Start(t T, options Options) *Cluster {
	t.Helper()
	c := newCluster(t, Light, options)
	c.startLightControlPlane(t)
	if options.RunPods {
		c.startScheduler(t)
	}
	for range options.Nodes {
		c.addNode(t, options.Node)
	}
	c.waitReady(t)
	return c
}

func (c *Cluster) startLightControlPlane(t T) {
	// Without kubelets, this controller and TaintNodesByCondition would find every node dead and keep it tainted.
	c.startControlPlane(t, "*,-node-lifecycle-controller",
		"--disable-admission-plugins=TaintNodesByCondition,ServiceAccount")
}

// newCluster creates the cluster's directory and network, which every tier needs.
func newCluster(t T, tier Tier, options Options) *Cluster {
	t.Helper()
	if repository() == "" {
		t.Fatalf("the lab runs only inside its namespaces: call lab.Main from TestMain")
	}
	log.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp(runDir, "cluster")
	noError(t, err, "create the cluster's directory")
	t.Cleanup(func() { noError(t, os.RemoveAll(dir), "remove the cluster's directory") })

	c := &Cluster{tier: tier, options: options, dir: dir}
	c.startNetwork(t)
	return c
}

// startControlPlane starts etcd and the API server on the control host, and waits for them. Unless the cluster is
// APIOnly, it then starts the controller manager, with controllers as its --controllers flag.
func (c *Cluster) startControlPlane(t T, controllers string, apiFlags ...string) {
	const etcd = "http://127.0.0.1:2379"
	c.Control = c.addHost(t, "control", controlNumber, LAN)
	c.Server = fmt.Sprintf("https://%s:6443", c.Control.IPv4)
	c.createPKI(t)
	c.UseKubeconfig(t, c.KubeconfigFor(t, "admin", adminGroup))
	serviceRanges := serviceRange4 + "," + serviceRange6
	if c.options.IPv4Only {
		serviceRanges = serviceRange4
	}

	c.Etcd = c.Control.Start(t, "etcd", "etcd",
		"--data-dir", c.Path("etcd"),
		"--log-level=warn",
		"--listen-client-urls", etcd,
		"--advertise-client-urls", etcd,
		"--listen-peer-urls=http://127.0.0.1:2380")
	c.Etcd.waitUntil(t, func() error { return c.Control.checkHealth(etcd + "/health") })

	argv := []string{
		"kube-apiserver",
		"--etcd-servers", etcd,
		"--advertise-address", c.Control.IPv4.String(),
		"--service-cluster-ip-range", serviceRanges,
		"--allow-privileged",
		"--tls-cert-file", c.Path("api.crt"),
		"--tls-private-key-file", c.Path("api.key"),
		"--client-ca-file", c.Path("ca.crt"),
		"--kubelet-client-certificate", c.Path("api.crt"),
		"--kubelet-client-key", c.Path("api.key"),
		"--kubelet-preferred-address-types=InternalIP",
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file", c.Path("accounts.key"),
		"--service-account-signing-key-file", c.Path("accounts.key"),
		"--audit-policy-file", c.save(t, "audit.yaml", []byte(auditPolicy)),
		"--audit-log-path", c.Path(auditLog),
		"--audit-log-maxsize=10000",
	}
	argv = slices.Concat(argv, apiFlags, c.options.APIServerFlags)
	c.APIServer = c.Control.Start(t, "kube-apiserver", argv...)
	c.WaitAPI(t)
	if c.options.APIOnly {
		return
	}

	c.Control.Start(t, "kube-controller-manager", "kube-controller-manager",
		"--kubeconfig", c.Kubeconfig,
		"--controllers", controllers,
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=500",
		"--kube-api-burst=1000",
		"--flex-volume-plugin-dir", c.Path("flex"),
		"--root-ca-file", c.Path("ca.crt"),
		"--service-account-private-key-file", c.Path("accounts.key"))
}

// UseKubeconfig points the cluster's clients at the cluster that a kubeconfig names.
func (c *Cluster) UseKubeconfig(t T, path string) {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", path)
	noError(t, err, "read "+path)
	config.QPS = -1 // Turn off client-side rate limiting.
	c.Kubeconfig = path
	c.Config = config
	c.Server = config.Host

	types := runtime.NewScheme()
	noError(t, scheme.AddToScheme(types), "register Kubernetes' kinds")
	noError(t, v1alpha1.AddToScheme(types), "register berth's kinds")
	c.Kube, err = client.NewWithWatch(config, client.Options{Scheme: types})
	noError(t, err, "create a client")
	c.Clientset, err = kubernetes.NewForConfig(config)
	noError(t, err, "create a clientset")
}

// WaitAPI waits until the API server is ready, as after a restart.
func (c *Cluster) WaitAPI(t T) {
	t.Helper()
	c.APIServer.waitUntil(t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// waitReady waits until every node's kube-proxy forwards and the controller manager works. The sign of the latter
// is that it has created the default ServiceAccount.
func (c *Cluster) waitReady(t T) {
	t.Helper()
	if c.options.APIOnly {
		return
	}
	for _, n := range c.Nodes {
		n.WaitProxy(t)
	}
	Within(t, 3*Timeout, "the controller manager", func() error {
		key := client.ObjectKey{Namespace: corev1.NamespaceDefault, Name: "default"}
		return c.Kube.Get(context.Background(), key, &corev1.ServiceAccount{})
	})
}

func (c *Cluster) startScheduler(t T) {
	c.Control.Start(t, "kube-scheduler", "kube-scheduler",
		"--kubeconfig", c.Kubeconfig, "--leader-elect=false", "--secure-port=0")
}

// Path returns the path of a file in the cluster's directory. Every host sees that directory, and it is removed
// with the cluster.
func (c *Cluster) Path(name string) string { return filepath.Join(c.dir, name) }

// save writes a file in the cluster's directory, and returns its path.
func (c *Cluster) save(t T, name string, data []byte) string {
	noError(t, writeFile(c.Path(name), data, 0o600), "write "+name)
	return c.Path(name)
}
