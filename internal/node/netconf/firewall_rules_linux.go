package netconf

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// The priorities of berth's chains. At each hook, lower numbers run first.
// https://wiki.nftables.org/wiki-nftables/index.php/Netfilter_hooks
const (
	priorityBeforeConntrack = -300
	// priorityBeforeKubeProxy is after connection tracking and before kube-proxy's NAT, which would otherwise let
	// node ports answer on a pool address.
	priorityBeforeKubeProxy = -150
	// priorityNATBeforeKubeProxy is before kube-proxy's NAT in any mode, which is at -100 or -110.
	priorityNATBeforeKubeProxy = -120
	priorityAfterKubeProxy     = -90
	// priorityAfterIPVS sees only the packets that are about to reach the host's own sockets.
	priorityAfterIPVS = 200
)

// admitChain accepts ICMP and the Services' ports, and drops all else. Packets for pool addresses jump to it.
const admitChain = "admit"

// hookRules collects the rules of the filter table's base chains.
type hookRules struct {
	prerouting, forward, input []exprs
}

// filterTable returns the contents of a Firewall's table in the family inet. It leaves out every chain that would
// have nothing to do, so empty Rules give no table.
func filterTable(rules Rules) *table {
	t := &table{}
	var hooks hookRules
	for _, port := range rules.NATPorts {
		match := rule(isNewConnection(), destinationIs(port.Private, port.Port))
		hooks.prerouting = append(hooks.prerouting, rule(match, setDestination(port.Public), accept()))
	}
	if len(rules.PortForwards) > 0 {
		t.addPortForwards(&hooks, rules.PortForwards)
	}
	if len(rules.ReservedPorts) > 0 {
		t.addReservedPorts(rules.ReservedPorts)
	}
	if len(rules.PoolAddresses) > 0 {
		t.addPoolAddresses(&hooks, rules.PoolAddresses)
	}
	if len(rules.Routed) > 0 {
		t.addRoutedAddresses(&hooks, rules.Routed, rules.Aggregates)
	}

	if len(hooks.forward) > 0 {
		t.addFilterChain("forward", nftables.ChainHookForward, 0, hooks.forward...)
	}
	if len(hooks.input) > 0 || len(rules.SuppressARP) > 0 {
		input := slices.Insert(hooks.input, 0, t.addSolicitationFilter(rules.SuppressARP))
		t.addFilterChain("input", nftables.ChainHookInput, priorityAfterIPVS, input...)
	}
	if len(hooks.prerouting) > 0 {
		prerouting := slices.Insert(hooks.prerouting, 0, rule(isEstablished(), accept()))
		t.addFilterChain("prerouting", nftables.ChainHookPrerouting, priorityBeforeKubeProxy, prerouting...)
	}
	return t
}

// addPoolAddresses adds the rules that limit pool addresses to their Services' ports and source ranges.
func (t *table) addPoolAddresses(hooks *hookRules, addresses []PoolAddress) {
	acceptICMP := []exprs{
		rule(isProtocol(unix.IPPROTO_ICMP), accept()),
		rule(isProtocol(unix.IPPROTO_ICMPV6), accept()),
	}
	admit := slices.Clone(acceptICMP)
	hooks.input = append(hooks.input, rule(isEstablished(), accept()))
	hooks.input = append(hooks.input, acceptICMP...)

	for _, f := range families {
		sets := t.addPoolSets(f, addresses)
		admit = append(admit, rule(f.destinationPortIn(sets.openPorts), accept()))
		admit = append(admit, t.addSourceRanges(f, sets.sourceKeys, accept())...)

		// A packet is filtered if it was sent to this node's MAC, or if its address is local here. Any other is only
		// passing through, and is for the holder or another host to filter. The exception is a port with source
		// ranges: kube-proxy serves it on every node, and does not know every way to restrict its clients.
		hooks.prerouting = append(hooks.prerouting,
			rule(f.destinationAndMACIn(sets.announced), jump(admitChain)),
			rule(f.destinationIn(sets.addresses), destinationIsLocal(), jump(admitChain)),
			rule(f.destinationPortIn(sets.restrictedPorts), jump(admitChain)))

		// A packet that kube-proxy has not translated would be forwarded back to the network that it came from.
		hooks.forward = append(hooks.forward, rule(f.destinationAndMACIn(sets.announced), drop()))

		// Under IPVS the address is local, so such a packet would reach the host's own listeners.
		hooks.input = append(hooks.input, rule(f.destinationIn(sets.addresses), drop()))
	}
	admit = append(admit, drop())
	t.addChain(admitChain, admit...)
}

// poolSets holds the sets that describe the pool addresses of one family.
type poolSets struct {
	addresses *set
	// announced pairs each layer-2 address with the MAC by which this node would announce it.
	announced *set
	// openPorts are open to every client, and restrictedPorts only to some source ranges.
	openPorts, restrictedPorts *set
	// sourceKeys has an element for each source range of each restricted port, grouped by prefix length.
	sourceKeys map[int]map[string]bool
}

func (t *table) addPoolSets(f family, addresses []PoolAddress) poolSets {
	addressAndMAC := nftables.MustConcatSetType(f.addressType, nftables.TypeEtherAddr)
	sets := poolSets{
		addresses:       t.addSet("addresses"+f.suffix, f.addressType),
		announced:       t.addSet("announced"+f.suffix, addressAndMAC),
		openPorts:       t.addPortSet("ports", f),
		restrictedPorts: t.addPortSet("limited", f),
		sourceKeys:      map[int]map[string]bool{},
	}
	for _, address := range addresses {
		if familyOf(address.Addr) != f {
			continue
		}
		sets.addresses.addAddress(address.Addr)
		if address.MAC != [6]byte{} {
			padding := []byte{0, 0}
			key := slices.Concat(address.Addr.AsSlice(), address.MAC[:], padding)
			sets.announced.keys[string(key)] = true
		}
		for _, port := range address.AllowedPorts {
			sets.addPort(address.Addr, port)
		}
	}
	return sets
}

func (s poolSets) addPort(addr netip.Addr, port Port) {
	key := portKey(addr, port)
	if !port.Restricted {
		s.openPorts.keys[key] = true
		return
	}
	s.restrictedPorts.keys[key] = true
	for _, source := range port.Sources {
		if source.Addr().Is4() != addr.Is4() {
			continue
		}
		if s.sourceKeys[source.Bits()] == nil {
			s.sourceKeys[source.Bits()] = map[string]bool{}
		}
		network := source.Masked().Addr().AsSlice()
		s.sourceKeys[source.Bits()][key+string(network)] = true
	}
}

// addSourceRanges adds a set for each prefix length, and returns the rules that give the clients in those sets a
// verdict. This keeps the rules few, however many source ranges there are.
func (t *table) addSourceRanges(f family, keysByLength map[int]map[string]bool, verdict exprs) (rules []exprs) {
	keyType := f.portKeyTypeWith(f.addressType)
	for _, length := range slices.Sorted(maps.Keys(keysByLength)) {
		sources := t.addSet(fmt.Sprintf("sources%s_%d", f.suffix, length), keyType)
		sources.keys = keysByLength[length]
		rules = append(rules, rule(f.destinationPortAndSourceIn(sources, length), verdict))
	}
	return rules
}
