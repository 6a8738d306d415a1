package l2

import (
	"net/netip"
	"testing"

	"berth.dev/berth/internal/elect"
)

var (
	asking    = Station{MAC: elect.MAC{2, 1}, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("2001:db8::1/64")}}
	answering = Station{MAC: elect.MAC{2, 2}}
	answered  = []netip.Addr{netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("2001:db8::9")}
)

func TestOnlyRequestsForHeldAddressesAreAnswered(t *testing.T) {
	for _, addr := range answered {
		holds := func(a netip.Addr) bool { return a == addr }
		for kind, want := range map[elect.Kind]elect.Kind{elect.Ask: elect.Answer, elect.Echo: elect.EchoReply, elect.Answer: 0} {
			frame := elect.Frame{Kind: kind, Addr: addr, From: elect.Sender{ID: 1}, Bid: elect.Bid{Fitness: elect.Ready}}
			got, _ := Decode(answering.Reply(nil, asking.Encode(nil, frame), holds))
			if got.Kind != want || want != 0 && (got.Addr != addr || got.Peer != answering.MAC || got.From.ID != 0) {
				t.Errorf("kind %d for %s: got %+v", kind, addr, got)
			}
			frame.Addr = addr.Next()
			if reply := answering.Reply(nil, asking.Encode(nil, frame), holds); len(reply) > 0 {
				t.Errorf("kind %d for %s is answered", kind, frame.Addr)
			}
		}
	}
}

func FuzzReply(f *testing.F) {
	for _, addr := range answered {
		f.Add(asking.Encode(nil, elect.Frame{Kind: elect.Ask, Addr: addr}))
		f.Add(asking.Encode(nil, elect.Frame{Kind: elect.Echo, Addr: addr}))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		all := func(netip.Addr) bool { return true }
		if again := asking.Reply(nil, answering.Reply(nil, packet, all), all); len(again) > 0 {
			t.Errorf("a reply is answered: %x", again)
		}
	})
}
