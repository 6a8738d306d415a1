package hold

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/internal/host"
)

// sweep removes what an earlier run left that is not wanted on these links, and returns the addresses that are.
func sweep(owner host.Owner, links map[int]host.Link, desired Desired) (map[int][]netip.Addr, error) {
	answered := host.Answered(owner)
	bound, err := host.Bound(owner)
	adopted, kept := map[int][]netip.Addr{}, []netip.Addr{}
	for index, link := range links {
		wanted := addressesOf(desired.Wants[index])
		for _, addr := range slices.Concat(answered[link.Name], bound[index]) {
			if wanted[addr] {
				delete(wanted, addr)
				adopted[index], kept = append(adopted[index], addr), append(kept, addr)
			}
		}
		// The link's new rules replace these in one step.
		delete(answered, link.Name)
	}
	for name := range answered {
		err = errors.Join(err, host.NewResponder(owner, name).Uninstall())
	}
	if owner == host.VIP {
		err = errors.Join(err, host.SetLocalRoutes(kept))
	}
	return adopted, errors.Join(err, leaveGroups(owner, adopted), host.RemoveGags(owner))
}

func leaveGroups(owner host.Owner, except map[int][]netip.Addr) error {
	joined, err := host.JoinedGroups(owner)
	for index, addrs := range joined {
		kept := map[netip.Addr]bool{}
		for _, addr := range except[index] {
			kept[addr] = true
		}
		unwanted := slices.DeleteFunc(addrs, func(addr netip.Addr) bool { return kept[addr] })
		err = errors.Join(err, host.LeaveGroups(owner, index, unwanted))
	}
	return err
}

// Renew renews whatever the kernel answers for. It covers the time in which a restarted agent does not yet know what is wanted.
func Renew(owner host.Owner) (err error) {
	for name, addrs := range host.Answered(owner) {
		responder := host.NewResponder(owner, name)
		err = errors.Join(err, responder.Add(addrs))
		responder.Close()
	}
	return err
}

// Clean removes all of the owner's addresses, routes and rules from the node.
func Clean(owner host.Owner) error {
	_, err := sweep(owner, nil, Desired{})
	if err := errors.Join(err, host.Unbind(owner)); err != nil {
		return err // the rules still guard what is left
	}
	return errors.Join(host.NewFirewall(owner).Apply(host.Rules{}))
}

// RestoreGap spaces the restoring of rules that another program keeps deleting.
const RestoreGap = 20 * time.Millisecond

// WatchRules signals when another program deletes the owner's rules, until ctx ends.
func WatchRules(ctx context.Context, owner host.Owner, log *slog.Logger, deleted chan<- struct{}) {
	if err := host.WatchRules(ctx, owner, deleted); err != nil {
		log.Warn("rules that another program deletes come back only after "+host.RenewEvery.String(), "error", err)
	}
}
