package packet

import (
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go4.org/netipx"

	"berth.dev/berth/internal/node/failover/election"
	"berth.dev/berth/internal/node/steering"
)

var (
	testInterface = Interface{
		MAC:       election.MAC{2, 0, 0, 0, 0, 1},
		Gateway:   netip.MustParseAddr("192.0.2.1"),
		Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.11/24"), netip.MustParsePrefix("fe80::11/64")},
	}
	sender     = election.Sender{Group: 0x0a0b0c0d, ID: 0x1122334455667788}
	addrIPv4   = netip.MustParseAddr("192.0.2.200")
	addrIPv6   = netip.MustParseAddr("2001:db8::200")
	holdingBid = election.Bid{
		Priority:    election.PriorityReady,
		Holding:     true,
		LostGateway: true,
		HeldFor:     25600 * time.Millisecond,
	}
	compareAddrs = cmpopts.EquateComparable(netip.Addr{}, netipx.IPRange{})
)

// version1 is the wire format as released. Adjacent releases work side by side only while these hold.
var version1 = map[string]struct {
	frame  election.Frame
	packet string
}{
	"ARP probe with a bid": {
		election.Frame{
			Kind: election.Probe,
			Addr: addrIPv4,
			From: sender,
			Bid:  election.Bid{Priority: election.PriorityDraining},
		},
		"ffffffffffff 020000000001 0806 0001 0800 06 04 0001 020000000001 00000000 000000000000 c00002c8 be 01 " +
			"0a0b0c0d 1122334455667788 05 000000",
	},
	"ARP announcement": {
		election.Frame{Kind: election.Announcement, Addr: addrIPv4, From: sender, Bid: holdingBid},
		"ffffffffffff 020000000001 0806 0001 0800 06 04 0001 020000000001 c00002c8 000000000000 c00002c8 be 01 " +
			"0a0b0c0d 1122334455667788 c7 000100",
	},
	"hello": {
		election.Frame{Kind: election.Hello, From: sender, Hello: election.HelloPart{
			Priority:    election.PriorityReady,
			Interval:    480 * time.Millisecond,
			JustStarted: true,
			Last:        true,
			After:       testInterface.Gateway,
			Ranges: []election.AddressRange{
				{First: addrIPv4, Count: 3, Priority: election.PriorityNoEndpoints},
				{First: addrIPv6, Count: 1, Priority: election.PriorityReady},
			},
		}},
		"ffffffffffff 020000000001 88b5 62727468 01 01 0a0b0c0d 1122334455667788 09 07 01e0 04c0000201 02" +
			"04c00002c8 03 03 1020010db8000000000000000000000200 01 07",
	},
	"holder down": {
		election.Frame{
			Kind: election.HolderDown,
			From: sender,
			Down: election.DownReport{Holder: election.MAC{2, 0, 0, 0, 0, 2}, Silence: 60 * time.Millisecond},
		},
		"ffffffffffff 020000000001 88b5 62727468 01 02 0a0b0c0d 1122334455667788 020000000002 003c" +
			strings.Repeat("00", 20),
	},
	"steering advertisement": {
		election.Frame{Kind: election.SteeringAdvertisement, From: sender, Advertisement: &steering.Advertisement{
			Name:         "n1",
			NextHops:     [2]netip.Addr{steering.IPv4: testInterface.Gateway},
			MayHaveFlows: true,
			Unselected:   []netipx.IPRange{netipx.IPRangeFrom(addrIPv4, addrIPv4.Next())},
		}},
		"ffffffffffff 020000000001 88b5 62727468 01 05 0a0b0c0d 1122334455667788 01 026e31 04c0000201 00 00" +
			"01 04c00002c8 04c00002c9 00" + strings.Repeat("00", 5),
	},
	"bid message": {
		election.Frame{Kind: election.BidMessage, Addr: addrIPv4, From: sender, Bid: holdingBid},
		"ffffffffffff 020000000001 88b5 62727468 01 03 be 01 0a0b0c0d 1122334455667788 c7 000100 04c00002c8" +
			strings.Repeat("00", 17),
	},
}

func decodeHex(t testing.TB, text string) []byte {
	packet, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func TestVersion1IsWrittenAndReadUnchanged(t *testing.T) {
	for name, test := range version1 {
		t.Run(name, func(t *testing.T) {
			packet := decodeHex(t, test.packet)
			if diff := cmp.Diff(packet, testInterface.Encode(nil, test.frame)); diff != "" {
				t.Errorf("written (-want +got):\n%s", diff)
			}
			test.frame.Peer = testInterface.MAC
			read, _ := Decode(append(packet, "a field of a later release"...))
			if diff := cmp.Diff(test.frame, read, compareAddrs); diff != "" {
				t.Errorf("read (-want +got):\n%s", diff)
			}
		})
	}
}

func TestNDPCarriesABidAndAValidChecksum(t *testing.T) {
	for _, kind := range []election.Kind{election.Probe, election.Announcement} {
		frame := election.Frame{Kind: kind, Addr: addrIPv6, From: sender, Bid: holdingBid}
		packet := testInterface.Encode(nil, frame)
		body := len(packet) - ethernetHeaderLength - ipv6HeaderLength
		if sum := checksum(uint32(body+protocolICMPv6), packet[ethernetHeaderLength+ipv6SourceOffset:]); sum != 0 {
			t.Errorf("kind %d: the checksum is off by %#x", kind, sum)
		}
		frame.Peer = testInterface.MAC
		if read, _ := Decode(packet); !cmp.Equal(frame, read, compareAddrs) {
			t.Errorf("sent %+v, read %+v", frame, read)
		}
		packet[ethernetHeaderLength+ipv6HopLimitOffset]--
		if _, ok := Decode(packet); ok {
			t.Error("a packet that came through a router was read")
		}
	}
}

func TestLargestHelloFitsTheMinimumMTU(t *testing.T) {
	part := election.HelloPart{After: addrIPv6}
	for range election.MaxRangesPerHello {
		part.Ranges = append(part.Ranges, election.AddressRange{First: addrIPv6, Count: 1})
	}
	packet := testInterface.Encode(nil, election.Frame{Kind: election.Hello, Hello: part})
	if size := len(packet) - ethernetHeaderLength; size > 1280 {
		t.Errorf("it has %d bytes", size)
	}
}

func TestUnknownAndMalformedMessagesAreIgnored(t *testing.T) {
	hello := version1["hello"].packet
	packets := map[string]string{
		"a later version":     strings.Replace(hello, "62727468 01", "62727468 02", 1),
		"a later type":        strings.Replace(hello, "62727468 01 01", "62727468 01 7f", 1),
		"another protocol":    strings.Replace(hello, "62727468", "00000000", 1),
		"a truncated message": hello[:len(hello)-3],
		"a multicast sender":  strings.Replace(hello, "020000000001", "030000000001", 1),
	}
	for name, packet := range packets {
		if frame, ok := Decode(decodeHex(t, packet)); ok {
			t.Errorf("%s was read as %+v", name, frame)
		}
	}
}

// FuzzDecode feeds whatever is decoded to an election, which must neither panic nor give up its address without a bid.
func FuzzDecode(f *testing.F) {
	for _, test := range version1 {
		f.Add(decodeHex(f, test.packet))
	}
	f.Add(testInterface.Encode(nil, election.Frame{
		Kind: election.Probe,
		Addr: addrIPv6,
		From: sender,
		Bid:  holdingBid,
	}))
	f.Fuzz(func(t *testing.T, packet []byte) {
		frame, ok := Decode(packet)
		if !ok {
			return
		}
		machine := election.New(0, election.Config{
			Self:     election.Sender{Group: sender.Group, ID: 1},
			Up:       true,
			Priority: election.PriorityReady,
			Addresses: []election.VirtualAddress{
				{Addr: addrIPv4, Priority: election.PriorityReady},
				{Addr: addrIPv6, Priority: election.PriorityReady},
			},
		}, []netip.Addr{addrIPv4})
		machine.Receive(0, frame)
		machine.Tick(time.Second)
		if next := machine.NextTick(); next <= time.Second {
			t.Errorf("the election would spin after %+v", frame)
		}
		if !machine.Holds(addrIPv4) && !frame.Bid.Holding {
			t.Errorf("the address was given up for %+v", frame)
		}
	})
}
