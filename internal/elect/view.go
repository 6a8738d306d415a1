package elect

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// apiAddressMemory outlasts any failover of berth vip.
const apiAddressMemory = time.Minute

// View is what a Machine knows, with each list in order.
type View struct {
	Held []netip.Addr
	// Unanswered lists addresses that nobody answers for and this node cannot take.
	Unanswered []netip.Addr
	// Foreign lists addresses that are answered for by a machine not known as a node of this group.
	Foreign []Foreign
	// APIAddresses lists what berth vip holds on other nodes.
	APIAddresses []netip.Addr
}

// Foreign says which machine answers for an address.
type Foreign struct {
	Addr netip.Addr
	MAC  MAC
}

// Revision changes whenever View may have.
func (m *Machine) Revision() uint64 { return m.revision }

// View returns what the Machine knows.
func (m *Machine) View() View {
	view := View{APIAddresses: slices.SortedFunc(maps.Keys(m.hello.apiAddresses), netip.Addr.Compare)}
	for _, s := range sortedSlots(m.slots) {
		switch {
		case s.phase == holding:
			view.Held = append(view.Held, s.addr)
			if s.disputedAt != longAgo {
				view.Foreign = append(view.Foreign, Foreign{s.addr, s.disputedBy})
			}
		case s.phase == vacant:
			view.Unanswered = append(view.Unanswered, s.addr)
		case s.holder != nil && s.holder.id == 0:
			view.Foreign = append(view.Foreign, Foreign{s.addr, s.holder.mac})
		}
	}
	return view
}

// expireReports drops from the View what has not been heard again.
func (m *Machine) expireReports() {
	for addr, at := range m.hello.apiAddresses {
		if m.now-at > apiAddressMemory {
			delete(m.hello.apiAddresses, addr)
			m.revision++
		}
	}
	for _, s := range m.slots {
		if s.disputedAt == longAgo {
			continue
		}
		if p := m.peers.byMAC[s.disputedBy]; m.now-s.disputedAt >= disputeMemory || p != nil && p.live {
			s.disputedAt = longAgo
			m.revision++
		}
	}
}
