package hold

import (
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"berth.dev/berth/internal/elect"
	"berth.dev/berth/internal/host"
	"berth.dev/berth/internal/ipam"
)

// bindings keeps the kernel's addresses on one link in step with what the node holds.
type bindings struct {
	binder  *host.Binder
	index   int
	log     *slog.Logger
	bound   map[netip.Addr]bool
	renewAt elect.Time
	failure error
}

func newBindings(owner host.Owner, index int, adopted []netip.Addr, log *slog.Logger) *bindings {
	b := &bindings{binder: host.NewBinder(owner), index: index, log: log, bound: map[netip.Addr]bool{}}
	for _, addr := range adopted {
		b.bound[addr] = true
	}
	b.logChange("still holding", adopted)
	return b
}

// release unbinds the changed addresses that are no longer held, and returns those that are newly held.
func (b *bindings) release(changed []netip.Addr, holds func(netip.Addr) bool) (taken []netip.Addr) {
	var released []netip.Addr
	for _, addr := range changed {
		switch {
		case holds(addr) && !b.bound[addr]:
			b.bound[addr] = true
			taken = append(taken, addr)
		case !holds(addr) && b.bound[addr]:
			delete(b.bound, addr)
			released = append(released, addr)
		}
	}
	b.unbind(released)
	b.logChange("released", released)
	b.logChange("holding", taken)
	slices.SortFunc(taken, netip.Addr.Compare)
	return taken
}

func (b *bindings) unbind(addrs []netip.Addr) {
	if len(addrs) == 0 {
		return
	}
	err := b.binder.Unbind(b.index, addrs)
	if err == nil && !slices.ContainsFunc(b.list(), netip.Addr.Is4) {
		err = b.binder.DropAnchor(b.index)
	}
	if err != nil {
		b.log.Error("cannot remove an address; it will expire", "error", err)
	}
}

// bind returns the addresses that could not be bound.
func (b *bindings) bind(addrs []netip.Addr) []netip.Addr {
	if len(addrs) == 0 {
		return nil
	}
	failed, err := b.binder.Bind(b.index, addrs)
	if err != nil && b.failure == nil {
		b.log.Error("cannot bind an address", "error", err)
	}
	b.failure = err
	return failed
}

// renewIfDue returns the addresses that could not be renewed and that the kernel no longer has.
func (b *bindings) renewIfDue(now elect.Time) []netip.Addr {
	if now < b.renewAt {
		return nil
	}
	b.renewAt = now + host.RenewEvery
	failed := b.renew()
	if len(failed) == 0 {
		return nil
	}
	all, err := b.binder.Bound()
	return slices.DeleteFunc(failed, func(addr netip.Addr) bool { return err != nil || slices.Contains(all[b.index], addr) })
}

func (b *bindings) renew() []netip.Addr {
	if len(b.bound) == 0 {
		b.failure = nil
	}
	return b.bind(b.list())
}

// restore binds again what something else has removed, such as a network manager that reset the link.
func (b *bindings) restore() {
	all, err := b.binder.Bound()
	if err != nil || len(all[b.index]) < len(b.bound) {
		b.renew()
	}
}

func (b *bindings) list() []netip.Addr {
	return slices.SortedFunc(maps.Keys(b.bound), netip.Addr.Compare)
}

func (b *bindings) logChange(message string, addrs []netip.Addr) {
	const shown = 8
	if len(addrs) == 0 {
		return
	}
	ranges := ipam.Compact(addrs)
	if len(ranges) > shown {
		ranges = append(ranges[:shown], "...")
	}
	b.log.Info(message, "addresses", strings.Join(ranges, ","), "count", len(addrs))
}
