// Package netconf reads and changes the node's own network: links, addresses, listeners and nftables.
package netconf
