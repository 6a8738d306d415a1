package plan

import (
	"slices"
	"strings"
	"time"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/core/model"
)

const (
	// SteeringSettleTime is how long a change in what the agents report about steering must last to reach a condition.
	SteeringSettleTime = 10 * time.Second
	// unheardSettleTime outlasts the time that Kubernetes takes to notice a dead node, which is not heard either.
	unheardSettleTime = 2 * time.Minute

	allConnectionsLost  = "Connections will not survive a move of the address."
	someConnectionsLost = "Some connections will not survive a move of the address."
)

// SteeringLimit says why connections to a Service would break if its layer 2 address moved to another node.
//
// Its sentences name no node and no address. They go into the conditions of many Services, which must not all be
// written again whenever a node fails.
type SteeringLimit struct {
	// Effect says what is lost, Cause why, and Fix what to do. An agent's message is in Cause, with its own fix.
	Effect, Cause, Fix string
	// Nodes names the nodes that Cause is about.
	Nodes []string
	// Expected is true if the administrator has asked for this, or can do nothing about it.
	Expected bool
	// Inferred is true if the limit follows from something that is missing, which may just not have arrived yet.
	Inferred bool
	// SettleTime is how long the limit must last to be added to a condition.
	SettleTime time.Duration
}

// Remark returns the limit as the end of a condition's message. It is empty if l is nil.
func (l *SteeringLimit) Remark() string {
	if l == nil {
		return ""
	}
	return joinSentences(joinSentences(l.Effect, l.Cause), l.Fix)
}

// WithSteeringRemark adds a SteeringLimit's remark to the condition of a Service that is ready.
func WithSteeringRemark(condition model.Condition, remark string) model.Condition {
	if condition.Ready {
		condition.Message = joinSentences(condition.Message, remark)
	}
	return condition
}

// SteeringRemarkIn returns the remark that WithSteeringRemark has added to a condition, or "".
func SteeringRemarkIn(condition model.Condition) string {
	for _, effect := range []string{allConnectionsLost, someConnectionsLost} {
		if i := strings.Index(condition.Message, effect); i >= 0 {
			return condition.Message[i:]
		}
	}
	return ""
}

// steeringLimit returns the first limit of the Service's addresses in ingress, or nil.
func (s *serviceContext) steeringLimit(ingress []model.Ingress) *SteeringLimit {
	if !s.cluster.reports.hasSeveralNodes() {
		return nil // The address has nowhere to move to.
	}
	for _, entry := range ingress {
		alloc := s.cluster.allocations.byAddr[entry.Addr]
		if alloc == nil || !alloc.L2 || alloc.APIServer || !s.isAllocatedTo(alloc) {
			continue
		}
		s.dependOn(topicAddress(alloc.Addr))
		for _, holder := range s.steering(alloc).holders() {
			if limit := s.steering(alloc).limitAt(holder); limit != nil {
				limit.Expected = limit.Expected || isFromCloud(alloc)
				return limit
			}
		}
	}
	return nil
}

// limitAt says what keeps a holder from steering all of the Service's connections. It returns nil if nothing does.
func (s steering) limitAt(holder *node) *SteeringLimit {
	if holder.report.Handover {
		return nil // Nothing is steered until the migration ends.
	}
	if limit := s.addressLimit(holder); limit != nil {
		limit.Effect = allConnectionsLost
		return limit
	}
	if limit := s.declinedLimit(); limit != nil {
		limit.Effect = allConnectionsLost
		return limit
	}
	if limit := s.endpointLimit(holder); limit != nil {
		limit.Effect = someConnectionsLost
		return limit
	}
	return nil
}

// addressLimit finds what keeps a holder from steering to any node.
func (s steering) addressLimit(holder *node) *SteeringLimit {
	report := s.reportOf(holder)
	switch {
	case s.alloc.SteeringOff:
		return &SteeringLimit{Cause: "Pool " + s.alloc.Pool + " has steering: Off.", Expected: true}
	case !s.hasSteeringFields():
		return inferredLimit("berth's CustomResourceDefinitions are those of an older release.",
			"Apply the current ones, which Helm does not do, and then restart berth's pods.")
	case report == nil:
		return olderAgentLimit("the holder", holder)
	case report.Reason != "":
		return reportedLimit("The holder", holder, report)
	case len(report.Peers) > 0:
		return nil
	}

	s.dependOn(topicAnyNode)
	failed := collections.Filter(s.net.agents, func(n *node) bool { return s.testFails(holder, n) })
	if len(failed) == 0 || s.allReportAReason(failed) {
		return nil
	}
	return failedTestLimit("any other node", failed)
}

func (s steering) allReportAReason(nodes []*node) bool {
	return !slices.ContainsFunc(nodes, func(n *node) bool {
		report := s.reportOf(n)
		return report == nil || report.Reason == ""
	})
}

// testFails reports whether test packets fail between two nodes. Either node's report counts, so that the answer stays
// the same when one of them dies.
func (s steering) testFails(a, b *node) bool {
	lists := func(reporter, other *node) bool {
		report := s.reportOf(reporter)
		return report != nil && slices.Contains(report.Failed, other.Name)
	}
	return lists(a, b) || lists(b, a)
}

// declinedLimit finds a Service under Cluster that kube-proxy delivers because every node with endpoints declines it.
func (s steering) declinedLimit() *SteeringLimit {
	s.dependOn(topicEndpoints(s.svc.Key))
	nodes := collections.Filter(s.withEndpoints(s.family, s.net.nodes), (*node).isReachable)
	accepts := func(n *node) bool { return !s.declines(n) }
	if s.svc.Local || len(nodes) == 0 || slices.ContainsFunc(nodes, accepts) {
		return nil
	}
	return &SteeringLimit{
		Cause: "Steered connections do not reach the pods on any node, so kube-proxy on the holder delivers them.",
		Fix: "Admit the clients' addresses in the pods' NetworkPolicy, " +
			"or repair the delivery fault in those nodes' NodeReports.",
		Nodes:      namesOf(nodes),
		SettleTime: SteeringSettleTime,
	}
}

// endpointLimit finds endpoints that a holder cannot steer to. It returns the first cause, with all of its nodes.
func (s steering) endpointLimit(holder *node) *SteeringLimit {
	s.dependOn(topicEndpoints(s.svc.Key))
	var first *SteeringLimit
	for _, n := range s.endpointNodes(s.family) {
		if n == holder || s.steersTo(holder, n) {
			continue
		}
		s.dependOn(topicNode(n.Name))
		limit := s.nodeLimit(holder, n)
		switch {
		case limit == nil:
		case first == nil:
			first = limit
		case limit.Cause == first.Cause:
			first.Nodes = append(first.Nodes, n.Name)
		}
	}

	if first == nil && !s.svc.Local && s.cluster.endpoints.hasEndpointWithoutNode(s.svc.Key, s.family) {
		return &SteeringLimit{
			Cause:      "An endpoint has no nodeName, so its traffic passes through the holder.",
			Expected:   true,
			SettleTime: SteeringSettleTime,
		}
	}
	return first
}

// nodeLimit says why a holder does not steer to a node with endpoints. It returns nil if no connection goes there.
func (s steering) nodeLimit(holder, n *node) *SteeringLimit {
	const subject = "a node with endpoints"
	isAttached := false
	if n.report != nil {
		_, isAttached = n.interfaceFor(s.alloc)
	}
	mayHold := isAttached && s.alloc.NodeSelectors.Match(n.Labels) && s.cluster.mayUseNode(n)
	report := s.reportOf(n)

	var limit *SteeringLimit
	switch {
	case n.Unreachable || (s.svc.Local && !mayHold):
		return nil
	case n.report == nil:
		limit = inferredLimit("No agent reports from "+subject+".", fixListPods)
	case n.report.Handover:
		return nil
	case !isAttached:
		limit = &SteeringLimit{
			Cause:      "A node with endpoints is on another subnet, so their traffic passes through the holder.",
			Expected:   true,
			SettleTime: SteeringSettleTime,
		}
	case report == nil:
		return olderAgentLimit(subject, n)
	case report.Reason != "":
		return reportedLimit("A node with endpoints", n, report)
	case s.testFails(holder, n):
		return failedTestLimit(subject, []*node{n})
	default:
		limit = inferredLimit("The holder does not hear the agent on "+subject+".",
			"Check that this agent runs, and that the network passes broadcasts between the nodes.")
		limit.SettleTime = unheardSettleTime
	}
	limit.Nodes = []string{n.Name}
	return limit
}

func inferredLimit(cause, fix string, nodes ...*node) *SteeringLimit {
	return &SteeringLimit{
		Cause:      cause,
		Fix:        fix,
		Nodes:      namesOf(nodes),
		Inferred:   true,
		SettleTime: SteeringSettleTime,
	}
}

func olderAgentLimit(subject string, n *node) *SteeringLimit {
	return inferredLimit("The agent on "+subject+" is of an older release, which does not steer.",
		"Finish the upgrade.", n)
}

func failedTestLimit(subject string, nodes []*node) *SteeringLimit {
	return inferredLimit("The holder's test packets do not reach "+subject+".",
		"Let the nodes send from addresses that are not their own: "+
			"turn off port security, IP source guard or the hypervisor's spoofing filter for them.", nodes...)
}

func reportedLimit(subject string, n *node, report *model.SteeringReport) *SteeringLimit {
	return &SteeringLimit{
		Cause:      subject + " cannot steer (" + report.Reason + "): " + report.Message,
		Nodes:      []string{n.Name},
		SettleTime: SteeringSettleTime,
	}
}
