package netconf

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/nftables/expr"
)

func TestHeldAddressesExpireUnlessRenewed(t *testing.T) {
	addrs := []netip.Addr{poolIPv4, poolIPv6}
	tag := NewResponder(Agent, "eth0").commandTag()
	want := map[string][]string{"held4": {poolIPv4Key}, "held6": {poolIPv6Key}}
	for _, got := range []*table{ingressTable("eth0", 2, nodeMAC, tag, addrs), localPingTable(tag, addrs)} {
		if diff := cmp.Diff(want, elementsOf(got)); diff != "" {
			t.Errorf("set elements (-want +got):\n%s", diff)
		}
		for _, s := range got.sets {
			if s.timeout != AddressLifetime {
				t.Errorf("the elements of %s expire after %s", s.name, s.timeout)
			}
		}
	}
}

func TestAnnouncementFilterExistsOnlyWithAddresses(t *testing.T) {
	if got := announcementFilterTable("eth0", nil); len(got.chains) > 0 {
		t.Errorf("no address gives the chains %v", chainNames(got))
	}
	got := announcementFilterTable("eth0", []netip.Addr{poolIPv4, poolIPv6})
	want := map[string][]string{"addresses4": {poolIPv4Key}, "addresses6": {poolIPv6Key}}
	if diff := cmp.Diff(want, elementsOf(got)); diff != "" {
		t.Errorf("set elements (-want +got):\n%s", diff)
	}
}

// The kernel rejects a whole table if a rule names a set that does not exist, or a chain that is added later.
func TestRulesReferOnlyToWhatTheirTableHas(t *testing.T) {
	addrs := []netip.Addr{poolIPv4, poolIPv6}
	rules := forwarding(httpPort)
	rules.PoolAddresses = []PoolAddress{{Addr: poolIPv4, AllowedPorts: []Port{restrictedTo(httpPort, "10.0.0.0/8")}}}
	rules.Routed = []RoutedAddress{{Addr: poolIPv4}}
	rules.SuppressARP = addrs
	rules.ReservedPorts = []netip.AddrPort{netip.AddrPortFrom(nodeIPv4, 22)}
	tag := []byte{1, 2, 3, 4}
	tables := map[string]*table{
		"filter":              filterTable(rules),
		"arp":                 arpTable(rules),
		"ingress":             ingressTable("eth0", 2, nodeMAC, tag, addrs),
		"local ping":          localPingTable(tag, addrs),
		"probe":               probeTable([]int{2}),
		"announcement filter": announcementFilterTable("eth0", addrs),
	}
	for name, table := range tables {
		earlierChains := map[string]bool{"": true}
		for _, c := range table.chains {
			for _, expression := range rule(c.rules...) {
				setName, chainName := referencesOf(expression)
				if (setName != "" && table.findSet(setName).keys == nil) || !earlierChains[chainName] {
					t.Errorf("the chain %s of the %s table refers to %s%s", c.name, name, setName, chainName)
				}
			}
			earlierChains[c.name] = true
		}
	}
}

func referencesOf(expression expr.Any) (setName, chainName string) {
	switch e := expression.(type) {
	case *expr.Lookup:
		return e.SetName, ""
	case *expr.Dynset:
		return e.SetName, ""
	case *expr.Verdict:
		return "", e.Chain
	}
	return "", ""
}
