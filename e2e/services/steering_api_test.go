//go:build e2e

package services

import (
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/model"
)

// applySteering runs kubectl apply on the Pool lan, with spec.steering exactly as a user would type it.
func applySteering(t *testing.T, wantCode int, typed string, flags ...string) lab.Output {
	t.Helper()
	const manifest = `{apiVersion: berth.dev/v1alpha1, kind: Pool, metadata: {name: lan},
  spec: {addresses: [198.18.30.1], steering: %s}}`
	path := cluster.Path("steering.yaml")
	if err := os.WriteFile(path, fmt.Appendf([]byte("---\n"), manifest, typed), 0o600); err != nil {
		t.Fatal(err)
	}
	return cluster.Client.Expect(t, wantCode, append([]string{"kubectl", "apply", "-f", path}, flags...)...)
}

func TestSteeringOffNeedsNoQuotes(t *testing.T) {
	addr := ip("198.18.30.1")
	cluster.AddPool(t, "lan", addr.String())
	web := cluster.Deploy(t, "web", nil, n1)
	waitAddresses(t, web, addr)
	waitSteering := func(want v1alpha1.Steering) {
		t.Helper()
		lab.Eventually(t, "the Address to follow its Pool", func() error {
			get := []string{"kubectl", "get", "addresses.berth.dev", addr.String(), "-o=jsonpath={.spec.steering}"}
			if got := strings.TrimSpace(cluster.Client.Run(t, get...)); got != string(want) {
				return fmt.Errorf("it has steering %q, want %q", got, want)
			}
			return nil
		})
	}

	applySteering(t, 0, "Off")
	waitSteering(v1alpha1.SteeringOff)
	lab.Eventually(t, "the condition to say what is lost", func() error {
		message := web.WaitCondition(t, metav1.ConditionTrue, string(model.ReasonServing)).Message
		if !strings.Contains(message, "steering: Off") {
			return fmt.Errorf("it says %q", message)
		}
		return nil
	})
	cluster.Client.Berth(t, 0, "status").Has("default/web: Connections will not survive", "steering: Off")
	if events := listEvents(t, web); len(events) > 0 {
		t.Errorf("the Service has the Events %v", events)
	}

	applySteering(t, 0, "Auto")
	waitSteering("")
	applySteering(t, 0, "Off", "--server-side", "--force-conflicts")
	waitSteering(v1alpha1.SteeringOff)

	for _, typed := range []string{"On", `"off"`, "0", "{}", "[Off]"} {
		applySteering(t, 1, typed).Has("spec.steering", `supported values: "Auto", "Off"`)
	}
	waitAddresses(t, web, addr)
}

func TestLocalServicesWithDifferentPodsShareAnAddress(t *testing.T) {
	addr := ip("198.18.31.1")
	pool := cluster.AddPool(t, "lan", addr.String())
	shareLocal := combine(annotate(model.AnnotationShare, "edge"), lab.Local)
	web := cluster.Deploy(t, "web", shareLocal, n1)
	waitAddresses(t, web, addr)
	mail := cluster.Deploy(t, "mail", combine(shareLocal, withPorts(lab.TCP(25))), n2)
	waitAddresses(t, mail, addr)
	for port, svc := range map[uint16]*lab.Service{80: web, 25: mail} {
		if seen := waitReachable(t, svc, addr, port).Client; seen != cluster.Client.IPv4 {
			t.Errorf("the pod of %s saw %s, want the client's own %s", svc.Name, seen, cluster.Client.IPv4)
		}
		waitReady(t, svc, model.ReasonServing)
	}

	t.Log("without steering both keep the address, and the one with no pod on the holder says so")
	unserved := mail
	if cluster.WaitHolder(t, addr) == n2 {
		unserved = web
	}
	cluster.Update(t, pool, func() { pool.Spec.Steering = v1alpha1.SteeringOff })
	waitNotReady(t, unserved, model.ReasonNoEndpoints, "steering: Off", "stop sharing")
	waitAddresses(t, web, addr)
	waitAddresses(t, mail, addr)
}
