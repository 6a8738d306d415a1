// Package steering decides which node gets each new connection to a layer-2 address. It does no I/O.
//
// The holder of an address hashes each flow into a bucket, and passes the packet on to the node that has that bucket.
// That node translates it to one of its own pods, and replies straight to the client. So the state of a connection is
// on the node of its pod, and the connection survives whatever happens to the holder.
//
// Start with [NewTable], which shares out the buckets, and [Planner], which does that for every Service. Package
// election finds the [Peer] nodes and tests them, and package netconf turns a [Plan] into nftables rules.
// docs/design/steering.md describes the whole.
package steering
