// Package reachability keeps new connections away from the pods of a node that has stopped answering. Kubernetes takes
// about 45 seconds to remove such endpoints, and never does while the API server is down.
//
// A [Monitor] decides which nodes to probe, and which of them are down. [Overrides] then decides which Service ports
// must be taken from kube-proxy, and where their connections go. Neither does I/O or has a clock. netconf.Pinger sends
// the probes, and netconf.Overrider writes the rules.
package reachability
