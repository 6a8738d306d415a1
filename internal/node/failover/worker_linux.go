package failover

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"berth.dev/berth/internal/base/wait"
	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

const (
	// publishInterval is the shortest time between two views of a worker. Each costs a pass over its addresses.
	publishInterval = 20 * time.Millisecond
	// socketErrorDelay keeps a worker whose socket fails from spinning.
	socketErrorDelay = 20 * time.Millisecond
)

// workerConfig is the desired state of one interface.
type workerConfig struct {
	// local describes the interface as the source of frames.
	local    packet.Interface
	election election.Config
}

// delta is a change to some of an interface's addresses.
type delta struct {
	changed []election.VirtualAddress
	removed []netip.Addr
}

// stopMode says what a worker that stops does with the addresses that it holds.
type stopMode int

const (
	// keepAddresses leaves them with the kernel, for the next process to adopt.
	keepAddresses stopMode = iota + 1
	// releaseAddresses tells the other nodes that they are free, and removes the rules.
	releaseAddresses
)

// requests collects what the Engine has asked of a worker since the worker last looked.
type requests struct {
	// config is nil unless it is to be replaced. The deltas apply after that.
	config                 *workerConfig
	deltas                 []delta
	restoreRules           bool
	restoreRoutesAndGroups bool
	// stop is zero unless the worker is to stop.
	stop stopMode
}

// workerView is what a worker reports to the Engine. The responder describes the two errors.
type workerView struct {
	election.View
	failure    error
	installErr error
}

// failsLike reports whether both views have the same errors set, whatever their texts.
func (v workerView) failsLike(other workerView) bool {
	return (v.failure == nil) == (other.failure == nil) && (v.installErr == nil) == (other.installErr == nil)
}

// worker runs the election on one interface.
//
// Its goroutine waits on the socket, and not on channels, because that costs far less CPU time when idle.
// The Engine therefore leaves its requests under a mutex, and interrupts the wait.
type worker struct {
	interfaceName string
	log           *slog.Logger
	socket        socket
	// viewChanged is the Engine's Changed channel.
	viewChanged chan<- struct{}
	// stopped is closed when the worker no longer touches the kernel's rules.
	stopped chan struct{}
	// hasRequests spares the worker the mutex while there is nothing in pending.
	hasRequests atomic.Bool

	// addressCount is how many addresses the interface is configured with. Only the Engine's goroutine uses it.
	addressCount int

	mu        sync.Mutex
	pending   requests
	published workerView

	// Only the worker's goroutine uses the rest.
	config workerConfig
	// startedAt is the zero of the election's clock.
	startedAt  time.Time
	machine    *election.Machine
	responder  *responder
	suppressor announcementSuppressor
	// steerer is nil for berth vip. advertised is its advertisement as the machine last got it.
	steerer    InterfaceSteerer
	advertised *steering.Advertisement
	// publishedRevision is the machine's revision as of the last view, and publishAllowedAt when the next may follow.
	publishedRevision uint64
	publishAllowedAt  election.Time
}

// idleElection is the machine of a worker that has stopped, and the zero of its clock.
type idleElection struct {
	machine   *election.Machine
	startedAt time.Time
}

// resumeOrStartElection returns the machine for an interface's new worker, and the zero of its clock.
func (e *Engine) resumeOrStartElection(
	interfaceName string, config election.Config, adopted []netip.Addr,
) (*election.Machine, time.Time) {
	idle, found := e.idle[interfaceName]
	delete(e.idle, interfaceName)
	if !found || len(adopted) > 0 {
		return election.New(0, config, adopted), time.Now()
	}
	idle.machine.Resume(time.Since(idle.startedAt), config)
	return idle.machine, idle.startedAt
}

// newWorker returns a worker that has yet to run. The kernel already answers for the adopted addresses by then.
func (e *Engine) newWorker(iface netconf.Interface, config workerConfig, adopted []netip.Addr) (*worker, error) {
	socket, err := e.system.openSocket(iface.Index)
	if err != nil {
		return nil, err
	}
	log := e.log.With("interface", iface.Name)
	machine, startedAt := e.resumeOrStartElection(iface.Name, config.election, adopted)
	w := &worker{
		interfaceName: iface.Name,
		log:           log,
		socket:        socket,
		viewChanged:   e.changed,
		stopped:       make(chan struct{}),
		addressCount:  len(config.election.Addresses),
		config:        config,
		startedAt:     startedAt,
		responder:     newResponder(e.system, e.owner, iface, socket, log),
		machine:       machine,
		suppressor:    announcementSuppressor{filter: e.system.newAnnouncementFilter(iface.Name), log: log},
	}
	if e.steerer != nil {
		w.steerer = e.steerer(iface.Name)
		w.machine.RestoreMembers(w.steerer.Peers())
		w.informSteerer(false, len(adopted) > 0)
	}
	w.responder.start(adopted)
	// A report that is written before the worker first runs must not say that nothing is held.
	w.published = workerView{View: w.machine.View()}
	return w, nil
}

// The Engine calls the next five methods from its own goroutine.

// request adds to the pending requests, and wakes the worker.
func (w *worker) request(add func(*requests)) {
	w.mu.Lock()
	add(&w.pending)
	w.mu.Unlock()
	w.hasRequests.Store(true)
	w.socket.Interrupt()
}

func (w *worker) configure(config workerConfig) {
	w.addressCount = len(config.election.Addresses)
	w.request(func(r *requests) {
		r.config = &config
		r.deltas = nil // The new configuration includes them.
	})
}

func (w *worker) applyDelta(d delta) {
	w.request(func(r *requests) { r.deltas = append(r.deltas, d) })
}

// stop returns once the worker has stopped.
func (w *worker) stop(mode stopMode) {
	w.request(func(r *requests) { r.stop = mode })
	<-w.stopped
}

func (w *worker) view() workerView {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.published
}

// now reads the election's clock.
func (w *worker) now() election.Time { return time.Since(w.startedAt) }

// run is the worker's event loop.
func (w *worker) run() {
	defer w.shutDown()
	// These are created once, so that the loop allocates nothing.
	receive := func(frame election.Frame) { w.machine.Receive(w.now(), frame) }
	hasRequests := w.hasRequests.Load

	for w.handleRequests() {
		// The clock is read before the socket. Otherwise a deadline could pass after the last look at the socket,
		// and Tick would take an answer that is waiting there for silence.
		now := w.now()
		w.socket.Receive(receive)
		w.updateAdvertisement(now)
		w.machine.Tick(now)
		w.responder.renewIfDue(now)
		w.applyOutput()

		deadline := min(w.machine.NextTick(), w.responder.renewDue)
		if postponed := w.publishView(); postponed {
			deadline = min(deadline, w.publishAllowedAt)
		}
		if err := w.socket.Wait(w.startedAt.Add(deadline), hasRequests, receive); err != nil {
			w.log.Error("cannot wait for packets on the interface", "error", err)
			time.Sleep(socketErrorDelay)
		}
	}
}

func (w *worker) shutDown() {
	w.suppressor.set(nil, w.now())
	w.responder.close()
	close(w.stopped)
	// Closing a packet socket is slow, so the Engine does not wait for it. Nothing can be done about a failure.
	_ = w.socket.Close()
}

// handleRequests carries out the Engine's pending requests. It reports false if the worker is to stop.
func (w *worker) handleRequests() bool {
	if !w.hasRequests.Swap(false) {
		return true
	}
	w.mu.Lock()
	r := w.pending
	w.pending = requests{}
	w.mu.Unlock()

	if r.stop == releaseAddresses {
		withoutAddresses := w.config
		withoutAddresses.election.Addresses = nil
		r.config = &withoutAddresses
		r.deltas = nil
	}
	if r.config != nil {
		w.applyConfig(*r.config)
	}
	for _, d := range r.deltas {
		w.machine.ApplyDelta(w.now(), d.changed, d.removed)
		w.applyOutput()
	}
	if r.restoreRules {
		w.responder.install()
		w.suppressor.restore()
	}
	if r.restoreRoutesAndGroups {
		w.responder.restoreRoutesAndGroups()
	}
	if r.stop != 0 {
		w.responder.stop(r.stop)
		return false
	}
	return true
}

func (w *worker) applyConfig(config workerConfig) {
	w.responder.setMAC(config.local.MAC)
	w.machine.Configure(w.now(), config.election)
	w.config = config
	w.config.election.Addresses = nil // The machine has its own copy, so the list can be freed.
	w.applyOutput()
}

// applyOutput does what the machine asks for. The order matters: the kernel answers for an address before it is
// announced, and the slower work waits until the announcements are out, since traffic follows those.
func (w *worker) applyOutput() {
	// The filter must stop dropping an address's announcements before this node sends its own.
	w.suppressor.update(w.machine, w.now())

	output := w.machine.TakeOutput()
	taken, released := w.responder.recordChanges(output.Changed, w.machine.Holds)
	w.responder.remove(released)
	var failed []netip.Addr
	if !w.responder.add(taken) {
		failed = taken
	}

	w.informSteerer(output.MembersChanged, len(taken) > 0)
	w.send(output.Send, failed)

	w.responder.updateGroups(taken, released)
	for _, addr := range failed {
		w.machine.Abandon(w.now(), addr)
	}
	for _, silence := range output.Failovers {
		FailoverDuration.Observe(silence.Seconds())
	}
}

// send sends frames, except the announcements of addresses that the kernel has failed to answer for.
func (w *worker) send(frames []election.Frame, failed []netip.Addr) {
	for _, frame := range frames {
		if frame.Kind == election.Announcement && slices.Contains(failed, frame.Addr) {
			continue
		}
		if frame.Kind == election.SteeringTest {
			w.steerer.SendTest(steering.FamilyOf(frame.Addr), frame.Node)
			continue
		}
		// The kernel does not report it if it had no room for an address. So the address is added again with its
		// second announcement, which is the one that is sent as a reply.
		if frame.AsReply && w.machine.Holds(frame.Addr) {
			w.responder.add([]netip.Addr{frame.Addr})
		}

		// A frame that cannot be sent is the same as a lost one, which the election allows for.
		err := w.socket.Send(w.config.local, frame)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The interface's queue has stalled. Waiting that long for every frame would starve the renewals.
			return
		}
	}
}

// publishView shares the worker's view with the Engine if it has changed.
// It reports true if that has to wait until publishAllowedAt.
func (w *worker) publishView() (postponed bool) {
	next := workerView{failure: w.responder.failure, installErr: w.responder.installErr}
	// Only this goroutine writes w.published, so it can read it without the mutex.
	sameErrors := next.failsLike(w.published)
	if sameErrors && w.machine.Revision() == w.publishedRevision {
		return false
	}
	if w.now() < w.publishAllowedAt {
		return true
	}

	next.View = w.machine.View()
	w.publishedRevision = w.machine.Revision()
	w.publishAllowedAt = w.now() + publishInterval
	if sameErrors && next.Equal(w.published.View) {
		return false
	}
	w.mu.Lock()
	w.published = next
	w.mu.Unlock()
	wait.Notify(w.viewChanged)
	return false
}
