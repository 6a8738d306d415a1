//go:build e2e

package failover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
)

// A node that returns must not cause a second outage by taking its addresses back.
// https://github.com/metallb/metallb/issues/524
// https://github.com/metallb/metallb/issues/704
func TestPowerCutMovesTheAddressAndNothingMovesItBack(t *testing.T) {
	for name, setFamily := range families {
		t.Run(name, func(t *testing.T) {
			_, addr := serveWeb(t, setFamily)
			first := cluster.WaitHolder(t, addr)
			probe := cluster.Client.Probe(t, addr, 80)
			first.PowerOff(t)
			second := waitMoved(t, addr, first)
			t.Log(probe.Stop(t))
			waitReport(t, second, "the address", reportsHolding(addr))

			probe = cluster.Client.Probe(t, addr, 80)
			first.PowerOn(t)
			first.WaitProxy(t)
			first.WaitAgent(t)
			waitReport(t, first, "that it holds nothing", func(r v1alpha1.Report) bool {
				return r.Proxy.Forwarding && len(r.Held) == 0
			})
			requireStays(t, addr, second, time.Second)
			requireHitless(t, probe)
		})
	}
}

func TestNodeThatJoinsTakesNothing(t *testing.T) {
	_, addr := serveWeb(t)
	probe := cluster.Client.Probe(t, addr, 80)
	joined := cluster.AddNode(t, lab.NodeOptions{Labels: candidateSelector[0].MatchLabels})
	joined.StartAgent(t)
	waitReport(t, joined, "forwarding", func(r v1alpha1.Report) bool { return r.Proxy.Forwarding })
	lab.Throughout(t, time.Second, "the new node to stay a backup", func() error {
		if answersOn(t, joined, addr) {
			return fmt.Errorf("it took %s", addr)
		}
		return nil
	})
	requireHitless(t, probe)
}

// https://github.com/kube-vip/kube-vip/issues/996
func TestUnpluggedHolderDoesNotKeepTheAddress(t *testing.T) {
	agentStates := map[string]func(lab.T, *lab.Process) (resume func()){
		"running": func(lab.T, *lab.Process) func() { return func() {} },
		"frozen": func(t lab.T, agent *lab.Process) func() {
			agent.Freeze(t)
			return agent.Thaw
		},
		"killed": func(t lab.T, agent *lab.Process) func() {
			agent.Kill(t)
			return func() { agent.Start(t) }
		},
	}
	for name, disable := range agentStates {
		t.Run(name, func(t *testing.T) {
			_, addr := serveWeb(t)
			first := cluster.WaitHolder(t, addr)
			resume := disable(t, first.Agent)
			replug := first.Unplug(t)
			waitMoved(t, addr, first)
			replug()
			resume()
			first.WaitAgent(t)
			waitClientCache(t, addr, cluster.WaitHolder(t, addr))
			cluster.Client.WaitAnswer(t, addr, 80)
		})
	}
}

func TestBlockedMessagesMoveNothingAndFailoverStillWorks(t *testing.T) {
	_, addr := serveWeb(t)
	first := cluster.WaitHolder(t, addr)
	cluster.Drop(t, berthMessages)
	requireStays(t, addr, first, 3*time.Second)
	heal := first.Isolate(t)
	waitMoved(t, addr, first)
	heal()
	waitClientCache(t, addr, cluster.WaitHolder(t, addr))
}

// https://github.com/metallb/metallb/issues/589
// https://github.com/metallb/metallb/issues/584
func TestHealedPartitionLeavesOneHolderAndAnnouncesIt(t *testing.T) {
	_, addr := serveWeb(t)
	first := cluster.WaitHolder(t, addr)
	rest := otherCandidates(first)
	heal := cluster.Partition(t, []*lab.Host{first.Host}, []*lab.Host{rest[0].Host, rest[1].Host})
	lab.Eventually(t, "both sides to hold the address", func() error {
		if names := cluster.Client.WhoAnswers(t, addr); len(names) != 2 {
			return fmt.Errorf("%v answer", names)
		}
		return nil
	})
	heal()
	waitClientCache(t, addr, cluster.WaitHolder(t, addr))
}

func TestFilteredEchoesMoveNothingAndFailoverStillWorks(t *testing.T) {
	_, addr := serveWeb(t)
	first := cluster.WaitHolder(t, addr)
	cluster.Drop(t, "icmp type echo-request")
	requireStays(t, addr, first, 2*time.Second)
	first.PowerOff(t)
	waitMoved(t, addr, first)
}

func TestAgentRestartsAreHitless(t *testing.T) {
	_, addr := serveWeb(t)
	holder := cluster.WaitHolder(t, addr)
	probe := cluster.Client.Probe(t, addr, 80)
	for _, n := range candidates {
		n.Agent.Restart(t)
		n.WaitAgent(t)
	}
	holder.Agent.Kill(t)
	requireStays(t, addr, holder, 2*time.Second)
	holder.Agent.Start(t)
	holder.WaitAgent(t)
	requireStays(t, addr, holder, time.Second)
	requireHitless(t, probe)
}

// https://github.com/kube-vip/kube-vip/issues/732
func TestAddressesServeRestartAndFailOverWithoutTheAPI(t *testing.T) {
	_, addr := serveWeb(t)
	first := cluster.WaitHolder(t, addr)
	for _, n := range candidates {
		waitInStateFile(t, n, addr.String())
	}
	probe := cluster.Client.Probe(t, addr, 80)
	cluster.APIServer.Freeze(t)
	for _, n := range candidates {
		n.Agent.Kill(t)
		n.Agent.Start(t)
		n.WaitAgent(t)
	}
	requireStays(t, addr, first, time.Second)
	requireHitless(t, probe)

	first.PowerOff(t)
	second := waitMoved(t, addr, first)
	cluster.Client.WaitAnswer(t, addr, 80)

	// A rebooted node has no forwarding rules, and must not take what it cannot serve.
	first.PowerOn(t)
	second.PowerOff(t)
	if third := waitMoved(t, addr, second); third == first {
		t.Fatalf("%s took the address before it could forward", first.Name)
	}
	cluster.Client.WaitAnswer(t, addr, 80)
	cluster.APIServer.Thaw()
}

// waitInStateFile waits until the state file of a node's agent contains text.
func waitInStateFile(t *testing.T, n *lab.Node, text string) {
	t.Helper()
	lab.Eventually(t, n.Name+"'s state file", func() error {
		data, err := os.ReadFile(filepath.Join(n.StateDir, "agent.json"))
		if err == nil && !strings.Contains(string(data), text) {
			err = fmt.Errorf("it lacks %s", text)
		}
		return err
	})
}

func TestCorruptStateFileIsSetAsideAndNothingIsDropped(t *testing.T) {
	_, addr := serveWeb(t)
	holder := cluster.WaitHolder(t, addr)
	probe := cluster.Client.Probe(t, addr, 80)
	holder.Agent.Stop(t)
	file := filepath.Join(holder.StateDir, "agent.json")
	if err := os.Truncate(file, 200); err != nil {
		t.Fatal(err)
	}
	holder.Agent.Start(t)
	holder.WaitAgent(t)
	_, err := os.Stat(file + ".corrupt")
	if err != nil || !strings.Contains(holder.Agent.Log(), "setting the state file aside") {
		t.Fatalf("the file was not set aside with a warning: %v", err)
	}
	requireStays(t, addr, holder, time.Second)
	requireHitless(t, probe)
}

func TestExcludedHolderIsPreemptedUnlessNoOtherIsLeft(t *testing.T) {
	_, addr := serveWeb(t)
	holder := cluster.WaitHolder(t, addr)
	for range 2 {
		excludeFromLoadBalancers(t, holder)
		holder = waitMoved(t, addr, holder)
	}
	excludeFromLoadBalancers(t, holder)
	requireStays(t, addr, holder, time.Second)
	cluster.Client.WaitAnswer(t, addr, 80)
}

// https://github.com/metallb/metallb/issues/2577
func TestDrainMovesTheAddressToAReadyEndpoint(t *testing.T) {
	waitRecovered(t)
	addPool(t, nil)
	web := cluster.Deploy(t, "local", lab.Local, candidates[0])
	addr := web.WaitAddresses(t, 1)[0]
	if answer := cluster.Client.WaitAnswer(t, addr, 80); answer.Client != cluster.Client.IPv4 {
		t.Fatalf("the pod saw %s, not the client", answer.Client)
	}

	// The only endpoint still serves while it is Terminating. Its replacement takes over once kube-proxy has it.
	candidates[0].Edit(t, func(n *corev1.Node) { n.Spec.Unschedulable = true })
	defer candidates[0].Edit(t, func(n *corev1.Node) { n.Spec.Unschedulable = false })
	web.Pods[0].Terminate(t)
	requireStays(t, addr, candidates[0], time.Second)
	probe := cluster.Client.Probe(t, addr, 80)
	next := candidates[2].AddPod(t, "default", "local")
	if to := waitMoved(t, addr, candidates[0]); to != candidates[2] {
		t.Fatalf("it went to %s, which has no endpoint", to.Name)
	}
	// The new holder may steer to the Terminating pod for a moment longer.
	cluster.Client.WaitSteered(t, addr, 80, candidates[2])
	web.Pods[0].Remove(t)
	// Only a handshake that straddles the move may fail.
	if report := probe.Stop(t); report.Failed > 1 {
		t.Fatalf("the rollout lost traffic: %s", report)
	}
	if answer := cluster.Client.WaitAnswer(t, addr, 80); answer.Pod != next.Name {
		t.Fatalf("%s answered", answer.Pod)
	}
}

func TestTwoNodesAreEnough(t *testing.T) {
	_, addr := serveWeb(t)
	first := cluster.WaitHolder(t, addr)
	backend.Agent.Stop(t)
	otherCandidates(first)[0].PowerOff(t)
	first.PowerOff(t)
	waitMoved(t, addr, first)
	cluster.Client.WaitAnswer(t, addr, 80)
}

func TestEveryNodeLosesPowerAtOnce(t *testing.T) {
	web, addr := serveWeb(t)
	for _, n := range candidates {
		n.PowerOff(t)
	}
	web.WaitCondition(t, metav1.ConditionFalse, "Unanswered")
	for _, n := range candidates {
		n.PowerOn(t)
	}
	waitClientCache(t, addr, cluster.WaitHolder(t, addr))
	cluster.Client.WaitAnswer(t, addr, 80)
	web.WaitCondition(t, metav1.ConditionTrue, "")
	if got := web.WaitAddresses(t, 1)[0]; got != addr {
		t.Fatalf("the Service went from %s to %s", addr, got)
	}
}
