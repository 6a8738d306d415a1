package netconf

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/reachability"
)

const (
	// priorityOverride is after the reserved ports and before kube-proxy's NAT.
	priorityOverride = -115
	// priorityOverrideMasquerade is after kube-proxy's masquerading, which is at 100.
	priorityOverrideMasquerade = 110

	// overrideCommandTag begins the command packet that renews the rules. The number of a family follows it.
	overrideCommandTag = "ovrd"
	// kubeProxyMark is kube-proxy's default mark for a packet to masquerade. Its chain KUBE-FORWARD accepts such a
	// packet, which matters where the forward chain's policy is to drop.
	kubeProxyMark = 0x4000
)

// The limits of the sets that keep track of clients under sessionAffinity: ClientIP.
const (
	maxAffinityElements = 65535
	// offeredLifetime only has to cover one packet's way through the node.
	offeredLifetime = time.Second
	// refusedLifetime covers a client's wait before it retransmits.
	refusedLifetime = 10 * time.Second
	// movedLifetime runs from a client's last connection. After it, the client merely loses one more packet.
	movedLifetime = time.Hour
)

// overrideRules collects the rules of the override table's chains.
type overrideRules struct {
	// admit passes the connections of allowed clients on to affinity. It leaves the others to kube-proxy.
	admit []exprs
	// affinity leaves to kube-proxy the clients that it sends to a pod on a live node.
	affinity []exprs
	// translate chooses a target.
	translate []exprs
	// refuse and masquerade are in the postrouting hook.
	refuse, masquerade []exprs
}

// overrideTable returns the contents of an Overrider's table.
func overrideTable(overrides []reachability.Override) *table {
	t := &table{}
	if len(overrides) == 0 {
		return t
	}
	active := t.addSet("active", nftables.TypeNFProto)
	active.timeout = AddressLifetime

	var rules overrideRules
	for _, f := range families {
		active.keys[string([]byte{f.number})] = true
		isOtherFamily := func(o reachability.Override) bool { return familyOf(o.AddrPort.Addr()) != f }
		ofFamily := slices.DeleteFunc(slices.Clone(overrides), isOtherFamily)
		t.addOverrideAdmission(&rules, f, ofFamily)
		t.addOverrideAffinity(&rules, f, ofFamily)
		t.addOverrideTranslation(&rules, f, ofFamily)
	}

	mark := rule(
		loadMeta(expr.MetaKeyMARK, register1), setBits(nativeEndian32(kubeProxyMark)...),
		exprs{&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: register1}})
	t.addChain("translate", slices.Insert(rules.translate, 0, mark)...)
	t.addChain("affinity", append(rules.affinity, goTo("translate"))...)
	t.addChain("admit", rules.admit...)

	isActive := rule(loadMeta(expr.MetaKeyNFPROTO, register1), inSet(active))
	renew := rule(
		arrivedOnLoopback(), isCommand([]byte(overrideCommandTag)),
		loadHeader(commandOffset, 1, register1), addToSet(active), drop())
	t.addFilterChain(commandsChain, nftables.ChainHookPrerouting, priorityBeforeConntrack, renew)
	t.addFilterChain("refuse", nftables.ChainHookPostrouting, priorityBeforeMasquerade, rules.refuse...)
	t.addNATChain("postrouting", nftables.ChainHookPostrouting, priorityOverrideMasquerade, rules.masquerade...)
	t.addNATChain("output", nftables.ChainHookOutput, priorityOverride, rule(isActive, goTo("admit")))
	t.addNATChain("prerouting", nftables.ChainHookPrerouting, priorityOverride, rule(isActive, goTo("admit")))
	return t
}

func overrideKey(o reachability.Override, addrPort netip.AddrPort) string {
	return portKey(addrPort.Addr(), Port{Protocol: o.Protocol, Number: addrPort.Port()})
}

// addOverrideAdmission checks source ranges, because kube-proxy's own check is among the rules that are bypassed.
func (t *table) addOverrideAdmission(rules *overrideRules, f family, overrides []reachability.Override) {
	sets := poolSets{
		openPorts:       t.addPortSet("ports", f),
		restrictedPorts: &set{keys: map[string]bool{}}, // No rule needs it.
		sourceKeys:      map[int]map[string]bool{},
	}
	for _, o := range overrides {
		port := Port{Protocol: o.Protocol, Number: o.AddrPort.Port(), Restricted: o.Restricted, Sources: o.Sources}
		sets.addPort(o.AddrPort.Addr(), port)
	}
	rules.admit = append(rules.admit, rule(f.destinationPortIn(sets.openPorts), goTo("affinity")))
	rules.admit = append(rules.admit, t.addSourceRanges(f, sets.sourceKeys, goTo("affinity"))...)
}

// addOverrideAffinity adds the rules for sessionAffinity: ClientIP. Only kube-proxy knows which pod a client has, so a
// connection is offered to kube-proxy first. If that chooses an avoided pod, the packet is refused, which also discards
// its conntrack entry. When it is retransmitted, its client is moved: from then on berth translates its connections.
func (t *table) addOverrideAffinity(rules *overrideRules, f family, overrides []reachability.Override) {
	ports := t.addPortSet("affinity", f)
	avoided := t.addPortSet("avoided", f)
	for _, o := range overrides {
		if !o.ClientAffinity {
			continue
		}
		ports.keys[overrideKey(o, o.AddrPort)] = true
		for _, target := range o.Avoided {
			avoided.keys[overrideKey(o, target)] = true
		}
	}

	offered := t.addPortSet("offered", f)
	refused := t.addPortSet("refused", f)
	moved := t.addSet("moved"+f.suffix, f.portKeyTypeWith(f.addressType))
	offered.timeout, refused.timeout, moved.timeout = offeredLifetime, refusedLifetime, movedLifetime
	offered.size, refused.size, moved.size = maxAffinityElements, maxAffinityElements, maxAffinityElements

	// DNAT does not change a flow's source, so that identifies it in both hooks.
	loadFlow := rule(
		loadHeader(f.source, f.addressSize, register1),
		loadMeta(expr.MetaKeyL4PROTO, registerAt(f.addressSize)),
		loadPort(sourcePort, registerAt(f.addressSize+4)))
	loadClient := rule(f.loadPortKey(), loadHeader(f.source, f.addressSize, registerAt(f.addressSize+8)))
	hasAffinity := f.destinationPortIn(ports)

	rules.affinity = append(rules.affinity,
		rule(hasAffinity, loadFlow, inSet(refused), loadClient, addToSet(moved)),
		rule(hasAffinity, loadClient, inSet(moved), loadClient, addToSet(moved), goTo("translate")),
		rule(hasAffinity, loadFlow, addToSet(offered)),
		rule(hasAffinity, accept()))
	rules.refuse = append(rules.refuse,
		rule(isNewConnection(), f.destinationPortIn(avoided), loadFlow, inSet(offered),
			loadFlow, addToSet(refused), drop()))
}

// addOverrideTranslation adds the rules that choose a target. A rule's modulus is a constant, so there is a rule and a
// map for each number of targets that occurs. A map's key is a port followed by the index of a target.
func (t *table) addOverrideTranslation(rules *overrideRules, f family, overrides []reachability.Override) {
	targets := t.addPortSet("targets", f)
	byMap := map[string][]reachability.Override{}
	for _, o := range overrides {
		name := fmt.Sprintf("random%s_%d", f.suffix, len(o.Targets))
		if o.ClientAffinity {
			name = fmt.Sprintf("by_client%s_%d", f.suffix, len(o.Targets))
		}
		byMap[name] = append(byMap[name], o)
	}

	for _, name := range slices.Sorted(maps.Keys(byMap)) {
		choices := t.addMap(name, f.portKeyTypeWith(nftables.TypeMark), f.targetType())
		for _, o := range byMap[name] {
			for i, target := range o.Targets {
				choices.put(overrideKey(o, o.AddrPort)+string(nativeEndian32(uint32(i))), targetValue(target))
				targets.keys[overrideKey(o, target)] = true
			}
		}
		loadIndex := f.loadTargetIndex(byMap[name][0], registerAt(f.addressSize+8))
		rules.translate = append(rules.translate,
			rule(f.loadPortKey(), loadIndex, lookUpMap(choices, register1), f.dnatToLoaded()))
	}

	// kube-proxy masquerades first, unless it has been given another mark.
	mark := nativeEndian32(kubeProxyMark)
	isMarked := rule(loadMeta(expr.MetaKeyMARK, register1), maskRegister(register1, mark...), equals(mark...))
	rules.masquerade = append(rules.masquerade,
		rule(isMarked, f.destinationPortIn(targets), exprs{&expr.Masq{FullyRandom: true}}))
}

// loadTargetIndex loads the index of one of an override's targets.
func (f family) loadTargetIndex(o reachability.Override, register uint32) exprs {
	count := uint32(len(o.Targets))
	if !o.ClientAffinity {
		return exprs{&expr.Numgen{Register: register, Modulus: count, Type: unix.NFT_NG_RANDOM}}
	}
	// Without a seed the kernel would choose one, and the nodes would send a client to different pods.
	const seed = 1
	hash := &expr.Hash{
		SourceRegister: register,
		DestRegister:   register,
		Length:         f.addressSize,
		Modulus:        count,
		Seed:           seed,
	}
	return rule(loadHeader(f.source, f.addressSize, register), exprs{hash})
}
