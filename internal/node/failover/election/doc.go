// Package election decides which node on a layer-2 link holds each address, that is, answers ARP or NDP for it.
// The nodes decide this among themselves on the link, with no API server and no quorum.
//
// The protocol is berth's own, but is made of familiar parts:
//
//   - As in VRRP (RFC 5798), each node has a priority for an address. One node holds the address and the others
//     are backups. A node with a higher priority preempts the holder, and a skew time makes backups act in order.
//   - As in address conflict detection (RFC 5227) and duplicate address detection (RFC 4862), a node claims an
//     address by probing for it, takes it only if nobody answers, announces it, and then defends it.
//     Each probe carries the node's Bid, so that the best of several claimants wins.
//   - As in BFD (RFC 5880), a holder is declared down after a number of unanswered probes in a row. The probes are
//     ICMP echoes that the holder's kernel answers, so an agent can restart without losing its addresses.
//   - Each node broadcasts hellos that list what it holds.
//   - Nodes that steer find and test each other, and monitor those with endpoints as they do holders (member.go).
//
// A Machine is one node's part in this. It does no I/O and has no clock: it is given the time, its configuration and
// the frames that arrive, and it returns the frames to send and the addresses to answer for. Package packet encodes
// the frames, and package failover runs a Machine on each interface.
//
// Start with frame.go, machine.go and the states in address.go. A failover then runs through monitor.go, claim.go and
// hold.go. docs/design/failover.md describes the protocol as a whole.
package election
