package linode

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/linode/linodego/v2"

	"berth.dev/berth/internal/model"
	"berth.dev/berth/internal/provider"
)

func (a *account) ownBalancers(ctx context.Context, m marks) ([]linodego.NodeBalancer, error) {
	all, err := a.api.ListNodeBalancers(ctx, where("tags", m.idTag, "label", m.label))
	if err != nil {
		return nil, fmt.Errorf("list the NodeBalancers: %w", err)
	}
	return slices.DeleteFunc(all, func(nb linodego.NodeBalancer) bool { return !m.owns(text(nb.Label), nb.Tags) }), nil
}

// find sets the Service's NodeBalancer, which stays nil if one is to be made, and those that it is leaving.
func (b *balancer) find(ctx context.Context, want provider.Balancer) error {
	own, err := b.ownBalancers(ctx, b.marks)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(own, func(nb linodego.NodeBalancer) bool { return nb.ID == b.spec.id })
	if b.spec.id == 0 && len(own) > 0 {
		i = max(0, slices.IndexFunc(own, func(nb linodego.NodeBalancer) bool { return shows(want.Present, &nb) }))
	}
	switch {
	case i >= 0:
		b.nb, b.leaving = new(own[i]), slices.Delete(own, i, i+1)
		return nil
	case b.spec.id != 0:
		b.leaving = own
		b.nb, err = b.byID(ctx, want)
	default:
		b.nb, err = b.byAddress(ctx, want.Present)
	}
	if b.nb == nil || err != nil {
		return err
	}
	return checkFree(b.nb)
}

func shows(ingress []model.Ingress, nb *linodego.NodeBalancer) bool {
	return slices.ContainsFunc(ingress, func(entry model.Ingress) bool {
		return (entry.Addr.IsValid() && slices.Contains(addressesOf(nb), entry.Addr)) || (entry.Hostname != "" && entry.Hostname == text(nb.Hostname))
	})
}

func addressesOf(nb *linodego.NodeBalancer) (addrs []netip.Addr) {
	for _, value := range []*string{nb.IPv4, nb.IPv6} {
		if addr, err := netip.ParseAddr(text(value)); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// byID tells a Service that may not have the NodeBalancer nothing about it, not even whether it exists.
func (b *balancer) byID(ctx context.Context, want provider.Balancer) (*linodego.NodeBalancer, error) {
	nb, err := b.api.GetNodeBalancer(ctx, b.spec.id)
	if err == nil && shows(want.Present, nb) {
		return nb, nil
	}
	if err != nil && !errors.Is(err, errNotFound) && !isDenied(err) {
		return nil, err
	}
	if refusal := want.Permit("NodeBalancer", strconv.Itoa(b.spec.id)); refusal != nil {
		return nil, refusal
	}
	if errors.Is(err, errNotFound) {
		return nil, provider.Refuse(model.ReasonInvalidRequest, "The account has no NodeBalancer %d. The annotation %snodebalancer-id adopts one that exists: correct it, or remove it to get a new one.", b.spec.id, annotationPrefix)
	}
	return nb, err
}

// byAddress finds what the official controller made, which nothing but the Service's status identifies.
func (b *balancer) byAddress(ctx context.Context, present []model.Ingress) (*linodego.NodeBalancer, error) {
	if len(present) == 0 {
		return nil, nil
	}
	// Host names cannot be filtered for.
	options := where()
	if len(present) == 1 && present[0].Addr.Is4() {
		options = where("ipv4", present[0].Addr.String())
	}
	all, err := b.api.ListNodeBalancers(ctx, options)
	if i := slices.IndexFunc(all, func(nb linodego.NodeBalancer) bool { return shows(present, &nb) }); i >= 0 {
		return &all[i], nil
	}
	return nil, err
}

func checkFree(nb *linodego.NodeBalancer) error {
	if nb.LKECluster != nil || (tagValue(nb.Tags, tagID) != "" && !slices.Contains(nb.Tags, tagPreserved)) {
		return provider.Refuse(model.ReasonNotAllowed, "NodeBalancer %d belongs to another Service or cluster; its tags say which. To hand it over, give that Service the annotation %spreserve: \"true\" and delete it.", nb.ID, annotationPrefix)
	}
	return nil
}

func (a *account) Owned(ctx context.Context) (owned []provider.Resource, err error) {
	balancers, err := a.api.ListNodeBalancers(ctx, where("tags", a.clusterTag()))
	if err != nil {
		return nil, fmt.Errorf("list the NodeBalancers: %w", err)
	}
	for _, nb := range balancers {
		if service, ours := a.serviceOf(nb.Tags); ours {
			owned = append(owned, provider.Resource{Service: service, Kind: "NodeBalancer", ID: strconv.Itoa(nb.ID), Address: text(nb.IPv4), Preserved: slices.Contains(nb.Tags, tagPreserved)})
		}
	}
	firewalls, err := a.api.ListFirewalls(ctx, where("tags", a.clusterTag()))
	if err != nil && !isDenied(err) {
		return nil, fmt.Errorf("list the firewalls: %w", err)
	}
	for _, firewall := range firewalls {
		if service, ours := a.serviceOf(firewall.Tags); ours && firewall.Status != linodego.FirewallDeleted {
			owned = append(owned, provider.Resource{Service: service, Kind: "Cloud Firewall", ID: strconv.Itoa(firewall.ID)})
		}
	}
	return owned, nil
}
