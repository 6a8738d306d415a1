package agent

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/netconf"
	"berth.dev/berth/internal/node/steering"
)

// segment is steering on one interface. It implements failover.InterfaceSteerer.
//
// The election there tells it of each node that goes down, and it passes that on to the kernel at once. Everything
// that needs an nftables transaction is left to the steerer's goroutine, since that may have to wait for kube-proxy.
type segment struct {
	log *slog.Logger
	// onPeersChanged wakes the steerer. needsPlan is false if nodes have only gone down or come up.
	onPeersChanged func(needsPlan bool)
	takeover       *takeoverPause
	advertisement  atomic.Pointer[steering.Advertisement]
	// hasHeld is true once the node has held an address here.
	hasHeld atomic.Bool

	// mu guards peers and commands.
	mu       sync.Mutex
	peers    []steering.Peer
	commands steerCommands

	// Only the steerer's goroutine uses the remaining fields.
	tables [len(steering.Families)]steerTable
	// hasTable is false for a family whose table is known not to be in the kernel.
	hasTable [len(steering.Families)]bool
	// hasWorked is true for a family whose rules the kernel has accepted before.
	hasWorked [len(steering.Families)]bool
	decided   segmentDecision
	// refusals holds why the kernel has refused a family's table, and refusedAt when.
	refusals  [len(steering.Families)]error
	refusedAt time.Time
	// advertisingSince is when the node began to take part. It is zero if an earlier run began that.
	advertisingSince time.Time
	blocks           blockedTargets
}

func (s *segment) Advertisement() *steering.Advertisement { return s.advertisement.Load() }

func (s *segment) Peers() []steering.Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers
}

func (s *segment) SetPeers(peers []steering.Peer) {
	s.mu.Lock()
	previous := s.peers
	s.peers = peers
	for _, family := range steering.Families {
		wasDown := downNodes(previous, family)
		isDown := downNodes(peers, family)
		if slices.Equal(wasDown, isDown) {
			continue
		}
		if len(isDown) > len(wasDown) {
			s.takeover.begin()
		}
		s.commands.AllChanged(family)
		for _, node := range slices.Concat(isDown, wasDown) {
			s.commands.SetDown(family, node, slices.Contains(isDown, node))
		}
	}
	s.mu.Unlock()
	s.onPeersChanged(!slices.EqualFunc(previous, peers, steering.Peer.PlansLike))
}

// downNodes lists the peers that must get no new connections. That includes those that are about to leave the tables.
func downNodes(peers []steering.Peer, family steering.Family) (nodes []steering.Node) {
	for _, peer := range peers {
		if peer.Paths[family] == steering.Down || peer.Paths[family] == steering.Failed {
			nodes = append(nodes, peer.Node)
		}
	}
	return nodes
}

func (s *segment) TookAddresses() {
	s.expectUnknownFlows()
	if !s.hasHeld.Swap(true) {
		s.onPeersChanged(true)
	}
}

func (s *segment) expectUnknownFlows() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, family := range steering.Families {
		s.commands.AllChanged(family)
	}
}

func (s *segment) SendTest(family steering.Family, node steering.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands.SendTest(family, node)
}

// renew keeps the tables taking new connections, and repeats which nodes are down.
func (s *segment) renew() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, family := range steering.Families {
		if !s.hasTable[family] {
			continue
		}
		down := downNodes(s.peers, family)
		for _, peer := range s.peers {
			s.commands.SetDown(family, peer.Node, slices.Contains(down, peer.Node))
		}
		s.commands.Renew(family)
	}
}

// apply makes the tables match a decision, and reports whether that took a transaction.
// If the kernel refuses a table, the segment must be decided again.
func (s *segment) apply(settings netconf.SteerSettings, next segmentDecision) (committed, refused bool) {
	for _, family := range steering.Families {
		plan := next.families[family].plan
		if len(plan.Peers) == 0 {
			if s.hasTable[family] {
				s.hasTable[family] = s.tables[family].Delete() != nil
			}
			continue
		}

		s.noteChangedAddresses(s.decided.families[family].plan, plan)
		s.hasTable[family] = true
		change, err := s.tables[family].Apply(settings, plan)
		if err != nil && s.hasWorked[family] {
			// The table in the kernel still finds the open connections. The next maintenance tries again.
			s.log.Warn("cannot update the steering rules; trying again", "error", err)
		} else if err != nil {
			s.refusals[family] = err
			s.refusedAt = time.Now()
			refused = true
		}
		if change == netconf.SteerRewritten {
			s.hasWorked[family] = true
			s.expectUnknownFlows()
			s.renew()
		}
		committed = committed || change != netconf.SteerUnchanged
	}
	s.decided = next

	// The other nodes learn of a change only once this node is ready for it.
	last := s.advertisement.Load()
	hasNews := next.advertisement.TakesPart()
	if last != nil {
		hasNews = (hasNews || last.TakesPart()) && !last.Equal(next.advertisement)
	}
	if hasNews && !refused {
		if last == nil || !last.TakesPart() {
			s.advertisingSince = time.Now()
		}
		s.advertisement.Store(&next.advertisement)
	}
	return committed, refused
}

// noteChangedAddresses has the rules search for the UDP flows whose buckets are about to change.
// A TCP or SCTP packet says by itself whether its flow is new.
func (s *segment) noteChangedAddresses(before, after steering.Plan) {
	tables := map[steering.Port]*steering.Table{}
	for _, route := range before.Routes {
		if route.Protocol == unix.IPPROTO_UDP {
			tables[route.Port] = route.Table
		}
	}
	for _, route := range after.Routes {
		if route.Protocol == unix.IPPROTO_UDP && tables[route.Port] != route.Table {
			s.mu.Lock()
			s.commands.AddressChanged(route.Addr())
			s.mu.Unlock()
		}
	}
}

// maintain does the periodic work. It reports whether the segment must be decided and applied again, and which
// endpoints have turned out to be blocked.
func (s *segment) maintain() (needsPlan bool, newlyBlocked []netip.AddrPort) {
	s.renew()
	needsPlan = s.blocks.expire(time.Now())
	for _, family := range steering.Families {
		if s.refusals[family] != nil && time.Since(s.refusedAt) > refusalRetryInterval {
			s.refusals[family] = nil
			needsPlan = true
		}
		if !s.hasTable[family] {
			continue
		}
		if !s.tables[family].Verify() {
			needsPlan = true
		}
		for _, target := range s.tables[family].BlockedTargets() {
			if s.blocks.add(target, time.Now()) {
				newlyBlocked = append(newlyBlocked, target)
			}
		}
	}
	return needsPlan || len(newlyBlocked) > 0, newlyBlocked
}

// refusalRetryInterval is long, because each attempt makes the other nodes write their tables twice.
const refusalRetryInterval = 5 * time.Minute
