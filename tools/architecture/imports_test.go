package architecture

import (
	"slices"
	"strings"
	"testing"
)

type layer int

const (
	unplaced layer = iota
	core
	edge
	workflow
	output
	commands
	program
	tooling
)

// layers places each directory of internal, with all below it.
var layers = map[layer][]string{
	tooling:  {"lab", "architecture", "release"},
	commands: {"cli"},
	output:   {"ui"},
	workflow: {"controller", "agent", "vip", "doctor", "bootstrap", "migrate", "move"},
	edge:     {"api", "metrics", "pause", "kube", "install", "image", "status", "survey", "hold", "l2", "bgp", "host", "provider", "cloud", "remote", "inventory", "clusterspec", "kubevip"},
	core:     {"plan", "elect", "delivery", "ipam", "model", "phrase", "version"},
}

// impure lists what the core may not import.
var impure = []string{
	"os", "syscall", "log", "net/http", "k8s.io/client-go", "sigs.k8s.io/controller-runtime",
	"golang.org/x/sys", "github.com/vishvananda", "github.com/google/nftables", "github.com/mdlayher",
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// place returns a package's layer, and its directory in internal.
func place(path string) (layer, string) {
	if within(path, module+"cmd") {
		return program, ""
	}
	if within(path, module+"e2e") {
		return tooling, ""
	}
	for l, dirs := range layers {
		if i := slices.IndexFunc(dirs, func(dir string) bool { return within(path, module+"internal/"+dir) }); i >= 0 {
			return l, dirs[i]
		}
	}
	return unplaced, ""
}

// objection says why one package may not import another, or is empty.
func objection(importer, imported string) string {
	from, fromDir := place(importer)
	to, toDir := place(imported)
	isCloud := strings.HasPrefix(imported, module+"internal/cloud/") && imported != module+"internal/cloud/cloudtest"
	switch {
	case from == core && slices.ContainsFunc(impure, func(dir string) bool { return within(imported, dir) }):
		return "the core decides over plain values, and does no I/O"
	case to > from:
		return "imports point down"
	case from == workflow && to == workflow && fromDir != toDir:
		return "workflows do not import each other; move what they share to an edge"
	case isCloud && from < commands && !within(importer, imported) && !within(imported, importer):
		return "only cli knows the clouds"
	}
	return ""
}

func TestImportsPointDown(t *testing.T) {
	for _, p := range list(t, "linux", "amd64", "...") {
		if !strings.HasPrefix(p.ImportPath, module) {
			continue
		}
		if l, _ := place(p.ImportPath); l == unplaced {
			t.Errorf("%s is in no layer: add it to the table in imports_test.go", p.ImportPath)
			continue
		}
		for _, imported := range p.Imports {
			if why := objection(p.ImportPath, imported); why != "" {
				t.Errorf("%s imports %s: %s", p.ImportPath, imported, why)
			}
		}
	}
}

func TestForbiddenImportsAreCaught(t *testing.T) {
	const in = module + "internal/"
	for importer, imported := range map[string]string{
		in + "model":      in + "kube",
		in + "plan":       "k8s.io/client-go/rest",
		in + "agent":      in + "controller",
		in + "controller": in + "provider/aws",
		in + "cli":        in + "lab",
	} {
		if objection(importer, imported) == "" {
			t.Errorf("%s may import %s", importer, imported)
		}
	}
}
