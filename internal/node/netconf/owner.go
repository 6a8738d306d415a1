package netconf

import (
	"fmt"
	"strings"
	"time"
)

const (
	// AddressLifetime is how long the kernel keeps answering for an address that is not renewed.
	AddressLifetime = 70 * time.Second
	// RenewInterval is how often addresses are renewed. An agent that stops has at least AddressLifetime minus
	// RenewInterval to come back before its addresses expire.
	RenewInterval = 10 * time.Second
)

// Owner is the berth daemon that created a table, a route or a neighbor entry. It is encoded in the names of tables
// and in the protocol numbers of routes and entries, so a restarted daemon recognizes its own.
type Owner uint8

// The owners. The kernel stores these values across upgrades, so they must not change.
const (
	Agent Owner = 1
	VIP   Owner = 2
)

const (
	// probeTableName names the table that traces the agent's test packets.
	probeTableName = "berth-probe"
	// overrideTableName names the table that keeps new connections away from the pods of nodes that are down.
	overrideTableName = "berth-avoid"
)

// routeProtocol is the protocol number that tags the owner's routes and neighbor entries.
// linux/rtnetlink.h assigns neither 177 nor 178.
func (o Owner) routeProtocol() uint8 { return 176 + uint8(o) }

// tableName names the tables of the owner's Firewall.
func (o Owner) tableName() string {
	if o == VIP {
		return "berth-vip"
	}
	return "berth"
}

// responderTablePrefix, followed by the name of an interface, names the tables of a Responder.
func (o Owner) responderTablePrefix() string { return o.tableName() + "-if-" }

// announcementFilterTablePrefix, followed by the name of an interface, names the table of an AnnouncementFilter.
func (o Owner) announcementFilterTablePrefix() string { return fmt.Sprintf("berth-handover-%d-", o) }

// ownsTable reports whether the nftables table of this name is one of the owner's.
func (o Owner) ownsTable(name string) bool {
	if name == probeTableName || name == overrideTableName || strings.HasPrefix(name, steerTablePrefix) {
		return o == Agent
	}
	return name == o.tableName() ||
		strings.HasPrefix(name, o.responderTablePrefix()) ||
		strings.HasPrefix(name, o.announcementFilterTablePrefix())
}
