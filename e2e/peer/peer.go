//go:build e2e

// Package peer finds the real MetalLB and kube-vip, which the benchmarks take by path.
package peer

import (
	"os"
	"path/filepath"
	"testing"

	"berth.dev/berth/e2e/lab"
)

// Program is a peer, as the variable that gives its path.
type Program string

// The peers. MetalLB's path is a directory with speaker, controller and crds.
const (
	MetalLB Program = "BERTH_BENCH_METALLB"
	KubeVIP Program = "BERTH_BENCH_KUBE_VIP"
)

// MetalLBNamespace is where the benchmarks put MetalLB's objects.
const MetalLBNamespace = "metallb-system"

// Path is that of the peer, or of a file in its directory.
func (p Program) Path(file ...string) string {
	return filepath.Join(append([]string{os.Getenv(string(p))}, file...)...)
}

// Missing says what the peer lacks on this machine, if anything.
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

// AddMetalLBKinds creates MetalLB's namespace and its own CRDs.
func AddMetalLBKinds(t *testing.T, cluster *lab.Cluster) {
	t.Helper()
	cluster.AddNamespace(t, MetalLBNamespace, nil)
	cluster.Client.Run(t, "kubectl", "apply", "--server-side", "-f", MetalLB.Path("crds"))
	cluster.Client.Run(t, "kubectl", "wait", "--for=condition=Established", "crd", "--all")
}

// MemberlistKey writes the key of MetalLB's speakers, and returns its directory.
func MemberlistKey(t *testing.T, cluster *lab.Cluster) string {
	t.Helper()
	if err := os.WriteFile(cluster.Path("secretkey"), []byte("a key for the lab"), 0o600); err != nil {
		t.Fatal(err)
	}
	return cluster.Path("")
}
