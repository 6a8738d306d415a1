package bgp

import (
	"testing"
	"time"

	"berth.dev/berth/internal/bgpconfig"
)

var testBFD = bgpconfig.BFD{Transmit: 300 * time.Millisecond, Receive: 300 * time.Millisecond, Multiplier: 3}

// exchange passes packets both ways, through their encoding, until nothing more would change.
func exchange(t *testing.T, a, b *detector) {
	t.Helper()
	var pass func(from, to *detector, final bool)
	pass = func(from, to *detector, final bool) {
		p, valid := parseBFD(from.packet(final).encode())
		if !valid {
			t.Fatalf("%+v is not valid", from.packet(final))
		}
		if to.hear(p) && p.poll {
			pass(to, from, true)
		}
	}
	for range 4 {
		pass(a, b, false)
		pass(b, a, false)
	}
}

func connected(t *testing.T) (node, router *detector) {
	node, router = newDetector(testBFD, 1, 0), newDetector(testBFD, 2, 0)
	if node.packet(false).transmit < time.Second {
		t.Error("a session that is down must be slow")
	}
	if exchange(t, node, router); !node.up() || !router.up() || node.polling || router.detectionTime() != 900*time.Millisecond {
		t.Fatalf("got %+v and %+v", node, router)
	}
	return node, router
}

func TestBFDOutlastsAPlannedRestart(t *testing.T) {
	node, router := connected(t)
	node.stretch(time.Minute)
	if exchange(t, node, router); node.polling || router.detectionTime() != time.Minute {
		t.Fatalf("the router would wait %s", router.detectionTime())
	}
	resumed := newDetector(testBFD, node.mine, node.yours)
	if resumed.up() {
		t.Error("it is up before it has heard the router")
	}
	if router.hear(resumed.packet(false)); !router.up() || router.detectionTime() != 900*time.Millisecond {
		t.Errorf("after the first packet of the next run, the router has %+v", router)
	}
}

func TestBFDStartsAgainIfTheRouterGaveUp(t *testing.T) {
	node, router := connected(t)
	router.expire()
	resumed := newDetector(testBFD, node.mine, node.yours)
	if resumed.hear(router.packet(false)); resumed.state != bfdDown {
		t.Errorf("got %+v", resumed)
	}
	if exchange(t, resumed, router); !resumed.up() || !router.up() {
		t.Errorf("got %+v and %+v", resumed, router)
	}
}

func TestBFDIgnoresAnotherSessionsPackets(t *testing.T) {
	node, router := connected(t)
	router.leave()
	stray := router.packet(false)
	if stray.yours++; node.hear(stray) || !node.up() {
		t.Errorf("got %+v", node)
	}
	if !node.hear(router.packet(false)) || node.up() || node.heard.state != bfdAdminDown {
		t.Errorf("got %+v", node)
	}
}

func TestBFDSendsOnlyPollsToARouterInDemandMode(t *testing.T) {
	node, router := connected(t)
	data := router.packet(false).encode()
	data[1] |= bfdFlagDemand
	if p, _ := parseBFD(data); !node.hear(p) || node.wanted() {
		t.Errorf("got %+v", node)
	}
	if node.stretch(time.Minute); !node.wanted() {
		t.Error("a poll would not be sent")
	}
}
