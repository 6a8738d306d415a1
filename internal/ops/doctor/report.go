package doctor

import (
	"slices"

	"berth.dev/berth/internal/base/remedy"
)

// schemaVersion must be raised when a JSON field is removed or changes its meaning.
const schemaVersion = 1

// Report is the result of a diagnosis. Scripts read its JSON, so the names there never change.
type Report struct {
	SchemaVersion int      `json:"schemaVersion"`
	Cluster       Overview `json:"cluster"`
	Services      []Path   `json:"services"`
	// Findings has the errors first and then the warnings, each in the order of the Catalog.
	Findings   []Finding `json:"findings"`
	NotChecked []Gap     `json:"notChecked"`
}

// Healthy reports whether there is no finding worse than a warning.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r.Findings, func(finding Finding) bool { return finding.Severity == Error })
}

// Overview describes the cluster that was examined.
type Overview struct {
	Distribution string `json:"distribution,omitempty"`
	Version      string `json:"version,omitempty"`
	Nodes        int    `json:"nodes"`
	// Controllers names what serves the Services that have no loadBalancerClass.
	Controllers []string `json:"controllers"`
	// Host names the node whose files were read.
	Host string `json:"host,omitempty"`
}

// Severity says whether a problem is doing harm now.
type Severity string

// The severities.
const (
	// Error means that something is broken now. It makes berth doctor exit with 1.
	Error Severity = "error"
	// Warning means that something may break, or that doctor cannot be sure.
	Warning Severity = "warning"
)

// errorIfAffected returns Error if a problem affects some Service, and Warning if it affects none yet.
func errorIfAffected(services []string) Severity {
	if len(services) > 0 {
		return Error
	}
	return Warning
}

// Finding is one problem. A check leaves ID, Stage and Explains to Diagnose. It may also leave Severity, Summary and
// Fix empty, which then default to Error, the check's Title and the check's Remedy.
type Finding struct {
	// ID is that of the Check.
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Stage    Stage    `json:"stage"`
	Summary  string   `json:"summary"`
	// Evidence says what doctor saw, in sentences.
	Evidence []string     `json:"evidence"`
	Fix      remedy.Steps `json:"fix"`
	// Services lists the affected Services, as namespace/name.
	Services []string `json:"services"`
	// Explains lists the IDs of the checks whose findings were dropped as symptoms of this one.
	Explains []string `json:"explains,omitempty"`
}

// Gap is something that could not be checked.
type Gap struct {
	What string `json:"what"`
	Why  string `json:"why"`
	// Checks lists the IDs of the checks that were skipped as a result.
	Checks []string `json:"checks,omitempty"`
}

// State is the health of a Service, or of one hop of its path.
type State string

// The states.
const (
	StateOK      State = "ok"
	StateUnknown State = "unknown"
	StateWarning State = "warning"
	StateBroken  State = "broken"
)

// Path is the route that traffic takes from a client to a Service's pods.
type Path struct {
	Service string   `json:"service"`
	Ports   []string `json:"ports"`
	State   State    `json:"state"`
	Hops    []Hop    `json:"hops"`
	// ServingNodes names the nodes whose endpoints get new connections, if berth serves the Service.
	ServingNodes []string `json:"servingNodes,omitempty"`
}

// Hop is one stage of a Path.
type Hop struct {
	Stage Stage `json:"stage"`
	State State `json:"state"`
	// Detail says in a few words what is at this stage, such as "held by n1".
	Detail string `json:"detail"`
	// Findings are indexes into Report.Findings.
	Findings []int `json:"findings,omitempty"`
}
