package doctor

import (
	"cmp"
	"slices"

	"berth.dev/berth/internal/cloud"
	"berth.dev/berth/internal/core/model"
)

// Stage is a point on the path from a client to a Service's pods. Checks and findings are sorted by stage.
type Stage string

// The stages, in order.
const (
	// StageSetup is how Kubernetes itself was configured.
	StageSetup Stage = "setup"
	// StageController is the controller that should give the Service an address.
	StageController Stage = "controller"
	// StageAddress is the allocation of the address, or the creation of the cloud load balancer.
	StageAddress Stage = "address"
	// StageHolder is the node that answers for the address, or advertises it.
	StageHolder Stage = "holder"
	// StageNodes is the nodes that receive the traffic.
	StageNodes Stage = "nodes"
	// StageProxy is kube-proxy, or whatever replaces it.
	StageProxy Stage = "proxy"
	// StageEndpoints is the Service's pods.
	StageEndpoints Stage = "endpoints"
	// StageDial is a test connection from the machine that doctor runs on.
	StageDial Stage = "dial"
)

var stages = []Stage{
	StageSetup, StageController, StageAddress, StageHolder, StageNodes, StageProxy, StageEndpoints, StageDial,
}

// position returns the stage's place in the order, or -1 if it is not a stage.
func (s Stage) position() int { return slices.Index(stages, s) }

// Check describes one kind of problem, and how to find it.
type Check struct {
	// ID never changes, because scripts and links depend on it.
	ID    string `json:"id"`
	Stage Stage  `json:"stage"`
	// Title is the summary of a finding that has none of its own.
	Title string `json:"title"`
	// Explanation says what the problem is and how doctor recognizes it.
	Explanation string `json:"explain"`
	// Remedy says how to fix it in general terms. It is the fix of a finding that has none of its own.
	Remedy string `json:"remedy"`
	// Hides lists the IDs of the checks that would only report symptoms of this problem.
	Hides []string `json:"hides,omitempty"`

	// Needs lists the sources without which Find could be wrong. Find is skipped if one of them could not be read.
	Needs []Source `json:"-"`
	// Fallback is true if the check reports a symptom without a cause. Any other error for the same Service hides it.
	Fallback bool `json:"-"`
	// Reasons lists the reasons of berth's Ready condition that are reported as findings of this check.
	Reasons []model.Reason `json:"-"`
	// Find looks for the problem. It is nil if the check has only Reasons.
	Find func(*Analysis) []Finding `json:"-"`
}

// Catalog returns every check, including those of the given clouds, sorted by stage. Within a stage, the more likely
// cause comes first.
func Catalog(clouds cloud.Clouds) []Check {
	checks := slices.Concat(
		inTreeChecks,
		flagChecks,
		providerIDChecks,
		controllerChecks,
		dataPlaneChecks,
		nodeChecks,
		cloudEventChecks,
		cloudChecks(clouds),
		ebsChecks,
		kubeVIPChecks,
		metalLBChecks,
		networkChecks,
		deliveryChecks,
		steeringChecks,
		endpointChecks,
		bgpChecks,
		berthChecks,
		dialChecks,
	)
	slices.SortStableFunc(checks, func(a, b Check) int { return cmp.Compare(a.Stage.position(), b.Stage.position()) })
	return checks
}

// Lookup returns the check in the Catalog that has an ID.
func Lookup(clouds cloud.Clouds, id string) (Check, bool) {
	for _, check := range Catalog(clouds) {
		if check.ID == id {
			return check, true
		}
	}
	return Check{}, false
}

// forEachService turns a function that examines one Service into a Check.Find. The function returns nil if it finds
// nothing, and need not set Finding.Services.
func forEachService(find func(*Analysis, *Service) *Finding) func(*Analysis) []Finding {
	return func(a *Analysis) []Finding {
		return a.findPerService(func(service *Service) *Finding { return find(a, service) })
	}
}

// findPerService is forEachService for a Find that has work to do before it looks at the Services.
func (a *Analysis) findPerService(find func(*Service) *Finding) []Finding {
	var findings []Finding
	for _, service := range a.LoadBalancers {
		if finding := find(service); finding != nil {
			finding.Services = []string{service.Key}
			findings = append(findings, *finding)
		}
	}
	return findings
}
