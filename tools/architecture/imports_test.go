package architecture

import (
	"slices"
	"strings"
	"testing"
)

// layers lists the directories from the bottom up. A package may import from its own directory,
// and from the layers before its own. docs/design/architecture.md gives the reasons.
var layers = [][]string{
	{"api", "internal/base"},
	{"internal/core"},
	{"internal/bgpconfig", "internal/detect", "internal/sshclient"},
	{"internal/kube"},
	{"internal/cloud", "internal/node"},
	{"internal/ops", "internal/controller"},
	{"internal/cluster"},
	{"internal/cli"},
	{"cmd", "e2e", "tools"},
}

// pure lists the packages that only decide, and impure what they may not import.
var (
	pure = []string{
		"internal/core", "internal/node/failover/election", "internal/node/delivery", "internal/node/reachability",
		"internal/node/steering", "internal/base/format", "internal/base/collections", "internal/base/remedy",
	}
	impure = []string{
		"os", "syscall", "log", "net/http", "k8s.io/client-go", "sigs.k8s.io/controller-runtime",
		"golang.org/x/sys", "github.com/vishvananda", "github.com/google/nftables", "github.com/mdlayher",
		"internal/base/input", "internal/base/metrics", "internal/base/wait",
	}
)

// sharedOps lists the packages of ops that are not only a command.
var sharedOps = []string{"internal/ops/install", "internal/ops/image", "internal/ops/status"}

// sharedCloud lists the directories of cloud that are not one vendor's.
var sharedCloud = []string{"internal/cloud/reconciler", "internal/cloud/cloudtest"}

func within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") })
}

// layerOf returns the index of a package's layer, or -1, and its directory there.
func layerOf(path string) (int, string) {
	for layer, dirs := range layers {
		for _, dir := range dirs {
			if within(path, dir) {
				return layer, dir
			}
		}
	}
	return -1, ""
}

// component returns the first three elements of a path, such as internal/ops/doctor.
func component(path string) string {
	elements := strings.Split(path, "/")
	return strings.Join(elements[:min(3, len(elements))], "/")
}

// onlyForCLI reports whether a package is a daemon, a command or one vendor's cloud.
func onlyForCLI(path string) bool {
	switch {
	case within(path, "internal/ops"):
		return !within(path, sharedOps...)
	case within(path, "internal/cloud"):
		return path != "internal/cloud" && !within(path, sharedCloud...)
	}
	return within(path, "internal/controller", "internal/node/agent", "internal/node/vip")
}

// violation says why one package may not import another, or is empty. berth's paths are relative to the module.
func violation(importer, imported string) string {
	from, fromDir := layerOf(importer)
	to, toDir := layerOf(imported)
	mayUseAll := within(importer, "internal/cli", "e2e")
	switch {
	case within(importer, pure...) && within(imported, impure...):
		return "this package decides over plain values, and does no I/O"
	case to < 0:
		return ""
	case within(importer, pure...) && !within(imported, pure...):
		return "a package that does no I/O imports only others of that kind"
	case to >= from && toDir != fromDir:
		return "a package imports only from lower layers"
	case toDir == "internal/node" && fromDir != toDir && !mayUseAll:
		return "only cli imports the code that runs on a node"
	case onlyForCLI(imported) && component(importer) != component(imported) && !mayUseAll:
		return "only cli imports a daemon, a command or one vendor's cloud"
	}
	return ""
}

func TestImportsFollowTheLayers(t *testing.T) {
	for _, p := range list(t, "linux", "amd64", "...") {
		importer, ours := strings.CutPrefix(p.ImportPath, module)
		if !ours {
			continue
		}
		if layer, _ := layerOf(importer); layer < 0 {
			t.Errorf("%s is in no layer: add it to the table in imports_test.go", importer)
			continue
		}
		for _, imported := range p.Imports {
			if why := violation(importer, strings.TrimPrefix(imported, module)); why != "" {
				t.Errorf("%s imports %s: %s", importer, imported, why)
			}
		}
	}
}

func TestForbiddenImportsAreCaught(t *testing.T) {
	for _, pair := range [][2]string{
		{"internal/core/model", "internal/kube"},
		{"internal/core/plan", "k8s.io/client-go/rest"},
		{"internal/node/failover/election", "internal/node/netconf"},
		{"internal/node/agent", "internal/controller"},
		{"internal/node/agent", "internal/node/vip"},
		{"internal/controller", "internal/cloud/aws"},
		{"internal/cloud/aws", "internal/cloud/linode"},
		{"internal/ops/doctor", "internal/node/bgp"},
		{"internal/ops/doctor", "internal/ops/migrate"},
		{"internal/ops/migrate", "internal/cluster/ansible"},
		{"internal/cli", "e2e/lab"},
		{"api/v1alpha1", "internal/base/version"},
	} {
		if violation(pair[0], pair[1]) == "" {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}

func TestEveryPackageHasAComment(t *testing.T) {
	for _, p := range list(t, "linux", "amd64", "...") {
		if strings.HasPrefix(p.ImportPath, module) && p.Doc == "" {
			t.Errorf("%s has no package comment", p.ImportPath)
		}
	}
}
