//go:build e2e

// Package scenario supports the tests and the benchmark of berth migrate. A Scenario plays the operator, who runs the
// command and the scripts that it prints. A Client (client.go) checks that traffic is not interrupted meanwhile.
package scenario

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"berth.dev/berth/e2e/lab"
)

// Killed is the exit code of a berth migrate that KillAtInstruction has stopped.
const Killed = -1

// Scenario is a cluster in which another load balancer is replaced.
type Scenario struct {
	*lab.Cluster
	// Remote is the host from which a Client connects. If it is nil, the cluster's client host is used.
	Remote *lab.Host
	// KillAtInstruction kills berth migrate as soon as it prints commands for the operator.
	KillAtInstruction bool
	// AfterScript is called after the operator has run a script on a node. It may be nil.
	AfterScript func(node *lab.Node)
}

// Apply creates the objects in some YAML streams, and deletes them when the test ends.
func (s *Scenario) Apply(t *testing.T, manifests ...string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "objects.yaml")
	// Without the first separator, kubectl would take YAML that starts with a brace for JSON.
	WriteFile(t, file, "---\n"+strings.Join(manifests, "\n---\n"))
	s.Client.Run(t, "kubectl", "apply", "-f", file)
	t.Cleanup(func() { s.Client.Run(t, "kubectl", "delete", "--ignore-not-found", "--cascade=foreground", "-f", file) })
}

// WriteFile writes a file and its parent directories.
func WriteFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// Output is what berth migrate has printed, with each run of white space replaced by one space.
type Output struct {
	t    *testing.T
	text string
}

// Has fails the test unless the output contains each of the texts.
func (o Output) Has(texts ...string) {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(o.text, text) {
			o.t.Errorf("berth did not print %q", text)
		}
	}
}

// Migrate runs berth migrate, runs on the nodes the scripts that it prints, and requires an exit code.
func (s *Scenario) Migrate(t *testing.T, wantCode int, args ...string) Output {
	t.Helper()
	cmd := s.Client.Command(append([]string{lab.Berth, "migrate", "--timeout=90s"}, args...)...)
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		t.Fatalf("cannot start berth: %v", err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill() }) // Usually it has exited already.
	t.Log("$ berth migrate", strings.Join(args, " "))

	// An instruction is a heading that starts with "# ", and then commands up to an empty line.
	var words, instruction []string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		line := lines.Text()
		t.Log(line)
		words = append(words, strings.Fields(line)...)
		switch {
		case line != "" && (len(instruction) > 0 || strings.HasPrefix(line, "# ")):
			instruction = append(instruction, line)
		case len(instruction) > 0 && s.KillAtInstruction:
			_ = cmd.Process.Kill() // The exit code is checked below.
			instruction = nil
		case len(instruction) > 0:
			s.runOnNodes(t, instruction[0], strings.Join(instruction[1:], "\n"))
			instruction = nil
		}
	}

	_ = cmd.Wait() // The exit code says more than the error.
	if code := cmd.ProcessState.ExitCode(); code != wantCode {
		t.Fatalf("berth exited with %d, want %d", code, wantCode)
	}
	return Output{t: t, text: strings.Join(words, " ")}
}

// nodesInHeading captures the nodes on which an instruction is to be run.
var nodesInHeading = regexp.MustCompile(`As root on (.*?)(, one at a time)?:$`)

// runOnNodes runs a script on the nodes that its heading names, if any. These nodes share the file system of the
// machine that runs the test, so the script gets each node's own directory in place of /etc, and no systemctl.
func (s *Scenario) runOnNodes(t *testing.T, heading, commands string) {
	match := nodesInHeading.FindStringSubmatch(heading)
	if match == nil {
		return
	}
	for name := range strings.SplitSeq(match[1], ", ") {
		node := s.Node(name)
		toNodeDir := strings.NewReplacer("/etc/kubernetes", node.KubernetesDir(), "/etc/rancher", node.KubernetesDir())
		script := toNodeDir.Replace(commands)
		if strings.Contains(script, "/etc/") || strings.Contains(script, "/var/lib/") {
			t.Fatalf("this would change the machine's own files:\n%s", script)
		}
		node.Run(t, "sh", "-ec", "systemctl() { :; }\n"+script)
		if s.AfterScript != nil {
			s.AfterScript(node)
		}
	}
}

// TurnSteeringOff does what the guide advises before a rollback, and waits until no node steers new connections.
func (s *Scenario) TurnSteeringOff(t *testing.T) {
	t.Helper()
	for pool := range strings.FieldsSeq(s.Client.Run(t, "kubectl", "get", "pools.berth.dev", "-o", "name")) {
		s.Client.Run(t, "kubectl", "patch", pool, "--type=merge", "-p", `{"spec":{"steering":"Off"}}`)
	}
	lab.Eventually(t, "the nodes to stop steering", func() error {
		reports := s.Client.Run(t, "kubectl", "get", "nodereports", "-o", "jsonpath={.items[*].report.steering}")
		if strings.TrimSpace(reports) != "" {
			return fmt.Errorf("they report %s", reports)
		}
		return nil
	})
}

// RequireNoBerth checks that a rollback has left nothing of berth in the cluster or on the nodes.
func (s *Scenario) RequireNoBerth(t *testing.T) {
	t.Helper()
	objects := s.Client.Run(t, "kubectl", "get", "-A", "-o", "name",
		"pools,addresses,nodeservices,nodereports,bgprouters,daemonsets,deployments,configmaps,pods")
	if strings.Contains(objects, "berth") {
		t.Errorf("the cluster still has:\n%s", objects)
	}
	for _, node := range s.Nodes {
		network := node.Run(t, "nft", "list", "tables") + node.Run(t, "ip", "address")
		if strings.Contains(network, "berth") || strings.Contains(network, "169.254.77.") {
			t.Errorf("%s still has:\n%s", node.Name, network)
		}
	}
}
