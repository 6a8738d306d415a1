// Package host reads and changes the node's own network: links, addresses, listeners and nftables.
package host
