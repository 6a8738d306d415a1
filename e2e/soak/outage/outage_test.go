//go:build e2e

// Package outage tests what only shows after an address's lifetime has passed.
package outage

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/api/v1alpha1"
	"berth.dev/berth/internal/host"
	"berth.dev/berth/internal/lab"
	"berth.dev/berth/internal/model"
)

var outage = flag.Duration("outage", 10*time.Minute, "how long the API server stays down")

func TestMain(m *testing.M) { lab.Main(m, lab.Light, nil) }

// M07, M09
func TestALongAPIOutageAndAnAgentThatNeverReturns(t *testing.T) {
	announcers := map[string]string{"announce": "yes"}
	cluster := lab.Start(t, lab.Options{Nodes: 3, Node: lab.NodeOptions{Labels: announcers}})
	holders := slices.Clone(cluster.Nodes)
	backend := cluster.AddNode(t, lab.NodeOptions{})
	cluster.StartBerth(t)
	pool := &v1alpha1.Pool{ObjectMeta: metav1.ObjectMeta{Name: "lan"}}
	pool.Spec.Addresses, pool.Spec.NodeSelectors = []string{"198.18.1.1"}, []metav1.LabelSelector{{MatchLabels: announcers}}
	cluster.Create(t, pool)
	web := cluster.Deploy(t, "web", nil, backend)
	addr := web.WaitAddresses(t, 1)[0]
	for _, n := range holders {
		n.WaitAnswer(t, addr, 80)
	}
	answeredBy := func(n *lab.Node) func() error {
		return func() error {
			if names := cluster.Client.WhoAnswers(t, addr); !slices.Equal(names, []string{n.Name}) {
				return fmt.Errorf("%v answer", names)
			}
			return nil
		}
	}

	first := cluster.WaitHolder(t, addr)
	probe := cluster.Client.Probe(t, addr, 80)
	cluster.APIServer.Kill(t)
	lab.Throughout(t, *outage, "the holder to stay", answeredBy(first))
	first.Agent.Kill(t)
	lab.Throughout(t, host.Lifetime-host.RenewEvery-2*time.Second, "the kernel to answer alone", answeredBy(first))
	if report := probe.Stop(t); !report.Hitless() {
		t.Fatalf("the client noticed: %s", report)
	}

	var second *lab.Node
	lab.Eventually(t, "the address to expire and move", func() error {
		if second = cluster.WaitHolder(t, addr); second == first {
			return fmt.Errorf("it is still on %s", first.Name)
		}
		return nil
	})
	second.Agent.Restart(t)
	second.WaitAgent(t)
	second.PowerOff(t)
	cluster.Client.WaitAnswer(t, addr, 80)

	cluster.APIServer.Start(t)
	cluster.WaitAPI(t)
	web.WaitCondition(t, metav1.ConditionTrue, "")
	cluster.Deploy(t, "node", func(s *corev1.Service) { s.Annotations = map[string]string{model.AnnotationMethod: "node"} }, backend).
		WaitCondition(t, metav1.ConditionTrue, "")
}
