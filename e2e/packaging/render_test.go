//go:build e2e

package packaging

import (
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/ops/install"
)

// renderChart runs helm template with some values in YAML, and returns its output, including any error.
func renderChart(values string, flags ...string) (string, error) {
	args := []string{"template", "berth", chartDir, "--include-crds", "--values=-", "--kube-version=1.34.3"}
	cmd := exec.Command("helm", append(args, flags...)...)
	cmd.Stdin = strings.NewReader(values)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// parseObjects parses a YAML stream for comparison, and returns its objects by kind and name. It drops annotations,
// which are meant for deployment tools, and decodes the JSON of the settings, whose key order may differ.
func parseObjects(t *testing.T, stream string) map[string]any {
	objects := map[string]any{}
	for document := range strings.SplitSeq("\n"+stream, "\n---\n") {
		var object unstructured.Unstructured
		failIf(t, yaml.Unmarshal([]byte(document), &object.Object))
		if object.Object == nil {
			continue
		}
		object.SetAnnotations(nil)
		if data, isSettings := object.Object["data"].(map[string]any); isSettings {
			var settings map[string]any
			failIf(t, json.Unmarshal([]byte(data["settings.json"].(string)), &settings))
			object.Object["data"] = settings
		}
		objects[object.GetKind()+" "+object.GetName()] = object.Object
	}
	return objects
}

// everyValue sets each value of the chart that has an equivalent in berth install, and everyValueSpec is that
// equivalent.
const everyValue = `
image: {repository: registry.example.com/berth, tag: v1.2.3, pullSecret: pull}
pools: {default: {addresses: [192.0.2.200/29]}}
cloud: linode
clusterID: "007"
strictExclusion: true
apiServers: ["https://192.0.2.2:6443", "https://[2001:db8::2]:6443"]
extraClasses: [example.com/old]
controllerOnControlPlanes: true
standby: true
agentsAtOnce: 3
agentPort: 9781
controllerPort: 9782
metrics: {expose: true}`

var everyValueSpec = install.Spec{
	Pool:     []string{"192.0.2.200/29"},
	Topology: install.Topology{StandbyController: true, ExtraUnavailableAgents: 2, ControlPlaneOnly: true},
	Settings: install.Settings{
		Image:           "registry.example.com/berth:v1.2.3",
		ImagePullSecret: "pull",
		DefaultMethod:   "pool",
		Cloud:           "linode",
		ClusterID:       "007",
		StrictExclusion: true,
		APIServers:      []string{"https://192.0.2.2:6443", "https://[2001:db8::2]:6443"},
		ExtraClasses:    []string{"example.com/old"},
		AgentPort:       9781,
		ControllerPort:  9782,
		ExposeMetrics:   true,
	},
}

func TestTheChartRendersWhatInstallApplies(t *testing.T) {
	defaults := install.Settings{Image: "localhost/berth:dev", AgentPort: 7781, ControllerPort: 7782}
	tests := map[string]struct {
		values    string
		helmFlags []string
		spec      install.Spec
	}{
		"defaults": {spec: install.Spec{Settings: defaults}},
		"an old cluster": {
			helmFlags: []string{"--kube-version=v1.25.16+k3s4"},
			spec:      install.Spec{Settings: defaults, Topology: install.Topology{NoAdmissionPolicy: true}},
		},
		"every value": {values: everyValue, spec: everyValueSpec},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			rendered, err := renderChart(test.values, test.helmFlags...)
			if err != nil {
				t.Fatal(rendered)
			}
			// The chart always stores the image's tag. berth install does so only if it is not the binary's own.
			test.spec.Tag = "another"
			var installed strings.Builder
			failIf(t, test.spec.WriteYAML(&installed))

			if diff := cmp.Diff(parseObjects(t, installed.String()), parseObjects(t, rendered)); diff != "" {
				t.Errorf("-install +chart:\n%s", diff)
			}
		})
	}
}

func TestThePrometheusOperatorGetsItsObjects(t *testing.T) {
	rendered, err := renderChart("metrics: {prometheusOperator: true, labels: {release: mine}}")
	if err != nil {
		t.Fatal(rendered)
	}
	objects := parseObjects(t, rendered)
	for name, want := range map[string]string{
		"PodMonitor berth":      `"release":"mine"`,
		"PrometheusRule berth":  "{{ $labels.pool }}",
		"DaemonSet berth-agent": "--health-address=:7781",
	} {
		text, _ := json.Marshal(objects[name])
		if !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %s, among %v", name, want, slices.Sorted(maps.Keys(objects)))
		}
	}
}

func TestAPoolsSteeringOffNeedsNoQuotes(t *testing.T) {
	out, err := renderChart("pools: {lan: {addresses: [192.0.2.1], steering: Off}}")
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	rendered, err := json.Marshal(parseObjects(t, out)["Pool lan"])
	failIf(t, err)
	var pool v1alpha1.Pool
	failIf(t, json.Unmarshal(rendered, &pool))
	if pool.Spec.Steering != v1alpha1.SteeringOff {
		t.Errorf("the chart renders %s", rendered)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for values, want := range map[string]string{
		"pool: {a: {addresses: [192.0.2.1]}}":                "pool",
		"pools: {a: {address: 192.0.2.1}}":                   "addresses",
		"pools: {a: {addresses: [192.0.2.1], steering: On}}": "steering",
		"defaultMethod: nodes":                               "defaultMethod",
		"clusterID: $(HOME)":                                 "clusterID",
		"image: {repository: berth}":                         "repository",
		"agentPort: 7782":                                    "give each its own",
	} {
		out, err := renderChart(values)
		if err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, and not %q in:\n%.500s", values, err, want, out)
		}
	}
}
