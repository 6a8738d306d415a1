// Package netconf reads and changes the node's own network configuration, through netlink and nftables.
// The agent and berth vip decide what a node should do, and this package makes the kernel do it.
//
// Start with these types:
//
//   - [Network] is a reading of the node's interfaces, addresses and routes.
//   - [Rules] is the packet filter that berth wants, and [Firewall] writes it to nftables.
//   - [Responder] makes the kernel answer ARP, NDP and ping for addresses that are assigned to no interface.
//   - [Prober] sends test packets through the node, and reads back how far they got.
//   - [SteerTable] passes each connection to the node of its pod.
//
// Each nftables table is first built as a plain value, in a file named *_rules_linux.go, from the expressions in
// expr_*_linux.go. A tableWriter then sends the kernel only what has changed.
package netconf
