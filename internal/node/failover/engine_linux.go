package failover

import (
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/netconf"
)

// Desired is the whole desired state: every address for which this node takes part in the election.
// election.Config describes Self, Priority and Handover.
type Desired struct {
	Self     election.Sender
	Priority election.Priority
	Handover bool
	// Addresses lists the addresses by the index of their interface.
	Addresses map[int][]election.VirtualAddress
	// PortSecurity is true on a cloud's network, which drops ARP from addresses that the node may not use.
	// The Engine also assumes it if the firmware names OpenStack.
	PortSecurity bool
}

// View is what the Engine has to report, for all interfaces together.
type View struct {
	election.View
	// Failures has the error of each interface that has one, by name.
	Failures map[string]error
	// UserspaceResponders has, by name, the interfaces on which this process answers for addresses
	// because the kernel cannot, and the reason why.
	UserspaceResponders map[string]error
}

// Engine holds addresses on a node. Its methods must be called from one goroutine.
// It runs a worker on another goroutine for each interface that has addresses.
type Engine struct {
	owner         netconf.Owner
	system        system
	log           *slog.Logger
	reachablePort func(netip.Addr) uint16
	// steerer is nil unless SteerWith was called.
	steerer func(interfaceName string) InterfaceSteerer
	changed chan struct{}

	// workers has the running workers, by interface index.
	workers map[int]*worker
	running sync.WaitGroup
	// idle has the election of each stopped worker, by interface name. The next worker there continues it, since it
	// remembers which nodes held the addresses.
	idle map[string]idleElection
	// startErrors has, by interface name, why the last Apply could not start a worker.
	startErrors map[string]error
	// cleanedUp is true once the leftovers of an earlier process have been adopted or removed.
	cleanedUp bool
	// portSecurity is that of the last Apply.
	portSecurity bool
}

// New returns an Engine, which starts nothing until Apply is called.
// reachablePort is as in election.Config, and may be nil.
func New(owner netconf.Owner, log *slog.Logger, reachablePort func(netip.Addr) uint16) *Engine {
	return &Engine{
		owner:         owner,
		system:        linuxSystem{owner},
		log:           log,
		reachablePort: reachablePort,
		changed:       make(chan struct{}, 1),
		workers:       map[int]*worker{},
		idle:          map[string]idleElection{},
	}
}

// Changed returns a channel that is signaled when View may have changed.
func (e *Engine) Changed() <-chan struct{} { return e.changed }

// Apply replaces the desired state. The first call also adopts the desired addresses that the kernel still answers
// for, so that a restart moves nothing, and removes all others.
//
// An interface that cannot be used causes no error here. View reports it, and the next Apply tries again.
func (e *Engine) Apply(network netconf.Network, desired Desired) error {
	e.startErrors = map[string]error{}
	e.portSecurity = desired.PortSecurity
	inUse := map[int]netconf.Interface{}
	for _, iface := range network.Interfaces {
		if len(desired.Addresses[iface.Index]) > 0 {
			inUse[iface.Index] = iface
		}
	}
	e.stopUnusedWorkers(inUse)
	if e.cleanedUp {
		e.configureWorkers(inUse, desired, nil)
		return nil
	}

	adopted, err := adoptLeftovers(e.system, e.owner, inUse, desired)
	if err != nil {
		return err
	}
	e.configureWorkers(inUse, desired, adopted)
	// The workers' rules now answer for the adopted addresses, so removing the bindings leaves no gap.
	err = e.system.removeLegacyBindings()
	e.cleanedUp = err == nil
	return err
}

// stopUnusedWorkers stops the worker of each interface that is gone, renamed or without addresses. That must happen
// before any worker starts, because rules belong to an interface's name, which a new interface may have by now.
func (e *Engine) stopUnusedWorkers(inUse map[int]netconf.Interface) {
	for index, w := range e.workers {
		if inUse[index].Name != w.interfaceName {
			w.stop(releaseAddresses)
			delete(e.workers, index)
			e.idle[w.interfaceName] = idleElection{machine: w.machine, startedAt: w.startedAt}
		}
	}
}

// configureWorkers passes the desired state to each interface's worker, and starts those that are missing.
func (e *Engine) configureWorkers(inUse map[int]netconf.Interface, desired Desired, adopted map[int][]netip.Addr) {
	for index, iface := range inUse {
		config := e.workerConfig(iface, desired)
		if w := e.workers[index]; w != nil {
			w.configure(config)
			continue
		}
		w, err := e.newWorker(iface, config, adopted[index])
		if err != nil {
			e.startErrors[iface.Name] = err
			continue
		}
		e.workers[index] = w
		e.running.Go(w.run)
	}
}

// workerConfig picks out the part of the desired state that is for one interface.
func (e *Engine) workerConfig(iface netconf.Interface, desired Desired) workerConfig {
	local := packet.Interface{
		MAC:          iface.HardwareAddr(),
		Addresses:    slices.Concat(iface.Addresses, iface.LinkLocal),
		PortSecurity: desired.PortSecurity || e.system.isOpenStack(),
	}
	if len(iface.Gateways) > 0 {
		local.Gateway = slices.MinFunc(iface.Gateways, netip.Addr.Compare)
	}
	// A TCP probe that cannot be sent must not count as one that the holder left unanswered.
	reachablePort := func(addr netip.Addr) uint16 {
		if e.reachablePort == nil || !local.CanSendTCPProbe(addr) {
			return 0
		}
		return e.reachablePort(addr)
	}

	return workerConfig{
		local: local,
		election: election.Config{
			Self:          desired.Self,
			MAC:           local.MAC,
			Up:            iface.Up,
			Wireless:      iface.Wireless,
			APIServer:     e.owner == netconf.VIP,
			Handover:      desired.Handover,
			Priority:      desired.Priority,
			Gateway:       local.Gateway,
			Addresses:     desired.Addresses[iface.Index],
			ReachablePort: reachablePort,
		},
	}
}

// ApplyDelta replaces the addresses in before, which must be part of the desired state, with those in after.
// Unlike that of Apply, its cost does not grow with the number of addresses that stay the same.
//
// If a worker would have to start or stop, or port security would have to be turned on, it changes nothing and
// reports false. The caller must then use Apply.
func (e *Engine) ApplyDelta(before, after Desired) bool {
	growth := map[int]int{}
	for index, addresses := range after.Addresses {
		growth[index] += len(addresses)
	}
	for index, addresses := range before.Addresses {
		growth[index] -= len(addresses)
	}

	enablesPortSecurity := after.PortSecurity && !e.portSecurity
	for index, added := range growth {
		w := e.workers[index]
		if w == nil || w.addressCount+added == 0 || enablesPortSecurity {
			return false
		}
	}

	for index, added := range growth {
		w := e.workers[index]
		w.addressCount += added
		w.applyDelta(delta{
			changed: after.Addresses[index],
			removed: removedAddrs(before.Addresses[index], after.Addresses[index]),
		})
	}
	return true
}

// removedAddrs lists the addresses that are in before and not in after.
func removedAddrs(before, after []election.VirtualAddress) []netip.Addr {
	kept := addrSet(after)
	var removed []netip.Addr
	for _, address := range before {
		if !kept[address.Addr] {
			removed = append(removed, address.Addr)
		}
	}
	return removed
}

func addrSet(addresses []election.VirtualAddress) map[netip.Addr]bool {
	set := make(map[netip.Addr]bool, len(addresses))
	for _, address := range addresses {
		set[address.Addr] = true
	}
	return set
}

// RestoreRoutesAndGroups adds the local routes and multicast group memberships again, in case another program has
// removed them. It does not wait for that to be done.
func (e *Engine) RestoreRoutesAndGroups() {
	for _, w := range e.workers {
		w.request(func(r *requests) { r.restoreRoutesAndGroups = true })
	}
}

// RestoreRules writes the nftables rules again, after another program has deleted some.
// It does not wait for that to be done.
func (e *Engine) RestoreRules() {
	for _, w := range e.workers {
		w.request(func(r *requests) { r.restoreRules = true })
	}
}

// View merges what the workers have last published.
func (e *Engine) View() View {
	view := View{Failures: maps.Clone(e.startErrors), UserspaceResponders: map[string]error{}}
	for _, index := range slices.Sorted(maps.Keys(e.workers)) {
		w := e.workers[index]
		part := w.view()
		view.Held = append(view.Held, part.Held...)
		view.Unanswered = append(view.Unanswered, part.Unanswered...)
		view.Conflicts = append(view.Conflicts, part.Conflicts...)
		view.APIAddresses = append(view.APIAddresses, part.APIAddresses...)
		if part.failure != nil {
			view.Failures[w.interfaceName] = part.failure
		}
		if part.installErr != nil {
			view.UserspaceResponders[w.interfaceName] = part.installErr
		}
	}
	return view
}

// Close stops all workers. It does not release their addresses. It renews them, so that the kernel goes on answering
// until the next process adopts them.
func (e *Engine) Close() {
	for _, w := range e.workers {
		w.stop(keepAddresses)
	}
	e.running.Wait()
	e.workers = map[int]*worker{}
	clear(e.idle)
	e.cleanedUp = false
}
