package election

import (
	"math"
	"net/netip"
	"slices"
	"time"
)

// Each node broadcasts a hello periodically, and whenever what it holds changes. Hellos tell the other nodes who is
// alive, who holds what with which priority, and when an address has been released.

// MaxRangesPerHello is the most ranges in one HelloPart. That many IPv6 ranges fit in the minimum MTU of IPv6.
// https://www.rfc-editor.org/rfc/rfc8200#section-5
const MaxRangesPerHello = 64

type helloState struct {
	due, sentAt Time
	// justStarted is true until the first hello is sent.
	justStarted bool
	// ranges caches what this node holds. It must be computed again if rangesOutdated is true.
	ranges         []AddressRange
	rangesOutdated bool
	// lastSequenceID numbers the helloSequences that this node has received.
	lastSequenceID uint64
	// apiAddresses has when each address of berth vip was last listed in a hello.
	apiAddresses map[netip.Addr]Time
}

// heldAddressesChanged sends a hello soon, because this node's addresses or their priorities have changed.
func (m *Machine) heldAddressesChanged() {
	m.hello.rangesOutdated = true
	m.scheduleHello(0)
}

// scheduleHello makes sure that a hello is sent after delay at the latest, as far as minHelloSpacing allows.
func (m *Machine) scheduleHello(delay time.Duration) {
	earliest := m.hello.sentAt + minHelloSpacing
	m.hello.due = min(m.hello.due, max(m.now+delay, earliest))
}

func (m *Machine) tickHello() {
	if m.now < m.hello.due {
		return
	}
	m.expirePeers(m.now)
	scaledInterval := time.Duration(m.peers.liveCount) * helloIntervalPerNode
	interval := min(max(minHelloInterval, scaledInterval), maxHelloInterval)

	nextIn := interval
	if m.hello.rangesOutdated {
		m.hello.ranges = m.heldRanges()
		m.hello.rangesOutdated = false
		nextIn = minHelloInterval // A change is repeated early, in case this hello is lost.
	}
	m.sendHello(interval)
	m.advertiseWithHello()

	m.hello.justStarted = false
	m.hello.sentAt = m.now
	m.hello.due = alignDown(m.now + nextIn)
}

// sendHello sends as many parts as this node's ranges need, and one if it has none.
func (m *Machine) sendHello(interval time.Duration) {
	part := HelloPart{
		Priority:    m.config.Priority,
		Interval:    interval,
		JustStarted: m.hello.justStarted,
		Wireless:    m.config.Wireless,
		FromVIP:     m.config.APIServer,
	}
	remaining := m.hello.ranges
	for !part.Last {
		count := min(len(remaining), MaxRangesPerHello)
		part.Ranges = remaining[:count]
		remaining = remaining[count:]
		part.Last = len(remaining) == 0
		m.send(Frame{Kind: Hello, Hello: part})
		part.After = part.lastAddr()
	}
}

// heldRanges merges the held addresses into ranges.
func (m *Machine) heldRanges() []AddressRange {
	var ranges []AddressRange
	var successor netip.Addr // the address that would extend the last range
	for _, a := range m.held {
		last := len(ranges) - 1
		if a.addr == successor && a.priority == ranges[last].Priority && ranges[last].Count < math.MaxUint8 {
			ranges[last].Count++
		} else {
			ranges = append(ranges, AddressRange{First: a.addr, Count: 1, Priority: a.priority})
		}
		successor = a.addr.Next()
	}
	return ranges
}

// lastAddr returns the last address that the part lists, or After if it lists none.
func (h HelloPart) lastAddr() netip.Addr {
	if len(h.Ranges) == 0 {
		return h.After
	}
	lastRange := h.Ranges[len(h.Ranges)-1]
	addr := lastRange.First
	for range int(lastRange.Count) - 1 {
		addr = addr.Next()
	}
	return addr
}

// helloSequence is a series of parts of one hello that arrived without a gap. It covers a span of addresses, and shows
// that the sender has released any address in that span which it does not list. Those are found in one pass at its end.
type helloSequence struct {
	id uint64
	// after is the address that the span follows. It is zero if the sequence began with the first part.
	after netip.Addr
	// end is the last address of the span so far. It is zero once the last part has arrived.
	end netip.Addr
}

func (s helloSequence) covers(addr netip.Addr) bool {
	return s.after.Less(addr) && (!s.end.IsValid() || addr.Less(s.end))
}

func (m *Machine) onHello(frame Frame) {
	part := frame.Hello
	if part.FromVIP && !m.config.APIServer {
		for _, r := range part.Ranges {
			m.noteAPIAddress(r.First)
		}
	}
	if !m.isFromGroup(frame) {
		return
	}
	sender := m.findOrAddPeer(frame.Peer)
	m.updatePeerFromHello(sender, frame)

	isWholeHello := part.Last && !part.After.IsValid()
	if isWholeHello && sender.cachedHello != nil && slices.Equal(part.Ranges, sender.cachedHello) {
		return
	}
	sender.cachedHello = nil

	continuesSequence := part.After.IsValid() && part.After == sender.sequence.end
	if !continuesSequence {
		m.startHelloSequence(sender, part.After)
	}
	listed, isSteady := m.applyRanges(sender, part.Ranges)
	sender.sequence.end = part.lastAddr()
	if part.Last {
		sender.sequence.end = netip.Addr{}
		m.claimUnlisted(sender)
	}

	if isWholeHello && isSteady && listed == len(sender.holds) {
		sender.cachedHello = slices.Clone(part.Ranges)
	}
}

// updatePeerFromHello records what a hello says about its sender, apart from the addresses.
func (m *Machine) updatePeerFromHello(sender *peer, frame Frame) {
	part := frame.Hello
	if part.JustStarted || !sender.live {
		// The sender needs a hello from every node. Each replies after a different delay, to avoid a burst.
		window := min(time.Duration(m.peers.liveCount+1)*time.Millisecond, startupDelay/2)
		random := mix(m.config.Self.ID ^ frame.From.ID)
		m.scheduleHello(time.Duration(random % uint64(window)))
		m.members.repeatsLeft = advertisementRepeats
	}
	if part.JustStarted {
		// The time that a restart took says nothing about the link, and must not lengthen the detection time.
		sender.silentSince = never
	}

	const helloMultiplier = 3 // A node is no longer live once that many hellos in a row are missing.
	m.setPeerID(sender, frame.From.ID)
	m.setLive(sender, true)
	sender.priority = part.Priority
	sender.wireless = part.Wireless
	sender.expiresAt = m.now + helloMultiplier*min(part.Interval, maxHelloInterval) + probeInterval
	if sender.down {
		m.noteAlive(sender, netip.Addr{})
	}
	// From now on, its hellos show whether it has any of this node's addresses.
	m.removeSuspect(sender.mac)
}

func (m *Machine) startHelloSequence(sender *peer, after netip.Addr) {
	if sender.sequence.end.IsValid() {
		// A part was lost, so the previous sequence ends where it had got to.
		m.claimUnlisted(sender)
	}
	m.hello.lastSequenceID++
	sender.sequence = helloSequence{id: m.hello.lastSequenceID, after: after}
}

// applyRanges records that sender holds the addresses in ranges. It returns how many there are,
// and whether the same ranges would need no action if they arrived again.
func (m *Machine) applyRanges(sender *peer, ranges []AddressRange) (count int, isSteady bool) {
	isSteady = true
	for _, r := range ranges {
		count += int(r.Count)
		addr := r.First
		for range r.Count {
			a := m.addresses[addr]
			if a != nil {
				m.onListed(a, sender, r.Priority)
			}
			if a == nil || a.state != stateBackup || a.canPreempt() {
				isSteady = false
			}
			addr = addr.Next()
		}
	}
	return count, isSteady
}

// onListed handles one address in a holder's hello.
func (m *Machine) onListed(a *address, holder *peer, priority Priority) {
	a.listedIn = holder.sequence.id
	a.listedBy = holder
	if a.state == stateHolding {
		m.onConflict(a, holder)
		return
	}
	m.becomeBackup(a, holder)
	a.holderPriority = priority
	m.schedulePreemption(a)
}

// claimUnlisted claims the addresses that a holder's current helloSequence shows it to have released.
func (m *Machine) claimUnlisted(holder *peer) {
	var released []*address
	for addr, a := range holder.holds {
		if a.listedIn != holder.sequence.id && holder.sequence.covers(addr) && a.state != stateClaiming {
			released = append(released, a)
		}
	}
	for _, a := range released {
		m.claimReleased(a)
	}
}

func (m *Machine) claimReleased(a *address) {
	// Unless this node preempted the holder, the address is probably being deleted.
	// The slower schedule gives this node time to learn that from the API.
	schedule := initialProbes
	if a.canPreempt() {
		schedule = takeoverProbes
		a.formerHolder = 0
	} else {
		a.formerHolder = a.holder.id
	}
	m.startClaim(a, schedule, 0)
	if a.listedBy == a.holder {
		a.claim.releasedBy = a.holder
	}
	a.listedBy = nil
	m.setHolder(a, nil)
}

// invalidateCachedHello makes sure that the holder's next hello is processed in full,
// because something has changed that affects how this node responds to it.
func (a *address) invalidateCachedHello() {
	if a.holder != nil {
		a.holder.cachedHello = nil
	}
}
