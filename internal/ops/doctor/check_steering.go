package doctor

import (
	"fmt"

	"berth.dev/berth/internal/base/remedy"
)

const steeringOffCost = "Then no connection to that Pool survives a move, " +
	"and Local Services that share an address can be cut off."

// steeringChecks are based on what berth's agents report about each other.
var steeringChecks = []Check{
	{
		ID:    "steering-unavailable",
		Stage: StageHolder,
		Title: "Connections will break when the address moves",
		Explanation: "The node that holds a layer 2 address steers each connection to a node that has a pod, so that " +
			"the connection survives a move of the address. Here it cannot: test packets do not arrive, an agent is " +
			"of an older release, or an agent reports another cause. The Service works all the same.",
		Remedy: "Follow the agent's message. To accept the limit, set spec.steering to Off in the Pool. " +
			steeringOffCost,
		Needs: []Source{SourceBerth, SourceNodes},
		Find:  forEachService(findSteeringLimit),
	},
	{
		ID:    "node-silent",
		Stage: StageNodes,
		Title: "A node with pods of the Service does not answer the other nodes",
		Explanation: "berth's agents probe the nodes that have a Service's pods, and send new connections elsewhere " +
			"when one stops answering. Kubernetes still lists that node's pods as ready. It notices a dead node " +
			"within a minute, but not one that reaches only the API server.",
		Remedy: "Check the node's power, and its network connection to the other nodes.",
		Needs:  []Source{SourceBerth, SourceNodes},
		Find:   findSilentNodes,
	},
}

func findSteeringLimit(_ *Analysis, service *Service) *Finding {
	limit := service.Serving.Limit
	if limit == nil || limit.Expected || !service.Condition.Ready {
		return nil
	}
	finding := &Finding{Severity: Warning, Evidence: []string{limit.Effect + " " + limit.Cause}}
	if len(limit.Nodes) > 0 {
		finding.Evidence = append(finding.Evidence, "This concerns "+shortList(limit.Nodes)+".")
	}
	if limit.Fix != "" {
		finding.Fix = remedy.New(limit.Fix + " Or accept the limit: set spec.steering to Off in the Pool. " +
			steeringOffCost)
	}
	return finding
}

func findSilentNodes(a *Analysis) []Finding {
	var findings []Finding
	for _, service := range a.LoadBalancers {
		for _, node := range service.Serving.Down {
			findings = append(findings, Finding{
				Severity: Warning,
				Summary:  fmt.Sprintf("Node %s does not answer the other nodes", node),
				Evidence: []string{"Kubernetes still lists its pods as ready. " +
					"berth sends new connections to the pods on other nodes, if there are any."},
				Services: []string{service.Key},
			})
		}
	}
	return findings
}
