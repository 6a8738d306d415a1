// Package bgp advertises routes to routers, with BFD and graceful restart. It
// only sends: it never listens, and drops unread whatever routes it hears.
package bgp
