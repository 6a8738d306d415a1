package netconf

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/reachability"
)

func overrideTo(target netip.AddrPort) []reachability.Override {
	override := reachability.Override{Targets: []netip.AddrPort{target}}
	override.Protocol, override.AddrPort = unix.IPPROTO_TCP, netip.AddrPortFrom(poolIPv4, 80)
	return []reachability.Override{override}
}

func TestOverridesActOnlyUntilTheyExpire(t *testing.T) {
	table := overrideTable(overrideTo(netip.AddrPortFrom(nodeIPv4, 22)))
	active := table.findSet("active")
	if active.timeout != AddressLifetime {
		t.Errorf("the overrides expire after %s", active.timeout)
	}
	for _, name := range []string{"prerouting", "output"} {
		rules := rulesOf(table, name)
		if len(rules) != 1 || !reflect.DeepEqual(rules[0][1:2], inSet(active)) {
			t.Errorf("the chain %s acts after they have expired", name)
		}
	}
}

func TestAChangedTargetReplacesAnElement(t *testing.T) {
	before := overrideTable(overrideTo(netip.AddrPortFrom(nodeIPv4, 22)))
	after := overrideTable(overrideTo(netip.AddrPortFrom(nodeIPv4, 80)))
	if !reflect.DeepEqual(before.chains, after.chains) {
		t.Error("the table would be replaced, and lose track of the clients that have moved")
	}
	want := []nftables.SetElement{{
		Key: []byte(poolIPv4Key + httpPortKey + "\x00\x00\x00\x00"),
		Val: []byte(nodeIPv4Key + "\x00\x50\x00\x00"),
	}}
	if diff := cmp.Diff(want, after.findSet("random4_1").elementsNotIn(before.findSet("random4_1"))); diff != "" {
		t.Error(diff)
	}
}
