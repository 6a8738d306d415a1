//go:build e2e

package failover

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/e2e/lab"
	"berth.dev/berth/internal/core/ipam"
)

// serveAfterFailover returns an address whose holder would not win a new election.
func serveAfterFailover(t *testing.T) (netip.Addr, *lab.Node) {
	t.Helper()
	_, addr := serveWeb(t)
	first := cluster.WaitHolder(t, addr)
	replug := first.Unplug(t)
	holder := waitMoved(t, addr, first)
	replug()
	requireHolder(t, addr, holder)
	return addr, holder
}

func TestSameNodeHoldsAfterItsAddressObjectIsRecreated(t *testing.T) {
	addr, holder := serveAfterFailover(t)
	cluster.Controller.Freeze(t)
	cluster.Delete(t, &v1alpha1.Address{ObjectMeta: metav1.ObjectMeta{Name: ipam.ObjectName(addr)}})
	waitAnsweredBy(t, addr, 0)
	cluster.Controller.Thaw()
	requireHolder(t, addr, holder)
}

func TestSameNodeHoldsAfterEveryLinkDrops(t *testing.T) {
	addr, holder := serveAfterFailover(t)
	heal := cluster.Drop(t, "") // The ports of a switch all stop at the same moment.
	var replugs []func()
	for _, n := range candidates {
		replugs = append(replugs, n.Unplug(t))
	}
	waitAnsweredBy(t, addr, 0)
	heal()
	for _, replug := range replugs {
		replug()
	}
	requireHolder(t, addr, holder)
}

func TestSameNodeHoldsAfterItsAgentRestartsAndTheStandbysAreCutOff(t *testing.T) {
	_, addr := serveWeb(t)
	holder := cluster.WaitHolder(t, addr)
	holder.Agent.Restart(t)
	holder.WaitAgent(t)
	standbys := otherCandidates(holder)
	heal := cluster.Partition(t, []*lab.Host{standbys[0].Host, standbys[1].Host, backend.Host},
		[]*lab.Host{holder.Host, cluster.Router, cluster.Control, cluster.Client})
	waitAnsweredBy(t, addr, 2)
	heal()
	requireHolder(t, addr, holder)
}

func TestHolderThatWasBrieflyCutOffTakesNothingBack(t *testing.T) {
	_, addr := serveWeb(t)
	requireNoReturn(t, addr)
}

func TestHolderThatReturnsTakesNothingBackWithoutADefaultRoute(t *testing.T) {
	waitRecovered(t)
	for _, n := range candidates {
		n.IP(t, "route delete default", "route delete ::/0")
		t.Cleanup(func() {
			n.IP(t, "route add default via "+cluster.Router.IPv4.String(),
				"route add ::/0 via "+cluster.Router.IPv6.String())
		})
		waitReport(t, n, "no gateway", func(r v1alpha1.Report) bool { return len(r.Interfaces[0].Gateways) == 0 })
	}
	addPool(t, nil)
	_, addr := deployWeb(t)
	requireNoReturn(t, addr)
}

// requireNoReturn cuts the holder off until the address has moved, and checks that it does not move again.
func requireNoReturn(t *testing.T, addr netip.Addr) {
	t.Helper()
	first := cluster.WaitHolder(t, addr)
	// A holder that is not clearly the older one could lose by its hash alone.
	requireStays(t, addr, first, 1500*time.Millisecond)
	heal := first.Isolate(t)
	second := waitMoved(t, addr, first)
	heal()
	requireHolder(t, addr, second)
}

// requireHolder waits until one candidate is left with addr, and fails unless that is want and stays so.
func requireHolder(t *testing.T, addr netip.Addr, want *lab.Node) {
	t.Helper()
	waitAnsweredBy(t, addr, 1)
	requireStays(t, addr, want, 500*time.Millisecond)
	waitClientCache(t, addr, want)
}

// waitAnsweredBy waits until the kernels of that many candidates have addr.
func waitAnsweredBy(t *testing.T, addr netip.Addr, want int) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%d nodes to have %s", want, addr), func() error {
		if have := candidatesWith(t, addr); len(have) != want {
			return fmt.Errorf("%v have it", have)
		}
		return nil
	})
}

func candidatesWith(t *testing.T, addr netip.Addr) (names []string) {
	for _, n := range candidates {
		if answersOn(t, n, addr) {
			names = append(names, n.Name)
		}
	}
	return names
}
