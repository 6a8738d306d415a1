package election

import (
	"slices"
	"time"

	"berth.dev/berth/internal/node/steering"
)

// A node that steers says so in advertisements, and is then a member to the other nodes that do. Each node sends test
// packets to each member, and steers only to one that has returned them. member_paths.go has those tests.
//
// Members are kept apart from peers, because they must outlast a loss of the carrier, and a restart. A node that
// forgot a member would not find the connections that are there.

const (
	// advertisementRepeats is how many hellos in a row carry a changed advertisement, in case one is lost.
	advertisementRepeats = 3
	// hellosPerAdvertisement is how often an unchanged advertisement is sent.
	hellosPerAdvertisement = 10
	// memberTimeout is how long a member that neither advertises nor answers is remembered. While the API server is
	// down, its pods stay in the EndpointSlices, and only this memory keeps new connections away from them.
	memberTimeout = 24 * time.Hour
)

type member struct {
	steering.Peer
	// seenAt is when the member last advertised or returned a test packet.
	seenAt Time
	tests  [len(steering.Families)]pathTest
}

type memberSet struct {
	// list is in the order of the members' numbers.
	list  []*member
	byMAC map[MAC]*member
	// testDue is no later than the next test of any member.
	testDue Time

	own steering.Advertisement
	// repeatsLeft counts the next hellos that must carry own, and hellosSince those since the last that did.
	repeatsLeft, hellosSince int
}

// Advertise sets what this node tells the others about its steering. Until it is called, the node does not steer.
func (m *Machine) Advertise(now Time, own steering.Advertisement) {
	if own.Equal(m.members.own) {
		return
	}
	m.now = now
	if own.NextHops != m.members.own.NextHops {
		m.retestMembers()
	}
	m.members.own = own
	m.repeatAdvertisement()
}

// RestoreMembers starts from what Members returned before the agent restarted.
// It does nothing if the Machine has members already.
func (m *Machine) RestoreMembers(peers []steering.Peer) {
	if len(m.members.list) > 0 {
		return
	}
	for _, peer := range peers {
		m.addMember(peer)
	}
}

// Members lists the other nodes that steer, in the order of their numbers.
func (m *Machine) Members() []steering.Peer {
	peers := make([]steering.Peer, len(m.members.list))
	for i, other := range m.members.list {
		peers[i] = other.Peer
	}
	return peers
}

// repeatAdvertisement makes sure that the other nodes soon hear this node's advertisement.
func (m *Machine) repeatAdvertisement() {
	m.members.repeatsLeft = advertisementRepeats
	m.scheduleHello(0)
}

// advertiseWithHello sends the advertisement if it is due. The frames arrive together, and so wake each node once.
func (m *Machine) advertiseWithHello() {
	s := &m.members
	s.hellosSince++
	isDue := s.repeatsLeft > 0 || (s.hellosSince >= hellosPerAdvertisement && s.own.TakesPart())
	if !isDue || s.own.Name == "" {
		return
	}
	s.repeatsLeft = max(0, s.repeatsLeft-1)
	s.hellosSince = 0
	own := s.own
	m.send(Frame{Kind: SteeringAdvertisement, Advertisement: &own})

	m.removeMembers(func(other *member) bool { return m.now-other.seenAt > memberTimeout })
}

func (m *Machine) onAdvertisement(frame Frame) {
	if !m.isFromGroup(frame) {
		return
	}
	advertised := *frame.Advertisement
	known := m.members.byMAC[frame.Peer]
	if known != nil && known.ID == frame.From.ID && known.NextHops == advertised.NextHops {
		known.seenAt = m.now
		if !known.Equal(advertised) {
			known.Advertisement = advertised
			m.membersChanged()
		}
		return
	}

	peer := steering.Peer{Advertisement: advertised, ID: frame.From.ID, MAC: frame.Peer}
	m.removeMembers(func(other *member) bool {
		if other.ID == peer.ID {
			// The node's connections are still there, so what was proven holds until the next test says otherwise.
			peer.Node = other.Node
			peer.Paths = other.Paths
		}
		return other.ID == peer.ID || other.MAC == peer.MAC
	})
	if advertised.TakesPart() {
		m.addMember(peer)
	}
}

// addMember adds a member, if there is room. It gets the lowest free number, unless it has a free one already.
func (m *Machine) addMember(peer steering.Peer) {
	s := &m.members
	if len(s.list) >= steering.MaxPeers {
		return
	}
	position, taken := s.search(peer.Node)
	for next := steering.FirstPeer; taken || peer.Node < steering.FirstPeer; next++ {
		peer.Node = next
		position, taken = s.search(next)
	}
	for _, family := range steering.Families {
		if !peer.NextHops[family].IsValid() {
			peer.Paths[family] = steering.Untested
		}
	}

	added := &member{Peer: peer, seenAt: m.now}
	s.list = slices.Insert(s.list, position, added)
	if s.byMAC == nil {
		s.byMAC = map[MAC]*member{}
	}
	s.byMAC[peer.MAC] = added
	m.retest(added)
	m.membersChanged()
}

// search returns the position that a member with this number has, or would have, in the list.
func (s *memberSet) search(number steering.Node) (position int, found bool) {
	return slices.BinarySearchFunc(s.list, number, func(other *member, number steering.Node) int {
		return int(other.Node) - int(number)
	})
}

func (m *Machine) removeMembers(matches func(*member) bool) {
	m.members.list = slices.DeleteFunc(m.members.list, func(other *member) bool {
		if !matches(other) {
			return false
		}
		delete(m.members.byMAC, other.MAC)
		m.membersChanged()
		return true
	})
}

func (m *Machine) membersChanged() {
	m.output.MembersChanged = true
	m.peers.monitorsOutdated = true
}
