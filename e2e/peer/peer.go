//go:build e2e

// Package peer locates and sets up the load balancers that the benchmarks compare berth with: the real MetalLB and
// kube-vip. They are not part of the lab, so environment variables give the paths of their binaries.
package peer

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"berth.dev/berth/e2e/lab"
)

// Program is another load balancer. The value names the environment variable that gives its path.
type Program string

// MetalLB's path is a directory that contains speaker, controller and crds. kube-vip's path is its binary.
// EarlierBerth's is the binary of an earlier commit of berth itself.
const (
	EarlierBerth Program = "BERTH_BENCH_EARLIER"
	MetalLB      Program = "BERTH_BENCH_METALLB"
	KubeVIP      Program = "BERTH_BENCH_KUBE_VIP"
)

// Two runs of one program differ, so a comparison allows this much.
const (
	// OutageNoise is three of the client's intervals. Outages that differ by less cannot be told apart.
	OutageNoise = 15 * time.Millisecond
	// CostNoise is the factor allowed for idle CPU and memory.
	CostNoise = 1.1
)

// MetalLBNamespace is where the benchmarks put MetalLB's objects.
const MetalLBNamespace = "metallb-system"

// Path returns the program's path, or that of a file in its directory.
func (p Program) Path(file ...string) string {
	return filepath.Join(append([]string{os.Getenv(string(p))}, file...)...)
}

// Missing says why the program cannot run on this machine, or returns "" if it can.
func (p Program) Missing() string {
	if p.Path() == "" {
		return string(p) + " is not set"
	}
	files := []string{""}
	if p == MetalLB {
		files = []string{"speaker", "controller", "crds"}
	}
	for _, file := range files {
		if _, err := os.Stat(p.Path(file)); err != nil {
			return string(p) + ": " + err.Error()
		}
	}
	return ""
}

// InstallMetalLBCRDs creates MetalLB's namespace and installs its CRDs.
func InstallMetalLBCRDs(t *testing.T, cluster *lab.Cluster) {
	t.Helper()
	cluster.AddNamespace(t, MetalLBNamespace, nil)
	cluster.Client.Run(t, "kubectl", "apply", "--server-side", "-f", MetalLB.Path("crds"))
	cluster.Client.Run(t, "kubectl", "wait", "--for=condition=Established", "crd", "--all")
}

// MemberlistKey writes the key with which MetalLB's speakers authenticate each other, and returns its directory.
func MemberlistKey(t *testing.T, cluster *lab.Cluster) string {
	t.Helper()
	if err := os.WriteFile(cluster.Path("secretkey"), []byte("a key for the lab"), 0o600); err != nil {
		t.Fatal(err)
	}
	return cluster.Path("")
}
