package lab

import (
	"fmt"
	"strings"
	"time"

	"berth.dev/berth/e2e/lab/web"
)

// Connection is the state of one TCP connection or UDP flow.
type Connection struct {
	// Answer is the first reply: the pod, its node, and the client address that it saw.
	web.Answer
	// Port is the client's port, by which to find the connection in conntrack. It is not known for a host in the guest.
	Port uint16
	// LongestStall is the longest that the client has waited for a reply that came.
	LongestStall time.Duration
	// Err says why the connection is lost, if it is.
	Err error
}

// ConnectionReport sorts connections by what a check found.
type ConnectionReport struct {
	// Kept have answered since the check began. Lost are broken, or have not answered in time. Exempt were not checked.
	Kept, Lost, Exempt []Connection
}

// LongestStall is the longest that a kept connection has waited for a reply.
func (r ConnectionReport) LongestStall() time.Duration {
	var longest time.Duration
	for _, c := range r.Kept {
		longest = max(longest, c.LongestStall)
	}
	return longest
}

func (r ConnectionReport) String() string {
	const examples = 5
	var text strings.Builder
	fmt.Fprintf(&text, "%d connections kept (longest stall %s), %d lost, %d exempt",
		len(r.Kept), r.LongestStall().Round(time.Millisecond), len(r.Lost), len(r.Exempt))
	if len(r.Lost) > 0 {
		fmt.Fprintf(&text, "; lost by node: %v", CountByNode(r.Lost))
	}
	for _, c := range r.Lost[:min(examples, len(r.Lost))] {
		fmt.Fprintf(&text, "\n\tfrom port %d to %s on %s: %v", c.Port, c.Pod, c.Node, c.Err)
	}
	return text.String()
}

// CountByPod counts the connections to each pod.
func CountByPod(connections []Connection) map[string]int {
	counts := map[string]int{}
	for _, c := range connections {
		counts[c.Pod]++
	}
	return counts
}

// CountByNode counts the connections to the pods of each node.
func CountByNode(connections []Connection) map[string]int {
	counts := map[string]int{}
	for _, c := range connections {
		counts[c.Node]++
	}
	return counts
}
