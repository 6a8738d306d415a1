package netconf

import (
	"fmt"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/steering"
)

// This file has the steering rules that choose a node for a client's packet, and search for its flow.
// They apply on any node that a client sends to, since a client may still do so after the address has moved.

const (
	// hashAttempts is how many hashes are tried in order to find a bucket whose node is not down.
	hashAttempts = 4
	// firstSeed is the seed of the first hash. It is part of the wire protocol. Zero would ask for a random one.
	firstSeed = 0xbe470001

	// These limits on each address keep a flood of stray packets from being multiplied without bound.
	maxSearchesPerSecond = 20000
	maxCopiesPerSecond   = 2000
)

const (
	// pickChain puts the node of the packet's bucket into its priority.
	pickChain = "pick"
	// assignChain gives a new flow to its bucket's node, and offerChain to the next node that will have it.
	assignChain = "assign"
	offerChain  = "offer"
	// askChain sends a packet that may belong to an old flow to its bucket's node, and searchChain to the others.
	askChain    = "ask"
	searchChain = "search_peers"
	// missedChain handles a TCP or SCTP packet whose flow none of those has.
	missedChain = "not_found"
)

func (r steerRules) addHolderChains() {
	r.addPickChains()
	r.addAssignChains()
	r.addCopyChains()
	r.addSearchChains()

	f := r.f
	isUDP := isProtocol(unix.IPPROTO_UDP)
	forgetFlow := rule(f.loadFlowAndNode(), deleteFromMap(r.flows, f.nodeRegister()))
	lookUpFlow := rule(f.loadFlowKey(), setPriorityFrom(r.flows))
	sendToCached := rule(r.rememberFlow(), f.setMessage(steering.Cached), goTo(forwardChain))

	// Under sessionAffinity a new flow is searched for too, since another node may have its client.
	r.addChain("opening", forgetFlow, rule(f.destinationPortIn(r.affinity), goTo(askChain)), goTo(assignChain))

	// A node that is thought to be down keeps the connections that it has lately confirmed. A UDP flow can start anew.
	r.addChain("cached",
		rule(priorityIn(r.down), f.loadFoundKey(), notInSet(r.justFound), returnFromChain()),
		rule(priorityIn(r.down), isUDP, returnFromChain()),
		sendToCached)

	r.addChain(fromClientChain, append(forOpeningPackets(goTo("opening")),
		rule(lookUpFlow, jump("cached")),
		// While nothing has changed, a UDP flow is where its bucket is, and searching would only delay new ones.
		rule(isUDP, flagIsClear(r.allChanged), f.loadDestination(), notInSet(r.changed),
			f.loadPortKey(), notInSet(r.affinity), goTo(assignChain)),
		goTo(askChain),
	)...)

	// Every packet that was under way is found, and a deleted element stays in its hash chain for a while.
	// So an older node is deleted only for the first.
	r.addChain(foundChain,
		r.chooseSender(),
		rule(f.loadFoundKey(), notInSet(r.justFound), forgetFlow),
		rule(f.loadFoundKey(), addToSet(r.justFound)),
		r.rememberFlow(),
		drop())

	lastOffer := steering.Offer(steering.MaxOffers)
	lastAsk := steering.Ask(steering.MaxAsks)
	r.addChain(returnedChain,
		rule(f.messageIs(steering.Cached.Returned()), forgetFlow),
		rule(f.messageIs(steering.Cached.Returned()), goTo(askChain)),
		rule(f.messageBetween(steering.Ask(0).Returned(), lastAsk.Returned()), goTo(searchChain)),
		rule(f.messageBetween(steering.Offer(0).Returned(), lastOffer.Returned()), goTo(offerChain)),
		drop())
}

// rememberFlow records that the flow is on the node in the packet's priority, unless it is known to be on another.
func (r steerRules) rememberFlow() exprs {
	return rule(r.f.loadFlowAndNode(), updateMap(r.flows, r.f.nodeRegister(), flowLifetime))
}

// addPickChains adds pickChain. Nodes that are down keep their buckets, and only the flows of those are hashed again.
// So no other flow changes its node, and a failure needs no change to the table.
func (r steerRules) addPickChains() {
	dispatch := map[bool][]exprs{}
	for _, byClient := range []bool{false, true} {
		for _, count := range steering.BucketCounts {
			name := fmt.Sprintf("pick_%d", count)
			if byClient {
				name += "_by_client"
			}
			var attempts []exprs
			for attempt := range uint32(min(hashAttempts, count)) {
				try := rule(r.f.loadBucket(count, firstSeed+attempt, byClient), r.chooseUnlessDown(r.buckets))
				if attempt > 0 {
					try = rule(r.chooseTable(), try) // The last attempt has replaced the table by its node.
				}
				attempts = append(attempts, rule(try, returnFromChain()))
			}
			r.addChain(name, append(attempts, setPriority(nodeValue(steering.Self)))...)
			hasCount := priorityBitsAre(kindMask, tableKind(count))
			dispatch[byClient] = append(dispatch[byClient], rule(hasCount, goTo(name)))
		}
		dispatch[byClient] = append(dispatch[byClient], setPriority(nodeValue(steering.KubeProxy)))
	}
	r.addChain("pick_by_client", dispatch[true]...)
	r.addChain(pickChain, slices.Concat(
		[]exprs{clearPriority(), r.chooseTable(), rule(r.f.destinationPortIn(r.affinity), goTo("pick_by_client"))},
		dispatch[false],
	)...)
}

// chooseTable puts the ID of the port's table into the packet's priority.
func (r steerRules) chooseTable() exprs { return rule(r.f.loadPortKey(), setPriorityFrom(r.tables)) }

// chooseUnlessDown looks up a node by the key that starts in register1, and puts it into the packet's priority.
func (r steerRules) chooseUnlessDown(nodes *set) exprs {
	return rule(setPriorityFrom(nodes), priorityNotIn(r.down))
}

// loadSearchKey loads the key of a position in the search list of the port's table.
func (r steerRules) loadSearchKey(position int) exprs {
	return rule(r.chooseTable(), loadPriority(register1), loadNumber(position, registerAt(4)))
}

// tryEachPeer returns rules that send a returned request on to the next peer in the table's search list.
// Attempt i+1 goes to the peer at position i. So after attempt i, the rules for earlier positions do not match,
// and the first later peer that is not down gets the packet.
func (r steerRules) tryEachPeer(request func(attempt int) steering.Message, attempts int) (rules []exprs) {
	for i := range attempts {
		rules = append(rules, rule(
			r.f.loadMessage(), compare(expr.CmpOpLte, []byte{byte(request(i).Returned())}),
			r.loadSearchKey(i), r.chooseUnlessDown(r.search),
			r.f.setMessage(request(i+1)), goTo(forwardChain)))
	}
	return rules
}

// markReturned makes a packet look as if its first request had come back, when that request would go to this node.
func (r steerRules) markReturned(request steering.Message) exprs {
	return r.f.setMessage(request.Returned() - 1) // setMessage adds the one that sending would take away.
}

func (r steerRules) addAssignChains() {
	f := r.f
	r.addChain("stand_in",
		rule(priorityIs(nodeValue(steering.Self)), clearPriority(), accept()),
		rule(f.setMessage(steering.Force), goTo(forwardChain)))

	// If no node takes the flow, what this node believes of them must not be the reason that it fails.
	// Under externalTrafficPolicy: Local, kube-proxy here may have no endpoint, so a node that had one gets it.
	r.addChain(offerChain, slices.Concat(
		r.tryEachPeer(steering.Offer, steering.MaxOffers),
		[]exprs{
			jump(deliverChain),
			rule(r.loadSearchKey(standInPosition), r.chooseUnlessDown(r.search), goTo("stand_in")),
			rule(f.destinationPortIn(r.local), r.loadSearchKey(0), setPriorityFrom(r.search),
				f.setMessage(steering.Force), goTo(forwardChain)),
			rule(clearPriority(), accept()),
		},
	)...)

	r.addChain("assign_to_self", jump(deliverChain), rule(r.markReturned(steering.Offer(0)), goTo(offerChain)))
	r.addChain(assignChain,
		jump(pickChain),
		rule(priorityIs(nodeValue(steering.KubeProxy)), clearPriority(), accept()),
		rule(priorityIs(nodeValue(steering.Self)), goTo("assign_to_self")),
		// The client may have sent this SYN before, to a node that has paused. That node would claim the connection
		// when it is back, although only half of a handshake is there.
		rule(isProtocol(unix.IPPROTO_TCP), flagIsSet(r.unsettled), r.rememberFlow()),
		rule(f.setMessage(steering.Offer(0)), goTo(forwardChain)))
}

func (r steerRules) addCopyChains() {
	f := r.f
	copies := []exprs{f.setMessage(steering.Copy)}
	for i := range steering.Node(steering.MaxPeers) {
		copies = append(copies, rule(
			setPriority(nodeValue(steering.FirstPeer+i)), priorityIn(r.proven), jump(transmitChain)))
	}
	r.addChain("copy_to_each", append(copies, drop())...)

	limitCopies := rule(f.loadDestination(), exceedsRate(r.copyRates, maxCopiesPerSecond), drop())
	limitErrors := rule(f.loadDestination(), exceedsRate(r.errorRates, maxCopiesPerSecond), drop())
	r.addChain(icmpErrorChain, limitErrors, goTo("copy_to_each"))

	// The flow may be on a node that is thought to be down, or on one that the table does not list. So all peers get a
	// copy. If that finds nothing either, a later packet goes to a pod, which resets the connection for its client.
	// The first miss enters the flow in both sets, so it is only in missed once the copies have had time to be found.
	r.addChain(missedChain,
		rule(flagIsClear(r.unsettled), f.loadFlowKey(), inSet(r.missed), f.loadFlowKey(), notInSet(r.justMissed),
			goTo(assignChain)),
		limitCopies,
		rule(f.loadFlowKey(), notInSet(r.missed), f.loadFlowKey(), addToSet(r.justMissed),
			f.loadFlowKey(), addToSet(r.missed)),
		goTo("copy_to_each"))
}

func (r steerRules) addSearchChains() {
	f := r.f
	r.addChain("search_too_often", append(forPossiblyOpeningPackets(goTo(assignChain)), drop())...)
	r.addChain(searchChain, slices.Concat(
		[]exprs{rule(
			f.messageIs(steering.Ask(0).Returned()),
			f.loadDestination(), exceedsRate(r.searchRates, maxSearchesPerSecond), goTo("search_too_often"))},
		r.tryEachPeer(steering.Ask, steering.MaxAsks),
		forPossiblyOpeningPackets(goTo(assignChain)),
		[]exprs{goTo(missedChain)},
	)...)

	startSearch := rule(r.markReturned(steering.Ask(0)), goTo(searchChain))
	r.addChain(askChain,
		rule(f.destinationPortIn(r.affinity), jump(knownClientChain)),
		jump(pickChain),
		rule(priorityIs(nodeValue(steering.KubeProxy)), startSearch),
		rule(priorityIs(nodeValue(steering.Self)), startSearch),
		rule(f.setMessage(steering.Ask(0)), goTo(forwardChain)))
}
