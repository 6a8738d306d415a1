package bgp

import (
	"testing"
	"time"
)

func TestAReservationEndsOnlyAfterTheOtherProgramCouldHaveReconnected(t *testing.T) {
	now := time.Unix(1e9, 0)
	r := reservation{localAddress: "192.0.2.11"}
	for _, step := range []struct {
		name       string
		wait       time.Duration
		routerUp   bool
		wantActive bool
	}{
		{"the session has just gone", 0, true, true},
		{"the program may still be starting", reservationTime - time.Second, true, true},
		{"the router is down", time.Hour, false, true},
		{"the router has just returned", time.Hour, true, true},
		{"the program has not retried yet", reservationTime - time.Second, true, true},
		{"the program is gone", time.Second, true, false},
	} {
		now = now.Add(step.wait)
		r = r.after(step.routerUp, now)
		if r.active() != step.wantActive {
			t.Fatalf("%s: active is %t, want %t", step.name, r.active(), step.wantActive)
		}
	}
}
