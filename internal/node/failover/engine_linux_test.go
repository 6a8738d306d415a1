package failover

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/netconf"
)

// These tests run real Engines on fake nodes, with a simulated clock. Package election tests the protocol itself.

const (
	interfaceIndex = 2
	interfaceName  = "eth0"
)

var (
	addrA    = netip.MustParseAddr("192.0.2.200")
	addrB    = netip.MustParseAddr("192.0.2.201")
	addrIPv6 = netip.MustParseAddr("2001:db8::200")

	errInjected = errors.New("injected failure")
)

// testNode is a fake node with an Engine.
type testNode struct {
	*fakeNode
	t      *testing.T
	engine *Engine
}

// runOnLink runs a test with a simulated clock, and gives it a function that adds a node to one link.
func runOnLink(t *testing.T, test func(t *testing.T, addNode func(netconf.Owner) *testNode)) {
	synctest.Test(t, func(t *testing.T) {
		link := &fakeLink{}
		test(t, func(owner netconf.Owner) *testNode {
			n := &testNode{fakeNode: link.addNode(), t: t, engine: New(owner, slog.New(slog.DiscardHandler), nil)}
			n.engine.system = n.fakeNode
			t.Cleanup(func() {
				n.engine.Close()
				if n.prematureAnnouncements > 0 {
					t.Errorf("%d announcements came before the node was ready for them", n.prematureAnnouncements)
				}
			})
			return n
		})
	})
}

// sleep lets simulated time pass, and then waits until every worker is idle.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *testNode) network() netconf.Network {
	iface := netconf.Interface{
		Interface: model.Interface{Name: interfaceName, MAC: n.mac.String(), Up: true},
		Index:     interfaceIndex,
	}
	return netconf.Network{Interfaces: []netconf.Interface{iface}}
}

func (n *testNode) desired(addrs ...netip.Addr) Desired {
	var addresses []election.VirtualAddress
	for _, addr := range addrs {
		addresses = append(addresses, election.VirtualAddress{Addr: addr, Priority: election.PriorityReady})
	}
	return Desired{
		Self:      election.Sender{Group: 1, ID: uint64(n.mac[5])},
		Priority:  election.PriorityReady,
		Addresses: map[int][]election.VirtualAddress{interfaceIndex: addresses},
	}
}

func (n *testNode) apply(network netconf.Network, desired Desired) {
	n.t.Helper()
	if err := n.engine.Apply(network, desired); err != nil {
		n.t.Fatal(err)
	}
}

// elect has the node take part in the election for these addresses, and waits for that to be decided.
func (n *testNode) elect(addrs ...netip.Addr) {
	n.t.Helper()
	n.apply(n.network(), n.desired(addrs...))
	sleep(time.Second)
}

func (n *testNode) requireAddrs(what string, got, want []netip.Addr) {
	n.t.Helper()
	if !slices.Equal(got, want) {
		n.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (n *testNode) requireKernelAnswers(want ...netip.Addr) {
	n.t.Helper()
	n.requireAddrs("the addresses that the kernel answers for", n.responderAddresses()[interfaceName], want)
}

// requireHolds checks both what the Engine reports and what the kernel answers for.
func (n *testNode) requireHolds(want ...netip.Addr) {
	n.t.Helper()
	n.requireAddrs("the addresses in the view", n.engine.View().Held, want)
	n.requireKernelAnswers(want...)
}

func (n *testNode) countSent(kind election.Kind) int {
	count := 0
	for _, frame := range n.sent {
		if frame.Kind == kind {
			count++
		}
	}
	return count
}

func TestFreeAddressesAreTakenAnnouncedAndReported(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		n.elect(addrA, addrIPv6)

		n.requireHolds(addrA, addrIPv6)
		n.requireAddrs("multicast groups", sortedKeys(n.groups), []netip.Addr{addrIPv6})
		n.requireAddrs("local routes", sortedKeys(n.routes), nil)
		if n.countSent(election.Announcement) == 0 {
			t.Error("nothing was announced")
		}
		if len(n.engine.Changed()) == 0 {
			t.Error("the change was not signaled")
		}
	})
}

func TestBackupTakesOverFromAHolderThatDropsOffTheLink(t *testing.T) {
	runOnLink(t, func(_ *testing.T, addNode func(netconf.Owner) *testNode) {
		holder := addNode(netconf.Agent)
		backup := addNode(netconf.Agent)
		holder.elect(addrA)
		backup.elect(addrA)
		backup.requireHolds()

		holder.locked(func() { holder.unplugged = true })
		sleep(150 * time.Millisecond)
		backup.requireHolds(addrA)
	})
}

func TestAddressReturnsToItsHolderAfterEveryWorkerHasStopped(t *testing.T) {
	for first := range 2 {
		runOnLink(t, func(_ *testing.T, addNode func(netconf.Owner) *testNode) {
			nodes := []*testNode{addNode(netconf.Agent), addNode(netconf.Agent)}
			holder := nodes[first]
			backup := nodes[1-first]
			holder.elect(addrA)
			backup.elect(addrA)
			backup.elect()
			holder.elect()

			backup.elect(addrA)
			holder.elect(addrA)
			sleep(2 * netconf.AddressLifetime)
			holder.requireHolds(addrA)
			backup.requireHolds()
		})
	}
}

func TestRestartMovesNothing(t *testing.T) {
	runOnLink(t, func(_ *testing.T, addNode func(netconf.Owner) *testNode) {
		holder := addNode(netconf.Agent)
		backup := addNode(netconf.Agent)
		holder.elect(addrA)
		backup.elect(addrA)
		sleep(netconf.RenewInterval / 2)

		holder.engine.Close()
		sleep(netconf.AddressLifetime - time.Second)
		holder.apply(holder.network(), holder.desired(addrA))
		holder.requireHolds(addrA) // It does so even before its worker has run.
		sleep(time.Minute)
		holder.requireHolds(addrA)
		backup.requireHolds()
	})
}

func TestFirstApplyAdoptsOnlyTheDesiredLeftovers(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.VIP)
		expiry := time.Now().Add(time.Minute)
		n.rules[interfaceName] = map[netip.Addr]time.Time{addrA: expiry, addrIPv6: expiry}
		n.rules["unused0"] = map[netip.Addr]time.Time{}
		n.bindings = map[int][]netip.Addr{interfaceIndex: {addrA, addrB}}
		n.routes[addrIPv6] = true
		n.groups[addrIPv6] = true
		n.filtered = []netip.Addr{addrB}

		n.apply(n.network(), n.desired(addrA, addrB))
		synctest.Wait()
		n.requireHolds(addrA, addrB)
		n.requireAddrs("local routes", sortedKeys(n.routes), []netip.Addr{addrA, addrB})
		if len(n.rules) != 1 || len(n.bindings)+len(n.groups)+len(n.filtered) > 0 {
			t.Errorf("left: rules %v, bindings %v, groups %v, filter %v", n.rules, n.bindings, n.groups, n.filtered)
		}
	})
}

func TestInterfaceWithoutAddressesIsCleanedUp(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.VIP)
		n.elect(addrIPv6)
		n.elect()
		if len(n.rules)+len(n.routes)+len(n.groups) > 0 || n.socket != nil {
			t.Errorf("left: rules %v, routes %v, groups %v, socket %t", n.rules, n.routes, n.groups, n.socket != nil)
		}
	})
}

func TestRulesFollowTheInterfacesNameMACAndLinkState(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		n.elect(addrA)
		network := n.network()
		iface := &network.Interfaces[0]
		applyAndWait := func() {
			n.apply(network, n.desired(addrA))
			sleep(time.Second)
		}

		iface.MAC = "02:00:00:00:00:99"
		applyAndWait()
		n.requireHolds(addrA)
		if n.rulesMAC.String() != iface.MAC {
			t.Errorf("the rules answer with %s, want %s", n.rulesMAC, iface.MAC)
		}

		iface.Up = false
		applyAndWait()
		n.requireHolds()

		iface.Up = true
		iface.Name = "lan0"
		applyAndWait()
		if answered := n.responderAddresses(); len(answered) != 1 || len(answered["lan0"]) != 1 {
			t.Errorf("after the rename, the kernel answers for %v", answered)
		}
	})
}

func TestApplyDelta(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		if n.engine.ApplyDelta(Desired{}, n.desired(addrA)) {
			t.Error("a delta that has to start a worker was accepted")
		}
		n.elect(addrA, addrB)

		if !n.engine.ApplyDelta(n.desired(addrA), n.desired(addrIPv6)) {
			t.Error("a delta that replaces one address was refused")
		}
		if n.engine.ApplyDelta(n.desired(addrB, addrIPv6), Desired{}) {
			t.Error("a delta that has to stop a worker was accepted")
		}
		withPortSecurity := n.desired(addrA)
		withPortSecurity.PortSecurity = true
		if n.engine.ApplyDelta(Desired{}, withPortSecurity) {
			t.Error("a delta that turns on port security was accepted")
		}
		sleep(time.Second)
		n.requireHolds(addrB, addrIPv6)
	})
}

func TestManyAddressesAreRenewedInBatches(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		var addrs []netip.Addr
		for addr := netip.MustParseAddr("198.18.0.1"); len(addrs) < 2*renewBatchSize+1; addr = addr.Next() {
			addrs = append(addrs, addr)
		}
		n := addNode(netconf.Agent)
		n.elect(addrs...)
		n.locked(func() { n.largestAdd = 0 })

		sleep(2 * netconf.AddressLifetime)
		n.requireHolds(addrs...)
		if n.largestAdd != renewBatchSize {
			t.Errorf("the largest batch had %d addresses, want %d", n.largestAdd, renewBatchSize)
		}
	})
}

func TestRenewKeepsLeftoversWithoutAnEngine(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		n.elect(addrA)
		n.engine.Close()

		sleep(netconf.AddressLifetime - time.Second)
		if err := renewLeftovers(n.fakeNode); err != nil {
			t.Fatal(err)
		}
		sleep(netconf.AddressLifetime - time.Second)
		n.requireKernelAnswers(addrA)
		sleep(time.Second)
		n.requireKernelAnswers()
	})
}

func TestWhatAnotherProgramRemovesIsRestored(t *testing.T) {
	runOnLink(t, func(_ *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.VIP)
		n.elect(addrIPv6)
		sleep(6 * time.Second) // The announcements are over by then.

		n.locked(func() { clear(n.rules) })
		n.engine.RestoreRules()
		synctest.Wait()
		n.requireHolds(addrIPv6)

		n.locked(func() {
			clear(n.routes)
			clear(n.groups)
		})
		n.engine.RestoreRoutesAndGroups()
		synctest.Wait()
		n.requireAddrs("local routes", sortedKeys(n.routes), []netip.Addr{addrIPv6})
		n.requireAddrs("multicast groups", sortedKeys(n.groups), []netip.Addr{addrIPv6})

		// The next renewal notices a deletion that nothing has signaled.
		n.locked(func() { clear(n.rules) })
		sleep(4 * time.Second)
		n.requireHolds(addrIPv6)
	})
}

func TestSocketAnswersWhileTheRulesCannotBeInstalled(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		n.installErr = errInjected
		n.elect(addrA)
		if view := n.engine.View(); !errors.Is(view.UserspaceResponders[interfaceName], errInjected) {
			t.Errorf("the view is %+v", view)
		}
		if answersFor := n.socket.answersFor; answersFor == nil || !answersFor(addrA) || answersFor(addrB) {
			t.Error("the socket does not answer for exactly the held address")
		}

		n.locked(func() { n.installErr = nil })
		sleep(netconf.RenewInterval)
		n.requireHolds(addrA)
		if n.socket.answersFor != nil || len(n.engine.View().UserspaceResponders) > 0 {
			t.Error("the socket still answers, although the kernel does")
		}
	})
}

func TestCloseWithoutKernelRulesLeavesNothingBehind(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.VIP)
		n.installErr = errInjected
		n.elect(addrIPv6)
		n.requireAddrs("local routes", sortedKeys(n.routes), []netip.Addr{addrIPv6})

		n.engine.Close()
		if len(n.routes)+len(n.groups) > 0 {
			t.Errorf("left: routes %v, groups %v", n.routes, n.groups)
		}
	})
}

func TestAddressThatTheKernelRefusesIsLeftToAnotherNode(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		failing := addNode(netconf.Agent)
		healthy := addNode(netconf.Agent)
		failing.addErr = errInjected
		failing.elect(addrA)
		failing.requireHolds()
		if !errors.Is(failing.engine.View().Failures[interfaceName], errInjected) {
			t.Error("the failure is not reported")
		}
		if failing.countSent(election.Announcement) > 0 {
			t.Error("the address was announced")
		}

		healthy.elect(addrA)
		healthy.requireHolds(addrA)
		sleep(netconf.RenewInterval)
		if failures := failing.engine.View().Failures; len(failures) > 0 {
			t.Errorf("after a round of renewals without an error, the view still has %v", failures)
		}
	})
}

func TestSocketThatCannotBeOpenedIsReportedAndRetried(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		n.openErr = errInjected
		n.elect(addrA)
		if !errors.Is(n.engine.View().Failures[interfaceName], errInjected) {
			t.Error("the failure is not reported")
		}

		n.openErr = nil
		n.elect(addrA)
		n.requireHolds(addrA)
		if failures := n.engine.View().Failures; len(failures) > 0 {
			t.Errorf("the view still has %v", failures)
		}
	})
}

func TestStalledQueueCostsOneTimeoutPerBatchOfFrames(t *testing.T) {
	runOnLink(t, func(t *testing.T, addNode func(netconf.Owner) *testNode) {
		n := addNode(netconf.Agent)
		n.sendErr = os.ErrDeadlineExceeded
		n.elect(addrA, addrB) // Their frames are due at the same moments, with those of addrA first.
		for _, frame := range n.sent {
			if frame.Addr == addrB && frame.Kind == election.Announcement {
				t.Fatalf("the worker went on to send %+v", frame)
			}
		}
	})
}

func TestHandoverFiltersWhatAnotherNodeHolds(t *testing.T) {
	runOnLink(t, func(_ *testing.T, addNode func(netconf.Owner) *testNode) {
		holder := addNode(netconf.Agent)
		backup := addNode(netconf.Agent)
		holder.elect(addrA)
		handover := backup.desired(addrA)
		handover.Handover = true

		backup.filterErr = errInjected
		backup.apply(backup.network(), handover)
		sleep(time.Second)
		backup.locked(func() { backup.filterErr = nil })
		sleep(2 * filterRetryDelay)
		backup.requireAddrs("filtered after a retry", backup.filtered, []netip.Addr{addrA})

		backup.engine.Close()
		backup.requireAddrs("filtered after Close", backup.filtered, nil)
		backup.apply(backup.network(), handover)
		sleep(time.Second)

		// runOnLink checks that the filter lets the new holder's first announcement through.
		holder.locked(func() { holder.unplugged = true })
		sleep(2 * time.Second)
		backup.requireHolds(addrA)
		backup.requireAddrs("filtered after a failover", backup.filtered, nil)
	})
}

func TestHandoverFile(t *testing.T) {
	stateDir := t.TempDir()
	for _, on := range []bool{false, true, true, false} {
		if err := SetHandover(stateDir, on); err != nil {
			t.Fatal(err)
		}
		if got := InHandover(stateDir); got != on {
			t.Errorf("InHandover is %t after SetHandover(%t)", got, on)
		}
	}
}
