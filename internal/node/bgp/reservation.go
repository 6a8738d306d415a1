package bgp

import "time"

// reservationTime is how long another program gets to reconnect to a router that is up. It covers a CNI's
// start, and the ConnectRetryTime of 120 s that https://www.rfc-editor.org/rfc/rfc4271#section-10 suggests.
const reservationTime = 5 * time.Minute

// reservation keeps berth from connecting while another program's session is down. A router keeps an
// established session and closes a later one (https://www.rfc-editor.org/rfc/rfc4271#section-6.8), so
// connecting first would shut the CNI out for good. The zero value reserves nothing.
type reservation struct {
	// localAddress is the one that the other program connects from.
	localAddress string
	// routerUpSince is zero unless the other program could have reconnected since then.
	routerUpSince time.Time
}

func (r reservation) active() bool { return r.localAddress != "" }

// after returns the reservation that is left once the other program's session was found down.
// Time does not count while the router is down, or berth would race that program when the router returns.
func (r reservation) after(routerUp bool, now time.Time) reservation {
	switch {
	case !routerUp:
		r.routerUpSince = time.Time{}
	case r.routerUpSince.IsZero():
		r.routerUpSince = now
	case now.Sub(r.routerUpSince) >= reservationTime:
		return reservation{}
	}
	return r
}
