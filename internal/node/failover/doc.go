// Package failover runs the election on a node's links and has the kernel answer for the addresses that the node wins.
// The agent and berth vip share it.
package failover
