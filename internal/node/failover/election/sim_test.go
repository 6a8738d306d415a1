package election_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/steering"
)

const (
	ms              = time.Millisecond
	addressLifetime = 70 * time.Second
	never           = time.Duration(1<<63 - 1)
)

var trace = flag.Bool("trace", false, "log every frame but echoes")

var gatewayAddr = netip.MustParseAddr("198.18.0.1")

// sim simulates one link with a simulated clock. On it are nodes, each with a kernel and an agent, a gateway, and a
// client's neighbor cache. Frames pass through the real codec. The agents never see an API server, as in an outage.
type sim struct {
	t      *testing.T
	random *rand.Rand
	now    time.Duration
	events eventQueue
	// queued counts the events, so that those of one moment run in order.
	queued uint64

	nodes []*node
	// hosts lists the nodes, the gateway and any other hosts.
	hosts []*node
	byMAC map[election.MAC]*node
	// addrs lists the virtual addresses.
	addrs           []netip.Addr
	gateway         netip.Addr
	failoverTimeout time.Duration
	// clientCache has the host that last announced each address to the client.
	clientCache map[netip.Addr]*node

	// loss is the probability that a frame is lost on the way to one host.
	loss    float64
	latency func() time.Duration
	// drop, if set, says whether the link drops a frame. For a frame to the client, to is nil.
	drop func(from, to *node, frame election.Frame) bool
	// stripBids imitates a switch that rewrites ARP and NDP packets.
	stripBids bool
	// proxyTable is the table of a switch that answers ARP and NDP itself, as in EVPN. It is nil for any other switch.
	proxyTable map[netip.Addr]*node
	// otherLoadBalancer is set during a handover, to the node on which another load balancer answers for every address.
	otherLoadBalancer *node
	// reachablePort is zero if the Services have no pods.
	reachablePort uint16

	takes, releases int
	// duplicateTakes counts the takes of an address that another running kernel still had.
	duplicateTakes int
}

// node is a host on the link. One that is not in sim.nodes never runs an agent.
type node struct {
	index              int
	mac                election.MAC
	powered, pluggedIn bool
	// kernelAddrs has when each address that the kernel answers for expires. With a running agent, none does.
	kernelAddrs      map[netip.Addr]time.Duration
	priority         election.Priority
	maxClaimPriority election.Priority
	// tornDown is true if the node has lost its forwarding rules.
	tornDown bool
	// steers is true if the node has pods and steers. peers has what its steering rules and their state file know.
	steers bool
	peers  []steering.Peer

	// agent is nil while no agent runs.
	agent  *election.Machine
	frozen bool
	// inbox is the receive queue of the agent's socket.
	inbox  []election.Frame
	wakeAt time.Duration

	// lastArrival is when the last frame that this node sent arrives.
	lastArrival time.Duration
	// These count the frames that its agent sent, those of them that were ARP or NDP, and the probes that it answered.
	sent, sentARP, probed int
}

func (n *node) String() string { return fmt.Sprintf("n%d", n.index) }

// newSim returns a link on which no agent runs yet. Every fourth address is IPv6.
func newSim(t *testing.T, seed uint64, nodes, addresses int) *sim {
	s := &sim{
		t:             t,
		random:        rand.New(rand.NewPCG(seed, 0)),
		gateway:       gatewayAddr,
		reachablePort: 80,
		byMAC:         map[election.MAC]*node{},
		clientCache:   map[netip.Addr]*node{},
	}
	s.latency = func() time.Duration { return 50*time.Microsecond + s.randomDuration(ms/2) }
	nextIPv4 := netip.MustParseAddr("198.18.1.0")
	nextIPv6 := netip.MustParseAddr("2001:db8::1:0")
	for i := range addresses {
		if i%4 == 3 {
			s.addrs = append(s.addrs, nextIPv6)
			nextIPv6 = nextIPv6.Next()
		} else {
			s.addrs = append(s.addrs, nextIPv4)
			nextIPv4 = nextIPv4.Next()
		}
	}
	s.addHost(gatewayAddr)
	for range nodes {
		s.nodes = append(s.nodes, s.addHost())
	}
	return s
}

// addHost adds a host whose kernel has these addresses permanently.
func (s *sim) addHost(addrs ...netip.Addr) *node {
	n := &node{
		index:       len(s.hosts),
		mac:         election.MAC{2},
		powered:     true,
		pluggedIn:   true,
		priority:    election.PriorityReady,
		kernelAddrs: map[netip.Addr]time.Duration{},
	}
	binary.BigEndian.PutUint32(n.mac[2:], uint32(n.index))
	for _, addr := range addrs {
		n.kernelAddrs[addr] = never
	}
	s.hosts = append(s.hosts, n)
	s.byMAC[n.mac] = n
	return n
}

func (s *sim) randomDuration(limit time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(limit)))
}

// boot starts every agent within a second, and waits until each address has a holder.
func (s *sim) boot() *sim {
	for _, n := range s.nodes {
		s.after(s.randomDuration(time.Second), func() { s.startAgent(n) })
	}
	s.runFor(3 * time.Second)
	s.requireOneHolder("after the start")
	return s
}

func (s *sim) config(n *node) election.Config {
	config := election.Config{
		Self:          election.Sender{Group: 1, ID: election.NodeID(n.String())},
		MAC:           n.mac,
		Up:            n.pluggedIn,
		Priority:      n.priority,
		Gateway:       s.gateway,
		Handover:      s.otherLoadBalancer != nil,
		ReachablePort: func(netip.Addr) uint16 { return s.reachablePort },
	}
	for _, addr := range s.addrs {
		config.Addresses = append(config.Addresses, election.VirtualAddress{
			Addr:             addr,
			Priority:         n.priority,
			MaxClaimPriority: n.maxClaimPriority,
			FailoverTimeout:  s.failoverTimeout,
		})
	}
	return config
}

func (s *sim) startAgent(n *node) {
	if !n.powered || n.agent != nil {
		return
	}
	var adopted []netip.Addr
	for _, addr := range s.addrs {
		if s.kernelHas(n, addr) {
			adopted = append(adopted, addr)
			n.kernelAddrs[addr] = never
		}
	}
	n.agent = election.New(s.now, s.config(n), adopted)
	n.wakeAt = never
	s.startSteering(n)
	s.runAgent(n)
}

// stopRenewing lets a node's addresses expire, as they do once its agent stops.
func (s *sim) stopRenewing(n *node) {
	for addr, expiry := range n.kernelAddrs {
		n.kernelAddrs[addr] = min(expiry, s.now+addressLifetime)
	}
}

func (s *sim) killAgent(n *node) {
	n.agent = nil
	n.inbox = nil
	n.frozen = false
	s.stopRenewing(n)
}

func (s *sim) freeze(n *node) {
	n.frozen = n.agent != nil
	s.stopRenewing(n)
}

func (s *sim) thaw(n *node) {
	if !n.frozen {
		return
	}
	n.frozen = false
	for addr := range n.kernelAddrs {
		n.kernelAddrs[addr] = never
	}
	s.reconfigure(n)
}

func (s *sim) powerOff(n *node) {
	s.killAgent(n)
	n.powered = false
	clear(n.kernelAddrs)
	n.peers = nil
}

func (s *sim) powerOn(n *node) {
	n.powered = true
	s.startAgent(n)
}

func (s *sim) setPluggedIn(n *node, pluggedIn bool) {
	n.pluggedIn = pluggedIn
	s.reconfigure(n)
}

func (s *sim) setPriority(n *node, priority election.Priority) {
	n.priority = priority
	s.reconfigure(n)
}

func (s *sim) reconfigure(n *node) {
	if n.agent != nil && !n.frozen {
		n.agent.Configure(s.now, s.config(n))
		s.runAgent(n)
	}
}

// runAgent runs one iteration of an agent's loop.
func (s *sim) runAgent(n *node) {
	if n.agent == nil || n.frozen {
		return
	}
	for _, frame := range n.inbox {
		n.agent.Receive(s.now, frame)
	}
	n.inbox = n.inbox[:0]
	if n.agent.NextTick() <= s.now {
		n.agent.Tick(s.now)
	}
	out := n.agent.TakeOutput()
	for _, addr := range out.Changed {
		s.setKernelAddr(n, addr, n.agent.Holds(addr))
	}
	if out.MembersChanged {
		n.peers = n.agent.Members()
	}
	for _, frame := range out.Send {
		n.sent++
		if frame.Kind == election.Probe || frame.Kind == election.Announcement {
			n.sentARP++
		}
		s.send(n, frame)
	}
	s.scheduleWakeUp(n)
}

// scheduleWakeUp runs an agent again at its next tick, unless an earlier wake-up is pending.
func (s *sim) scheduleWakeUp(n *node) {
	next := n.agent.NextTick()
	if s.now < n.wakeAt && n.wakeAt <= next {
		return
	}
	if next <= s.now {
		s.t.Fatalf("%s would spin at %v", n, s.now)
	}
	n.wakeAt = next
	if next == never {
		return
	}
	s.after(next-s.now, func() {
		if n.wakeAt == s.now {
			s.runAgent(n)
		}
	})
}

// setKernelAddr makes a node's kernel start or stop answering for an address, and counts the change.
func (s *sim) setKernelAddr(n *node, addr netip.Addr, held bool) {
	switch {
	case held && !s.kernelHas(n, addr):
		if len(s.holders(addr)) > 0 {
			s.duplicateTakes++
		}
		if n.priority <= election.PriorityNotForwarding {
			s.t.Fatalf("%s took %s at %v, though it cannot forward", n, addr, s.now)
		}
		n.kernelAddrs[addr] = never
		s.takes++
	case !held && s.kernelHas(n, addr):
		delete(n.kernelAddrs, addr)
		s.releases++
	}
}

func (s *sim) kernelHas(n *node, addr netip.Addr) bool { return n.kernelAddrs[addr] > s.now }

// holders lists the hosts whose kernels would answer for addr.
func (s *sim) holders(addr netip.Addr) (holders []*node) {
	for _, n := range s.hosts {
		if n.pluggedIn && s.kernelHas(n, addr) {
			holders = append(holders, n)
		}
	}
	return holders
}

func (s *sim) isDropped(from, to *node, frame election.Frame) bool {
	return s.drop != nil && s.drop(from, to, frame) || s.loss > 0 && s.random.Float64() < s.loss
}

// send puts a frame on the link.
func (s *sim) send(from *node, frame election.Frame) {
	if !from.pluggedIn {
		return
	}
	if *trace && frame.Kind != election.EchoRequest && frame.Kind != election.EchoReply {
		s.t.Logf("%v %s kind %d to %v: %v %+v %v", s.now, from, frame.Kind, s.byMAC[frame.Peer], frame.Addr,
			frame.Bid, frame.Hello.Ranges)
	}
	s.answerAsSwitch(from, frame)
	receivers := s.hosts
	if frame.Peer != (election.MAC{}) {
		receivers = []*node{s.byMAC[frame.Peer]}
	} else if frame.Kind == election.Announcement && !s.isDropped(from, nil, frame) {
		s.clientCache[frame.Addr] = from
	}
	frame = s.transmit(from, frame)
	// A link keeps one sender's frames in order.
	from.lastArrival = max(from.lastArrival, s.now+s.latency())
	s.after(from.lastArrival-s.now, func() {
		for _, to := range receivers {
			if to != from && to.powered && to.pluggedIn && !s.isDropped(from, to, frame) {
				s.arrive(from, to, frame)
			}
		}
	})
}

// answerAsSwitch learns from announcements, and answers probes with the MAC that it has learned (RFC 9161).
func (s *sim) answerAsSwitch(from *node, frame election.Frame) {
	known := s.proxyTable[frame.Addr]
	switch {
	case s.proxyTable == nil:
	case frame.Kind == election.Announcement && frame.Peer == (election.MAC{}):
		s.proxyTable[frame.Addr] = from
	case frame.Kind == election.Probe && known != nil:
		s.after(s.latency(), func() {
			s.arrive(known, from, election.Frame{Kind: election.Announcement, Peer: known.mac, Addr: frame.Addr})
		})
	}
}

// transmit returns the frame as its receivers read it.
func (s *sim) transmit(from *node, frame election.Frame) election.Frame {
	// Only kernels read these, and they write the replies.
	if frame.Kind == election.EchoRequest || frame.Kind == election.TCPProbe || frame.Kind == election.Evict ||
		frame.Kind == election.SteeringTest || frame.From.ID == 0 {
		frame.Peer = from.mac
		return frame
	}
	if s.stripBids && frame.Kind <= election.Announcement {
		frame.Bid = election.Bid{}
	}
	read, ok := packet.Decode(packet.Interface{MAC: from.mac}.Encode(nil, frame))
	if !ok {
		s.t.Fatalf("%s sent a frame that cannot be read: %+v", from, frame)
	}
	return read
}

// arrive delivers a frame to a host. Its kernel answers if it should, and its agent receives the frame.
func (s *sim) arrive(from, to *node, frame election.Frame) {
	if to == s.otherLoadBalancer && frame.Kind == election.Probe && frame.Addr != s.gateway {
		// A process answers later than a kernel.
		s.after(s.randomDuration(400*ms), func() {
			s.send(to, election.Frame{Kind: election.Announcement, Peer: from.mac, Addr: frame.Addr})
		})
	}
	if s.kernelHas(to, frame.Addr) && (frame.Kind == election.Probe || frame.Kind == election.EchoRequest) {
		to.probed++
		reply := election.Frame{Kind: election.Announcement, Peer: from.mac, Addr: frame.Addr}
		if frame.Kind == election.EchoRequest {
			reply.Kind = election.EchoReply
		}
		s.send(to, reply)
	}
	_, testAddr := steering.IPv4.TestAddresses()
	if frame.Kind == election.EchoRequest && frame.Addr == testAddr && to.peers != nil {
		to.probed++
		s.send(to, election.Frame{Kind: election.EchoReply, Peer: from.mac, Addr: frame.Addr})
	}
	if frame.Kind == election.TCPProbe && !to.tornDown {
		s.send(to, election.Frame{Kind: election.TCPProbeReply, Peer: from.mac, Addr: frame.Addr})
	}
	if frame.Kind == election.SteeringTest {
		s.returnTest(from, to, frame)
		return
	}
	if frame.Kind == election.Evict && to.agent == nil {
		s.setKernelAddr(to, frame.Addr, false)
	}
	const socketCapacity = 8192
	if to.agent != nil && frame.Kind != election.EchoRequest && len(to.inbox) < socketCapacity {
		to.inbox = append(to.inbox, frame)
		s.runAgent(to)
	}
}

func (s *sim) holder() *node { return s.holders(s.addrs[0])[0] }

func (s *sim) randomNode() *node { return s.nodes[s.random.IntN(len(s.nodes))] }

// dropKinds returns a value for sim.drop that drops every frame of these kinds.
func dropKinds(kinds ...election.Kind) func(_, _ *node, frame election.Frame) bool {
	return func(_, _ *node, frame election.Frame) bool { return slices.Contains(kinds, frame.Kind) }
}

// isolate returns a value for sim.drop that cuts a node off, although its link state stays up.
func isolate(n *node) func(from, to *node, _ election.Frame) bool {
	return func(from, to *node, _ election.Frame) bool { return from == n || to == n }
}
