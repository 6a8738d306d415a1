package packet

import (
	"bytes"
	"math"
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/internal/node/failover/election"
)

// A message is laid out as: messagePrefix, type (1 byte), and a body that depends on the type.
// An address in a body is its length (1 byte), and then its 4 or 16 bytes. Length 0 is the zero Addr.

// messagePrefix tells berth's messages from those of anything else that uses the experimental EtherType.
var messagePrefix = []byte{'b', 'r', 't', 'h', wireVersion}

// messageHeaderLength is the length of the prefix and the type.
const messageHeaderLength = 6

// The types of message.
const (
	typeHello      = 1
	typeHolderDown = 2
	typeBid        = 3
	typeEvict      = 4
	typeSteering   = 5
)

// The flags of a hello.
const (
	helloFlagJustStarted = 1 << 0
	helloFlagWireless    = 1 << 1
	helloFlagFromVIP     = 1 << 2
	helloFlagLast        = 1 << 3
)

// downFlagProxied is the only flag of a HolderDown.
const downFlagProxied = 1 << 0

// EvictionHeader returns the bytes that an Evict message starts with. It is for the receiver's nftables rules,
// which read that message because the receiver's agent is not running.
func EvictionHeader() []byte { return append(slices.Clone(messagePrefix), typeEvict) }

// EvictionAddressOffset is where the address starts in an Evict message. The byte before it is the address's length.
const EvictionAddressOffset = messageHeaderLength + senderLength + 1

// appendMessage appends the message for a BidMessage, an Evict, a HolderDown, a SteeringAdvertisement or a Hello.
func appendMessage(b []byte, frame election.Frame) []byte {
	b = append(b, messagePrefix...)
	switch frame.Kind {
	case election.BidMessage:
		b = append(b, typeBid)
		b = appendBid(b, frame)
		return appendAddrWithLength(b, frame.Addr)
	case election.Evict:
		b = append(b, typeEvict)
		b = appendSender(b, frame.From)
		return appendAddrWithLength(b, frame.Addr)
	case election.HolderDown:
		b = append(b, typeHolderDown)
		b = appendSender(b, frame.From)
		return appendDownReport(b, frame.Down)
	case election.SteeringAdvertisement:
		b = append(b, typeSteering)
		b = appendSender(b, frame.From)
		return appendSteeringAdvertisement(b, frame.Advertisement)
	default:
		b = append(b, typeHello)
		b = appendSender(b, frame.From)
		return appendHelloPart(b, frame.Hello)
	}
}

func appendDownReport(b []byte, report election.DownReport) []byte {
	b = append(b, report.Holder[:]...)
	b = appendMilliseconds(b, report.Silence)
	return append(b, bitIf(report.Proxied, downFlagProxied))
}

func appendHelloPart(b []byte, part election.HelloPart) []byte {
	flags := bitIf(part.JustStarted, helloFlagJustStarted) | bitIf(part.Wireless, helloFlagWireless) |
		bitIf(part.FromVIP, helloFlagFromVIP) | bitIf(part.Last, helloFlagLast)
	b = append(b, flags, byte(part.Priority))
	b = appendMilliseconds(b, part.Interval)
	b = appendAddrWithLength(b, part.After)
	b = append(b, byte(len(part.Ranges)))
	for _, r := range part.Ranges {
		b = appendAddrWithLength(b, r.First)
		b = append(b, r.Count, byte(r.Priority))
	}
	return b
}

func appendAddrWithLength(b []byte, addr netip.Addr) []byte {
	if !addr.IsValid() {
		return append(b, 0)
	}
	b = append(b, byte(addr.BitLen()/8))
	return appendAddr(b, addr)
}

// appendMilliseconds appends a duration in two bytes. A longer one is written as the longest that fits.
func appendMilliseconds(b []byte, d time.Duration) []byte {
	return bigEndian.AppendUint16(b, uint16(min(d.Milliseconds(), math.MaxUint16)))
}

// readMessage reads a message into frame, and reports whether it is valid and of a type that an agent reads.
func readMessage(b []byte, frame *election.Frame) bool {
	b, found := bytes.CutPrefix(b, messagePrefix)
	if !found {
		return false
	}

	r := messageReader{rest: b}
	switch r.readByte() {
	case typeBid:
		frame.Kind = election.BidMessage
		readBid(r.read(bidLength), frame)
		frame.Addr = r.readAddr()
		if !frame.Addr.IsValid() {
			return false
		}
	case typeHolderDown:
		frame.Kind = election.HolderDown
		frame.From = parseSender(r.read(senderLength))
		frame.Down = r.readDownReport()
	case typeHello:
		frame.Kind = election.Hello
		frame.From = parseSender(r.read(senderLength))
		frame.Hello = r.readHelloPart()
	case typeSteering:
		frame.Kind = election.SteeringAdvertisement
		frame.From = parseSender(r.read(senderLength))
		frame.Advertisement = r.readSteeringAdvertisement()
	default:
		return false
	}
	return !r.malformed && frame.From.ID != 0
}

// messageReader reads the fields of a message. After a mistake it returns zeros, so the caller need only check
// malformed at the end.
type messageReader struct {
	rest      []byte
	malformed bool
}

func (r *messageReader) read(n int) []byte {
	if n > len(r.rest) {
		r.rest = nil
		r.malformed = true
		return make([]byte, n)
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *messageReader) readByte() byte { return r.read(1)[0] }

func (r *messageReader) readMilliseconds() time.Duration {
	return time.Duration(bigEndian.Uint16(r.read(2))) * time.Millisecond
}

func (r *messageReader) readAddr() netip.Addr {
	length := int(r.readByte())
	addr, ok := netip.AddrFromSlice(r.read(length))
	if !ok && length > 0 {
		r.malformed = true
	}
	return addr
}

func (r *messageReader) readDownReport() election.DownReport {
	var report election.DownReport
	report.Holder = election.MAC(r.read(len(report.Holder)))
	report.Silence = r.readMilliseconds()
	// The flags are optional. An older release sends padding in their place, or nothing.
	if len(r.rest) > 0 {
		report.Proxied = r.readByte()&downFlagProxied != 0
	}
	return report
}

func (r *messageReader) readHelloPart() election.HelloPart {
	flags := r.readByte()
	part := election.HelloPart{
		JustStarted: flags&helloFlagJustStarted != 0,
		Wireless:    flags&helloFlagWireless != 0,
		FromVIP:     flags&helloFlagFromVIP != 0,
		Last:        flags&helloFlagLast != 0,
	}
	part.Priority = parsePriority(r.readByte())
	part.Interval = r.readMilliseconds()
	part.After = r.readAddr()

	for range r.readByte() {
		if r.malformed {
			break
		}
		part.Ranges = append(part.Ranges, r.readAddressRange())
	}
	return part
}

func (r *messageReader) readAddressRange() election.AddressRange {
	first := r.readAddr()
	count := r.readByte()
	priority := parsePriority(r.readByte())
	if !first.IsValid() || count == 0 {
		r.malformed = true
	}
	return election.AddressRange{First: first, Count: count, Priority: priority}
}
