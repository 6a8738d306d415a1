package netconf

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/steering"
)

const (
	// heldSet names the sets of the addresses that a Responder answers for.
	heldSet = "held"
	// sendChain sends a frame, which other rules have turned into a reply, back to its sender.
	sendChain = "send"
	// advertiseChain turns a neighbor solicitation into its advertisement.
	advertiseChain = "advertise"
	// commandsChain carries out a Responder's commands.
	commandsChain = "commands"
)

// A command is an IPv4 packet on lo, which only a program with NET_RAW can send. After the IP header come the
// Responder's tag (4 bytes), the command (1), the family (1), padding (2) and the address.
const (
	// commandProtocol is an IP protocol number that is reserved for experiments.
	// https://www.rfc-editor.org/rfc/rfc3692#section-2.1
	commandProtocol = 253

	commandAdd    = 1
	commandRemove = 2

	commandTagOffset     = ipv4HeaderSize
	commandOffset        = commandTagOffset + 4
	commandAddressOffset = commandTagOffset + 8
)

// echoReplyTTL is the TTL or hop limit of an echo reply. It is the one that Linux uses.
const echoReplyTTL = 64

// ingressTable returns the table that turns each request for a held address into its reply, and sends that back.
func ingressTable(interfaceName string, interfaceIndex int, mac [6]byte, tag []byte, addrs []netip.Addr) *table {
	t := &table{}
	heldIPv4 := t.addHeldSet(ipv4, addrs)
	heldIPv6 := t.addHeldSet(ipv6, addrs)

	t.addChain(sendChain, sendBackRule(interfaceIndex, mac), drop())
	t.addChain(advertiseChain, advertisementRules(mac)...)
	t.addDeviceChain(commandsChain, nftables.ChainHookIngress, "lo", commandRules(tag, heldIPv4, heldIPv6)...)
	t.addDeviceChain("ingress", nftables.ChainHookIngress, interfaceName,
		// The hook runs before the kernel passes a frame on to a macvlan or a VLAN. Those frames are left alone.
		rule(hasPacketType(unix.PACKET_OTHERHOST), accept()),
		rule(hasVLAN(unix.ETH_P_8021Q), accept()),
		rule(hasVLAN(unix.ETH_P_8021AD), accept()),

		arpReplyRule(heldIPv4, mac),
		echoReplyRuleIPv4(rule(loadHeader(ipv4Destination, 4, register1), inSet(heldIPv4))),
		rule(isSolicitationFor(heldIPv6), goTo(advertiseChain)),
		echoReplyRuleIPv6(rule(loadHeader(ipv6Destination, 16, register1), inSet(heldIPv6))),

		// Other nodes monitor this one with these echoes while it holds no address.
		echoReplyRuleIPv4(rule(isForTestAddress(steering.IPv4), isElectionEcho(echoRequestIPv4))),
		echoReplyRuleIPv6(rule(isForTestAddress(steering.IPv6), isElectionEcho(echoRequestIPv6))),

		// The election's packet socket has read these replies by now. The host's stack and firewall need not see them.
		rule(isElectionEchoReplyIPv4(), drop()),
		rule(isElectionEchoReplyIPv6(), drop()),
		rule(hasEtherType(unix.ETH_P_IP), isReturnedSteeringTest(steering.IPv4), drop()),
		rule(hasEtherType(unix.ETH_P_IPV6), isReturnedSteeringTest(steering.IPv6), drop()),

		// Only frames with berth's EtherType go on to the eviction rules. This condition has a rule of its own,
		// because nft 1.0 aborts when it lists a rule that matches an unknown EtherType and then reads the packet.
		rule(loadMeta(expr.MetaKeyPROTOCOL, register1), notEquals(bigEndian16(packet.EtherType)...), accept()),
		evictionRule(ipv4, heldIPv4),
		evictionRule(ipv6, heldIPv6),
	)
	return t
}

// localPingTable returns the table that answers the pings which never pass the ingress hook: those of the node itself
// and of its pods.
func localPingTable(tag []byte, addrs []netip.Addr) *table {
	t := &table{}
	heldIPv4 := t.addHeldSet(ipv4, addrs)
	heldIPv6 := t.addHeldSet(ipv6, addrs)

	redirects := []exprs{
		rule(isProtocol(unix.IPPROTO_ICMP), ipv4.destinationIn(heldIPv4), redirect()),
		rule(isProtocol(unix.IPPROTO_ICMPV6), ipv6.destinationIn(heldIPv6), redirect()),
	}
	t.addNATChain("nat_prerouting", nftables.ChainHookPrerouting, priorityAfterKubeProxy, redirects...)
	t.addNATChain("nat_output", nftables.ChainHookOutput, priorityAfterKubeProxy, redirects...)

	commands := append(commandRules(tag, heldIPv4, heldIPv6), drop())
	t.addChain(commandsChain, commands...)
	t.addFilterChain("prerouting", nftables.ChainHookPrerouting, priorityBeforeConntrack,
		rule(arrivedOnLoopback(), isCommand(tag), goTo(commandsChain)))
	return t
}

func (t *table) addHeldSet(f family, addrs []netip.Addr) *set {
	held := t.addAddressSet(heldSet, f, addrs)
	held.timeout = AddressLifetime
	return held
}

// commandRules returns the rules that add and remove held addresses when a command with the tag arrives.
func commandRules(tag []byte, heldIPv4, heldIPv6 *set) []exprs {
	onCommand := func(command byte, f family, action exprs) exprs {
		return rule(
			isCommand(tag), headerIs(commandOffset, command, f.number),
			loadHeader(commandAddressOffset, f.addressSize, register1), action)
	}
	return []exprs{
		onCommand(commandAdd, ipv4, addToSet(heldIPv4)),
		onCommand(commandRemove, ipv4, deleteFromSet(heldIPv4)),
		onCommand(commandAdd, ipv6, addToSet(heldIPv6)),
		onCommand(commandRemove, ipv6, deleteFromSet(heldIPv6)),
	}
}

func isCommand(tag []byte) exprs {
	return rule(
		hasEtherType(unix.ETH_P_IP),
		headerIs(ipv4Protocol, commandProtocol),
		headerIs(commandTagOffset, tag...))
}

// sendBackRule addresses a frame to its sender, from this node's MAC, and transmits a copy of it.
func sendBackRule(interfaceIndex int, mac [6]byte) exprs {
	return rule(
		loadFrame(etherSource, 6, register1), storeFrame(etherDestination, 6, register1),
		loadConstant(register1, mac[:]...), storeFrame(etherSource, 6, register1),
		sendCopy(interfaceIndex))
}

// arpReplyRule turns an ARP request for a held address into its reply.
// https://www.rfc-editor.org/rfc/rfc826
func arpReplyRule(held *set, mac [6]byte) exprs {
	// Hardware type Ethernet, protocol type IPv4, the lengths of their addresses, and the operation.
	requestHeader := []byte{0, 1, 8, 0, 6, 4, 0, arpRequest}
	isRequestForHeld := rule(
		hasEtherType(unix.ETH_P_ARP), headerIs(0, requestHeader...),
		loadHeader(arpTargetIP, 4, register1), inSet(held),
		// A held sender means another host's gratuitous ARP for the address, which is for the election to answer.
		loadHeader(arpSenderIP, 4, register1), notInSet(held))

	// The sender's MAC and IP address are adjacent, as are the operation and the sender's MAC, so each pair is
	// written at once.
	const requester, requested = register2, register3
	operationAndMAC := append(bigEndian16(arpReply), mac[:]...)
	turnIntoReply := rule(
		loadHeader(arpSenderMAC, 6+4, requester), loadHeader(arpTargetIP, 4, requested),
		storeHeader(arpTargetMAC, 6+4, requester), storeHeader(arpSenderIP, 4, requested),
		loadConstant(register1, operationAndMAC...), storeHeader(arpOperation, 2+6, register1))

	return rule(isRequestForHeld, turnIntoReply, goTo(sendChain))
}

// echoReplyRuleIPv4 turns a ping that matches into its reply.
// It leaves fragments to the kernel, which reassembles them for localPingTable.
func echoReplyRuleIPv4(match exprs) exprs {
	isNotFragment := rule(loadHeader(ipv4Fragment, 2, register1), maskRegister(register1, 0x3f, 0xff), equals(0, 0))

	// A checksum is updated 16 bits at a time, so the protocol is written again along with the TTL.
	setTTL := rule(
		loadConstant(register1, echoReplyTTL, unix.IPPROTO_ICMP),
		exprs{payloadWriteWithChecksum(expr.PayloadBaseNetworkHeader, ipv4TTL, 2, register1, ipv4Checksum)})

	return rule(
		hasEtherType(unix.ETH_P_IP), headerIs(ipv4Protocol, unix.IPPROTO_ICMP), hasPacketType(unix.PACKET_HOST),
		isNotFragment, icmpIs(icmpType, echoRequestIPv4, 0), match,
		ipv4.swapAddresses(), setTTL, setICMP(icmpType, echoReplyIPv4, 0),
		goTo(sendChain))
}

// echoReplyRuleIPv6 turns a ping that matches into its reply.
func echoReplyRuleIPv6(match exprs) exprs {
	setHopLimit := rule(loadConstant(register1, echoReplyTTL), storeHeader(ipv6HopLimit, 1, register1))
	return rule(
		isICMPv6(), hasPacketType(unix.PACKET_HOST), icmpIs(icmpType, echoRequestIPv6, 0), match,
		ipv6.swapAddresses(), setHopLimit, setICMP(icmpType, echoReplyIPv6, 0),
		goTo(sendChain))
}

// isSolicitationFor matches a neighbor solicitation for a held address. A valid one has the hop limit 255.
// https://www.rfc-editor.org/rfc/rfc4861#section-7.1.1
func isSolicitationFor(held *set) exprs {
	return rule(
		isICMPv6(), headerIs(ipv6HopLimit, 255), icmpIs(icmpType, neighborSolicitation, 0),
		loadICMP(ndTarget, 16, register1), inSet(held))
}

// advertisementRules turn a neighbor solicitation into its advertisement.
// https://www.rfc-editor.org/rfc/rfc4861#section-7.2.4
//
// The ICMPv6 checksum covers the IP addresses too, but the kernel updates it only for writes to the ICMP message. So
// an IP address is changed by way of the message's target field: moving bytes between that field and the IP header
// leaves the sum as it is, and writing to that field updates it.
func advertisementRules(mac [6]byte) []exprs {
	const allNodes, destination, target = register2, register3, register4
	unspecified := netip.IPv6Unspecified().AsSlice()

	// The advertisement comes from the target address, and goes to the solicitation's source.
	turnIntoAdvertisement := rule(
		setICMP(icmpType, neighborAdvertisement, 0), setICMP(ndFlags, ndFlagSolicited, 0),
		loadICMP(ndTarget, 16, target), loadHeader(ipv6Destination, 16, destination),
		storeICMPKeepChecksum(ndTarget, 16, destination), storeHeader(ipv6Destination, 16, target),
		storeICMP(ndTarget, 16, target),
		ipv6.swapAddresses())

	// Duplicate address detection asks from ::, and is answered to all nodes, without the Solicited flag. Their
	// multicast MAC is written as the frame's source, which sendChain makes the destination.
	// https://www.rfc-editor.org/rfc/rfc2464#section-7
	answerDuplicateAddressDetection := rule(
		headerIs(ipv6Destination, unspecified...), setICMP(ndFlags, 0, 0),
		loadICMP(ndTarget, 16, target),
		loadConstant(allNodes, netip.IPv6LinkLocalAllNodes().AsSlice()...),
		storeICMP(ndTarget, 16, allNodes), storeHeader(ipv6Destination, 16, allNodes),
		loadHeader(ipv6Source, 16, target),
		loadConstant(register1, unspecified...), storeICMPKeepChecksum(ndTarget, 16, register1),
		storeICMP(ndTarget, 16, target),
		loadConstant(register1, 0x33, 0x33, 0, 0, 0, 1), storeFrame(etherSource, 6, register1))

	// A rule cannot lengthen a packet, so this node's MAC replaces the solicitation's first option, if that has the
	// same length. It is the sender's MAC or a nonce.
	const firstOption, secondOption = ndOptions, ndOptions + ndOptionUnit
	targetMACOption := append([]byte{ndOptionTargetMAC, 1}, mac[:]...)
	addTargetMAC := rule(
		hasOptionAt(firstOption), icmpIs(firstOption+1, 1),
		setICMP(firstOption, targetMACOption...),
		loadICMP(ndFlags, 2, register1), setBits(ndFlagOverride, 0), storeICMP(ndFlags, 2, register1))

	// Another berth node sends its election bid as the second option. Echoed back, it would look like the holder's.
	clearBid := rule(hasOptionAt(secondOption), icmpIs(secondOption, packet.OptionBid), setICMP(secondOption+2, 0, 0))

	return []exprs{turnIntoAdvertisement, answerDuplicateAddressDetection, addTargetMAC, clearBid, goTo(sendChain)}
}

// hasOptionAt matches a neighbor discovery message that is long enough to have an option at the offset.
func hasOptionAt(offset uint16) exprs {
	return rule(loadHeader(ipv6PayloadLength, 2, register1), atLeast(bigEndian16(offset+ndOptionUnit)...))
}

// isElectionEchoReplyIPv4 matches the reply to an echo request by which this node checks that a holder is alive.
func isElectionEchoReplyIPv4() exprs {
	return rule(
		hasEtherType(unix.ETH_P_IP), headerIs(ipv4Protocol, unix.IPPROTO_ICMP),
		headerIs(ipv4TotalLength, bigEndian16(ipv4HeaderSize+echoHeaderSize)...), isElectionEcho(echoReplyIPv4))
}

func isElectionEchoReplyIPv6() exprs {
	return rule(isICMPv6(), headerIs(ipv6PayloadLength, bigEndian16(echoHeaderSize)...), isElectionEcho(echoReplyIPv6))
}

func isElectionEcho(echoType byte) exprs {
	return rule(
		icmpIs(icmpType, echoType),
		icmpIs(echoIdentifier, bigEndian16(packet.EchoID)...),
		icmpIs(echoSequence, 0, 0))
}

func isForTestAddress(family steering.Family) exprs {
	_, destination := family.TestAddresses()
	return headerIs(steerFamilies[family].destination, destination.AsSlice()...)
}

func isReturnedSteeringTest(family steering.Family) exprs {
	return rule(isForTestAddress(family), steerFamilies[family].messageIs(steering.Test.Returned()))
}

// evictionRule lets another node take an address away from this one, when no agent runs here to release it.
func evictionRule(f family, held *set) exprs {
	return rule(
		hasPacketType(unix.PACKET_HOST), headerIs(0, packet.EvictionHeader()...),
		headerIs(packet.EvictionAddressOffset-1, byte(f.addressSize)),
		loadHeader(packet.EvictionAddressOffset, f.addressSize, register1), deleteFromSet(held))
}
