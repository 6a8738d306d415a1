package packet

import (
	"net/netip"

	"go4.org/netipx"

	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/steering"
)

// The flags of a steering advertisement.
const (
	advertisementFlagMayHaveFlows = 1 << 0
	advertisementFlagExcluded     = 1 << 1
)

// maxNameLength is the longest name that Kubernetes gives a node.
const maxNameLength = 253

func appendSteeringAdvertisement(b []byte, a *steering.Advertisement) []byte {
	b = append(b, bitIf(a.MayHaveFlows, advertisementFlagMayHaveFlows)|bitIf(a.Excluded, advertisementFlagExcluded))
	name := a.Name[:min(len(a.Name), maxNameLength)]
	b = append(b, byte(len(name)))
	b = append(b, name...)
	for _, nextHop := range a.NextHops {
		b = appendAddrWithLength(b, nextHop)
	}
	return appendIPRanges(appendIPRanges(appendIPRanges(b, a.Faulty), a.Unselected), a.Absent)
}

func appendIPRanges(b []byte, ranges []netipx.IPRange) []byte {
	b = append(b, byte(len(ranges)))
	for _, r := range ranges {
		b = appendAddrWithLength(appendAddrWithLength(b, r.From()), r.To())
	}
	return b
}

func (r *messageReader) readSteeringAdvertisement() *steering.Advertisement {
	flags := r.readByte()
	a := &steering.Advertisement{
		MayHaveFlows: flags&advertisementFlagMayHaveFlows != 0,
		Excluded:     flags&advertisementFlagExcluded != 0,
	}
	a.Name = string(r.read(int(r.readByte())))
	if a.Name == "" || len(a.Name) > maxNameLength {
		r.malformed = true
	}
	for _, family := range steering.Families {
		nextHop := r.readAddr()
		isUnicast := nextHop.IsGlobalUnicast() || nextHop.IsLinkLocalUnicast()
		if nextHop.IsValid() && (steering.FamilyOf(nextHop) != family || !isUnicast) {
			r.malformed = true
		}
		a.NextHops[family] = nextHop
	}
	a.Faulty = r.readIPRanges()
	a.Unselected = r.readIPRanges()
	a.Absent = r.readIPRanges()
	return a
}

func (r *messageReader) readIPRanges() (ranges []netipx.IPRange) {
	for range r.readByte() {
		from := r.readAddr()
		next := netipx.IPRangeFrom(from, r.readAddr())
		if !next.IsValid() {
			r.malformed = true
			return nil
		}
		ranges = append(ranges, next)
	}
	return ranges
}

// A steering test is a TCP segment that ends a connection which never began. A stateful firewall between the nodes
// drops it, as it would drop steered packets, of whose connections it sees only one direction.
const (
	// SteeringTestTagOffset and SteeringTestNodeOffset are the places in that segment of two values for the sender's
	// own rules: which interface is to send it, and to which node. They are its ports and its sequence number.
	SteeringTestTagOffset  = 0
	SteeringTestNodeOffset = 4

	// steeringTestAcknowledgment lets the socket's filter pick out the tests.
	steeringTestAcknowledgment = 0xbe47be00
)

// AppendSteeringTest appends the IP packet of a test. tag and node have four bytes each.
func AppendSteeringTest(b []byte, family steering.Family, tag, node []byte) []byte {
	segment := append(append(make([]byte, 0, tcpHeaderLength), tag...), node...)
	segment = appendTCPAfterSequenceNumber(segment, steeringTestAcknowledgment, FIN|ACK)
	source, destination := family.TestAddresses()
	return appendIPWithChecksum(b, source, destination, defaultHopLimit, protocolTCP, segment, tcpChecksumOffset)
}

// readTCP reads the reply to a TCPProbe or a SteeringTest, and reports whether the segment is one.
func readTCP(source netip.Addr, hopLimit byte, segment []byte, frame *election.Frame) bool {
	if testSource, _ := steering.FamilyOf(source).TestAddresses(); source != testSource {
		return readTCPProbeReply(segment, frame)
	}
	frame.Kind = election.SteeringTestReply
	return hopLimit == byte(steering.Test.Returned())
}
