// Package agent is berth's daemon on each node. It announces pool addresses by ARP, NDP or BGP, keeps the nftables
// rules that pool addresses and node addresses need, and reports the node's state in a NodeReport.
//
// One goroutine, the loop in loop_linux.go, makes all changes to the node. Start reading at reconcile, in
// reconcile_linux.go, which has three steps:
//
//  1. Observe. An apiSource watches the Kubernetes API and yields a clusterState. Monitors follow kube-proxy and the
//     host's listeners, and a prober tests that the node can deliver traffic to pods.
//  2. Decide. The function decide is pure. It turns those inputs into the desired state of the node.
//  3. Apply. The failover engine, the firewall and the BGP speaker each get their part of the desired state.
//     dataplane_linux.go has the interfaces through which the agent uses them.
//
// The avoider, in avoider_linux.go, runs beside the loop. It keeps new connections away from the pods of dead nodes.
//
// When only some pool addresses have changed, reconcileDelta does the same for those alone. Both must leave the node
// in the same state, which reconcile_delta_linux_test.go checks.
//
// The agent saves its clusterState in a file, so that it can restart and fail over while the API server is down.
package agent
