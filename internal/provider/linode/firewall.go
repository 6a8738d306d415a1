package linode

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/linode/linodego/v2"

	"berth.dev/berth/internal/model"
	"berth.dev/berth/internal/provider"
)

const (
	maxRules, maxRuleAddresses = 25, 255
	accept, drop               = "ACCEPT", "DROP"
	// officialPrefix starts the label of what the official controller makes.
	officialPrefix = "ccm-"
)

// guard says who may reach a NodeBalancer. Its zero value admits all.
type guard struct {
	// firewallID names another's firewall to attach.
	firewallID int
	// prefixes are the only clients to admit, or with deny the ones to keep out.
	prefixes []netip.Prefix
	deny     bool
}

func readGuard(a *annotations, want provider.Balancer, s spec) (guard, error) {
	g := guard{firewallID: a.number("firewall-id", 0, 1, math.MaxInt32)}
	everyone := func(prefix string) bool { return slices.Contains(want.SourceRanges, netip.MustParsePrefix(prefix)) }
	if !everyone("0.0.0.0/0") || (s.ipv6 && !everyone("::/0")) {
		g.prefixes = want.SourceRanges
	}
	acl := a.text("firewall-acl")
	switch {
	case g.firewallID != 0 && (acl != "" || len(g.prefixes) > 0):
		a.mistake("firewall-id", "a NodeBalancer has one firewall, so this cannot go with source ranges or firewall-acl: keep one of them")
	case acl != "" && len(g.prefixes) > 0:
		a.mistake("firewall-acl", "the Service has source ranges too: keep one of them")
	case acl != "":
		g.prefixes, g.deny = readACL(a, acl)
	}
	switch {
	case len(g.prefixes) > 0 && s.hasUDP():
		return g, provider.Refuse(model.ReasonUnsupported, "A NodeBalancer's firewall filters only TCP, so it cannot keep clients from a UDP port: give the UDP ports a Service of their own, or set the annotation %s to node.", model.AnnotationMethod)
	case len(g.prefixes) > maxRules*maxRuleAddresses:
		return g, provider.Refuse(model.ReasonUnsupported, "A Cloud Firewall holds %d ranges, and the Service has %d: merge some.", maxRules*maxRuleAddresses, len(g.prefixes))
	}
	return g, nil
}

func readACL(a *annotations, text string) (prefixes []netip.Prefix, deny bool) {
	var acl struct{ AllowList, DenyList *linodego.NetworkAddresses }
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&acl)
	list := acl.AllowList
	if deny = list == nil; deny {
		list = acl.DenyList
	}
	if err != nil || (acl.AllowList == nil) == (acl.DenyList == nil) || len(list.IPv4)+len(list.IPv6) == 0 {
		a.mistake("firewall-acl", `write one allowList or one denyList that is not empty, as in {"allowList": {"ipv4": ["198.51.100.0/24"]}}`)
		return nil, false
	}
	for _, item := range slices.Concat(list.IPv4, list.IPv6) {
		prefix, err := parseRange(strings.TrimSpace(item))
		if err != nil {
			a.mistake("firewall-acl", "%q is not an address or a CIDR", item)
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes, deny
}

func parseRange(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	return netip.ParsePrefix(text)
}

// rules name no ports, so that a new port is never open before its rule.
func (g guard) rules() linodego.FirewallRulesUpdateOptions {
	rules := linodego.FirewallRulesUpdateOptions{InboundPolicy: drop, OutboundPolicy: accept, Outbound: []linodego.FirewallRuleOutbound{}}
	action := accept
	if g.deny {
		rules.InboundPolicy, action = accept, drop
	}
	for chunk := range slices.Chunk(slices.Compact(slices.SortedFunc(slices.Values(g.prefixes), netip.Prefix.Compare)), maxRuleAddresses) {
		rule := linodego.FirewallRuleInbound{Action: action, Protocol: linodego.TCP, Label: markPrefix + strconv.Itoa(len(rules.Inbound)+1)}
		for _, prefix := range chunk {
			if prefix.Addr().Is4() {
				rule.Addresses.IPv4 = append(rule.Addresses.IPv4, prefix.String())
			} else {
				rule.Addresses.IPv6 = append(rule.Addresses.IPv6, prefix.String())
			}
		}
		rules.Inbound = append(rules.Inbound, rule)
	}
	return rules
}

func sameRules(have linodego.FirewallRules, want linodego.FirewallRulesUpdateOptions) bool {
	return have.InboundPolicy == want.InboundPolicy && slices.EqualFunc(have.Inbound, want.Inbound, func(a, b linodego.FirewallRuleInbound) bool {
		return a.Action == b.Action && a.Protocol == b.Protocol && a.Ports == b.Ports && sameSet(a.Addresses.IPv4, b.Addresses.IPv4) && sameSet(a.Addresses.IPv6, b.Addresses.IPv6)
	})
}

// firewallTags say on the NodeBalancer what there is to clean up, so that a Service with no firewall needs no firewall scope.
func (g guard) firewallTags() []string {
	switch {
	case g.firewallID != 0:
		return []string{tagAttached + strconv.Itoa(g.firewallID)}
	case len(g.prefixes) > 0:
		return []string{tagFirewall}
	}
	return nil
}

func (a *account) ownFirewalls(ctx context.Context, m marks) ([]linodego.Firewall, error) {
	all, err := a.api.ListFirewalls(ctx, where("tags", m.idTag, "label", m.label))
	return slices.DeleteFunc(all, func(f linodego.Firewall) bool {
		return !m.owns(f.Label, f.Tags) || f.Status == linodego.FirewallDeleted
	}), err
}

func (a *account) deleteFirewalls(ctx context.Context, m marks, known ...linodego.Firewall) error {
	own, err := a.ownFirewalls(ctx, m)
	done := map[int]bool{}
	for _, firewall := range append(own, known...) {
		if err == nil && m.owns(firewall.Label, firewall.Tags) && !done[firewall.ID] {
			done[firewall.ID], err = true, ignoreNotFound(a.api.DeleteFirewall(ctx, firewall.ID))
		}
	}
	return err
}

// dropFirewalls removes what the NodeBalancer's tags name and keep does not.
func (a *account) dropFirewalls(ctx context.Context, m marks, nb *linodego.NodeBalancer, keep []string) error {
	for _, tag := range nb.Tags {
		var err error
		switch text, attached := strings.CutPrefix(tag, tagAttached); {
		case slices.Contains(keep, tag):
		case tag == tagFirewall:
			err = a.deleteFirewalls(ctx, m)
		case attached:
			id, _ := strconv.Atoi(text) // No firewall has the ID 0.
			err = a.detach(ctx, id, nb.ID)
		}
		if err != nil {
			return fmt.Errorf("remove the firewall of NodeBalancer %d: %w", nb.ID, err)
		}
	}
	return nil
}

func (a *account) detach(ctx context.Context, firewallID, balancerID int) error {
	devices, err := a.api.ListFirewallDevices(ctx, firewallID, where())
	for _, device := range devices {
		if device.Entity.Type == linodego.FirewallDeviceNodeBalancer && device.Entity.ID == balancerID {
			err = a.api.DeleteFirewallDevice(ctx, firewallID, device.ID)
		}
	}
	return ignoreNotFound(err)
}

func (a *account) attach(ctx context.Context, firewallID, balancerID int) error {
	_, err := a.api.CreateFirewallDevice(ctx, firewallID, linodego.FirewallDeviceCreateOptions{ID: balancerID, Type: linodego.FirewallDeviceNodeBalancer})
	if err != nil && ignoreNotFound(err) == nil {
		return provider.Refuse(model.ReasonInvalidRequest, "The account has no firewall %d: correct the annotation %sfirewall-id.", firewallID, annotationPrefix)
	}
	return err
}

// ensureFirewall gives the NodeBalancer the firewall that the Service asks for. attached lists those that it has.
func (b *balancer) ensureFirewall(ctx context.Context, attached []linodego.Firewall) error {
	g := b.spec.guard
	if slices.ContainsFunc(attached, func(f linodego.Firewall) bool { return f.ID == g.firewallID }) {
		return nil
	}
	for _, firewall := range attached {
		official := strings.HasPrefix(firewall.Label, officialPrefix) && tagValue(firewall.Tags, tagID) == ""
		if g.firewallID == 0 && (official || b.marks.owns(firewall.Label, firewall.Tags)) {
			return b.updateFirewall(ctx, firewall)
		}
	}
	if len(attached) > 0 {
		return provider.Refuse(model.ReasonNotAllowed, "NodeBalancer %d has the firewall %s (%d), which berth does not manage, and cannot have a second: detach it in Linode's Cloud Manager.", b.nb.ID, attached[0].Label, attached[0].ID)
	}
	if g.firewallID != 0 {
		return b.attach(ctx, g.firewallID, b.nb.ID)
	}
	own, err := b.ownFirewalls(ctx, b.marks)
	if err != nil {
		return err
	}
	if len(own) == 0 {
		_, err = b.api.CreateFirewall(ctx, linodego.FirewallCreateOptions{
			Label: b.marks.label, Tags: b.marks.tags, Rules: linodego.FirewallRulesCreateOptions(g.rules()),
			Devices: linodego.DevicesCreationOptions{NodeBalancers: []int{b.nb.ID}},
		})
		return err
	}
	if err := b.updateFirewall(ctx, own[0]); err != nil {
		return err
	}
	// It is still on a NodeBalancer that the Service is leaving, and a firewall guards only one.
	for _, old := range b.leaving {
		if err := b.detach(ctx, own[0].ID, old.ID); err != nil {
			return err
		}
	}
	return b.attach(ctx, own[0].ID, b.nb.ID)
}

func (b *balancer) updateFirewall(ctx context.Context, firewall linodego.Firewall) error {
	if tags := slices.Concat(b.marks.tags, othersTags(firewall.Tags)); !sameSet(firewall.Tags, tags) || firewall.Status != linodego.FirewallEnabled {
		if _, err := b.api.UpdateFirewall(ctx, firewall.ID, linodego.FirewallUpdateOptions{Tags: tags, Status: linodego.FirewallEnabled}); err != nil {
			return err
		}
	}
	if rules := b.spec.guard.rules(); !sameRules(firewall.Rules, rules) {
		_, err := b.api.UpdateFirewallRules(ctx, firewall.ID, rules)
		return err
	}
	return nil
}
