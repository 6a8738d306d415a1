package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"berth.dev/berth/internal/base/collections"
	"berth.dev/berth/internal/base/format"
	"berth.dev/berth/internal/core/model"
	"berth.dev/berth/internal/detect"
	"berth.dev/berth/internal/ops/status/dial"
)

// paths describes the path to each Service, with each of its findings attached to a hop.
func (a *Analysis) paths(findings []Finding) []Path {
	findingsByService := map[string][]int{}
	for i, finding := range findings {
		for _, service := range finding.Services {
			findingsByService[service] = append(findingsByService[service], i)
		}
	}
	// These two hops are the same for every Service.
	nodesHop := nodesHop(a)
	proxyHop := proxyHop(a)

	paths := []Path{}
	for _, service := range a.LoadBalancers {
		path := Path{
			Service:      service.Key,
			State:        StateOK,
			Ports:        collections.MapNonNil(service.Model.Ports, model.ServicePort.String),
			ServingNodes: service.Serving.Nodes,
			Hops: []Hop{
				controllerHop(a, service),
				addressHop(service),
				holderHop(a, service),
				nodesHop,
				proxyHop,
				endpointsHop(a, service),
				dialHop(service),
			},
		}
		for _, i := range findingsByService[service.Key] {
			path.attachFinding(i, findings[i])
		}
		paths = append(paths, path)
	}
	return paths
}

// attachFinding adds a finding, which has the given index in the report, to the hop of its stage.
func (p *Path) attachFinding(index int, finding Finding) {
	// StageSetup has no hop. Its findings go on the first one, because it is the controller that fails as a result.
	hop := &p.Hops[0]
	for i := range p.Hops {
		if p.Hops[i].Stage == finding.Stage {
			hop = &p.Hops[i]
		}
	}
	hop.Findings = append(hop.Findings, index)
	hop.State = hop.State.worsenedBy(finding.Severity)
	p.State = p.State.worsenedBy(finding.Severity)
}

func (s State) worsenedBy(severity Severity) State {
	if severity == Error || s == StateBroken {
		return StateBroken
	}
	return StateWarning
}

// A hop starts out as OK or unknown. Only a finding can make it a warning or broken.

func okHop(stage Stage, detail string) Hop { return Hop{Stage: stage, State: StateOK, Detail: detail} }

func unknownHop(stage Stage, detail string) Hop {
	return Hop{Stage: stage, State: StateUnknown, Detail: detail}
}

func controllerHop(a *Analysis, service *Service) Hop {
	switch {
	case len(service.Controllers) > 0:
		return okHop(StageController, strings.Join(productNames(service.Controllers), " and "))
	case service.isPending() && a.wasRead(SourceWorkloads):
		return unknownHop(StageController, "no controller")
	default:
		return unknownHop(StageController, "controller not seen")
	}
}

func addressHop(service *Service) Hop {
	if service.isPending() {
		return unknownHop(StageAddress, "pending")
	}
	return okHop(StageAddress, shortList(service.Model.Ingress))
}

// metalLBAnnouncement matches the Event in which MetalLB's speaker names the node that announces a Service.
var metalLBAnnouncement = regexp.MustCompile(`announcing from node "([^"]+)"`)

// holders returns the nodes that are known to announce a Service's addresses.
func (a *Analysis) holders(service *Service) []string {
	var nodes []string
	if a.Plan != nil && service.isServedBy(detect.Berth) {
		for _, addr := range service.addresses() {
			nodes = append(nodes, a.Plan.Holders(addr)...)
		}
	}
	if event := service.lastEvent("nodeAssigned"); event != nil && service.isServedBy(detect.MetalLB) {
		if match := metalLBAnnouncement.FindStringSubmatch(event.Message); match != nil {
			nodes = append(nodes, match[1])
		}
	}
	if node := service.Annotations[detect.KubeVIPHostAnnotation]; node != "" && service.isServedBy(detect.KubeVIP) {
		nodes = append(nodes, node)
	}
	return collections.SortedUnique(nodes)
}

// berthMethod returns the method by which berth serves a Service, or "" if it does not or that is not known.
func (a *Analysis) berthMethod(service *Service) model.Method {
	if a.Plan == nil || !service.isServedBy(detect.Berth) {
		return ""
	}
	return a.Plan.CurrentMethod(service.Model.Key)
}

func holderHop(a *Analysis, service *Service) Hop {
	holders := a.holders(service)
	method := a.berthMethod(service)
	addresses := service.addresses()
	hasNodeAddress := len(addresses) > 0 && a.isNodeAddress(addresses[0])

	switch {
	case service.isPending():
		return unknownHop(StageHolder, "no holder")
	case len(holders) > 0:
		return okHop(StageHolder, "held by "+shortList(holders))
	case method == model.MethodNode || hasNodeAddress:
		return okHop(StageHolder, "the nodes' own")
	case method == model.MethodCloud || service.isServedBy(detect.CloudController):
		return okHop(StageHolder, "cloud load balancer")
	case method == model.MethodPool && service.Condition.Ready:
		return okHop(StageHolder, "routed")
	case method == model.MethodPool:
		return unknownHop(StageHolder, "no holder")
	default:
		return unknownHop(StageHolder, "holder not seen")
	}
}

func nodesHop(a *Analysis) Hop {
	ready := len(a.readyNodes())
	total := format.Count(len(a.nodes), "node")
	switch {
	case !a.wasRead(SourceNodes):
		return unknownHop(StageNodes, "nodes not read")
	case ready == len(a.nodes):
		return okHop(StageNodes, total)
	default:
		return okHop(StageNodes, fmt.Sprintf("%d of %s", ready, total))
	}
}

func proxyHop(a *Analysis) Hop {
	reports := a.Berth.Snapshot.Reports
	switch {
	case model.ParseCiliumConfig(a.Detected.CiliumConfig).ReplacesKubeProxy:
		return okHop(StageProxy, "Cilium")
	case a.kubeRouter != nil:
		return okHop(StageProxy, "kube-router")
	case slices.ContainsFunc(reports, usesCalicoEBPF):
		return okHop(StageProxy, "Calico")
	case len(a.kubeProxyPods()) > 0 || len(reports) > 0 || a.Distribution.IsRancher():
		// K3s has kube-proxy built in, so there may be no pod to show for it.
		return okHop(StageProxy, "kube-proxy")
	default:
		return unknownHop(StageProxy, "proxy not seen")
	}
}

func usesCalicoEBPF(report model.NodeReport) bool { return report.ProxyMode == model.ProxyCalicoEBPF }

func endpointsHop(a *Analysis, service *Service) Hop {
	switch {
	case !a.wasRead(SourceEndpoints):
		return unknownHop(StageEndpoints, "endpoints not read")
	case !service.hasEndpoints():
		return unknownHop(StageEndpoints, "no endpoints")
	case len(service.Serving.Nodes) > 0:
		count := format.Count(len(service.EndpointNodes), "endpoint")
		return okHop(StageEndpoints, count+", served by "+shortList(service.Serving.Nodes))
	default:
		return okHop(StageEndpoints, format.Count(len(service.EndpointNodes), "endpoint"))
	}
}

func dialHop(service *Service) Hop {
	failed := service.failedDials()
	switch {
	case len(failed) > 0 && failed[0].Outcome == dial.Refused:
		return unknownHop(StageDial, "refused on "+failed[0].target())
	case len(failed) > 0:
		return unknownHop(StageDial, "no answer on "+failed[0].target())
	case service.hasDialOutcome(dial.Answered):
		return okHop(StageDial, "answers")
	default:
		return unknownHop(StageDial, "not dialed")
	}
}
