package v1alpha1

import (
	"encoding/json"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestSteeringIsReadAsKubectlSendsIt(t *testing.T) {
	cases := map[string]Steering{`Off`: SteeringOff, `"Off"`: SteeringOff, `Auto`: SteeringAuto, ``: ""}
	for text, want := range cases {
		sent, err := yaml.ToJSON([]byte("steering: " + text))
		if err != nil {
			t.Fatal(err)
		}
		var spec PoolSpec
		if err := json.Unmarshal(sent, &spec); err != nil || spec.Steering != want {
			t.Errorf("steering: %s is read as %q, %v; want %q", text, spec.Steering, err, want)
		}
	}
}
