package election

import (
	"net/netip"
	"time"
)

// The audit is a slow round robin through whatever hellos and monitors do not cover. Each tick checks one address of
// a holder that sends no hellos, and one address that this node holds or that nobody does.

type auditState struct {
	due Time
	// peerIndex is the position on the ring of the holder that was last audited.
	peerIndex int
	// lastAddr is the held or unanswered address that was last audited.
	lastAddr netip.Addr
}

// auditInterval returns the mean time between two ticks of the audit.
func (m *Machine) auditInterval() time.Duration {
	return max(minAuditInterval, time.Duration(m.peers.liveCount)*auditIntervalPerNode)
}

func (m *Machine) tickAudit() {
	if m.now < m.audit.due {
		return
	}
	interval := m.auditInterval()
	if interval > minAuditInterval {
		// Jitter keeps the nodes of a large link from auditing in step.
		random := mix(m.config.Self.ID ^ uint64(m.now))
		interval = interval/2 + time.Duration(random%uint64(interval))
	}
	m.audit.due = alignDown(m.now + interval)

	m.auditHolderWithoutHellos()
	m.expireViewEntries()
	m.expireFormerHolders()
	m.auditOwnAddress()
}

// auditHolderWithoutHellos claims one address of the next holder that sends no hellos, such as a host that is not
// a node. If the holder is still there, its answer ends the claim.
func (m *Machine) auditHolderWithoutHellos() {
	for range m.peers.ring {
		m.audit.peerIndex = (m.audit.peerIndex + 1) % len(m.peers.ring)
		holder := m.peers.ring[m.audit.peerIndex]
		if holder.live {
			continue
		}
		a := nextAddress(holder.holds, holder.lastAudited, (*address).isBackup)
		if a == nil {
			continue
		}

		holder.lastAudited = a.addr
		m.startClaim(a, initialProbes, 0)
		a.claim.isAudit = true
		// The probes must span as long a silence as any other failover needs.
		requiredSilence := max(a.failoverTimeout, m.detectionTime(holder))
		a.claim.schedule.interval = max(initialProbes.interval, requiredSilence/time.Duration(initialProbes.count))
		return
	}
}

// auditOwnAddress probes for one address that this node holds or that nobody does, in case another host has since
// come up with it.
func (m *Machine) auditOwnAddress() {
	a := m.nextHeldOrUnanswered(m.audit.lastAddr)
	if a == nil {
		return
	}
	m.audit.lastAddr = a.addr
	m.send(Frame{Kind: Probe, Addr: a.addr, Bid: m.bid(a)})

	// A neighbor may have missed every announcement, or followed a holder that came and went unnoticed.
	// The delay gives a conflicting host time to answer the probe first.
	hasConflict := a.conflictAt != longAgo
	if a.state == stateHolding && !hasConflict && m.now-a.announcedAt >= reannounceInterval {
		m.scheduleAnnouncements(a, m.now+3*probeInterval, 0)
	}
}

// nextHeldOrUnanswered is nextAddress over the two sorted lists, without a pass over all their addresses.
func (m *Machine) nextHeldOrUnanswered(after netip.Addr) *address {
	candidates := map[netip.Addr]*address{}
	for _, sorted := range [][]*address{m.held, m.unanswered} {
		if len(sorted) == 0 {
			continue
		}
		i := searchAddresses(sorted, after)
		if i < len(sorted) && sorted[i].addr == after {
			i++
		}
		a := sorted[i%len(sorted)]
		candidates[a.addr] = a
	}
	return nextAddress(candidates, after, anyAddress)
}
