// Package status builds the report that berth status prints: the state of each Service, Pool and BGPRouter.
//
// Start at Build, which is a pure function of a snapshot. CheckReachability then tests the Services from this machine.
package status

import (
	"slices"

	"berth.dev/berth/internal/core/model"
)

// schemaVersion must be raised when a JSON field is removed or changes its meaning. Adding a field does not raise it.
const schemaVersion = 1

// Report is what berth status prints. Its lists are sorted, and are never null in JSON.
type Report struct {
	SchemaVersion int           `json:"schemaVersion"`
	Controller    Controller    `json:"controller"`
	Services      []Service     `json:"services"`
	Pools         []Pool        `json:"pools"`
	Routers       []Router      `json:"routers"`
	NodeProblems  []NodeProblem `json:"nodeProblems"`
}

// Controller says whether a controller is running. If none is, the conditions in the report may be out of date.
type Controller struct {
	Running bool   `json:"running"`
	Leader  string `json:"leader,omitempty"`
}

// Condition is the Ready condition of a Service, Pool or BGPRouter. Reason is empty until the controller has set it.
type Condition struct {
	Ready   bool         `json:"ready"`
	Reason  model.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
}

// Service is a Service that berth serves.
type Service struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Method    model.Method `json:"method,omitempty"`
	Addresses []Address    `json:"addresses"`
	Ports     []Port       `json:"ports"`
	Condition
	// BetterMethod is the method that the Service would get if it were created now, if that differs from Method.
	BetterMethod model.Method `json:"betterMethod,omitempty"`
	// ServingNodes names the nodes whose endpoints get new connections.
	ServingNodes []string `json:"servingNodes"`
	// DownNodes names the nodes that no longer answer the agents, although Kubernetes still lists their endpoints.
	DownNodes []string `json:"downNodes"`
	// SteeringLimit is set if connections would break if the Service's layer 2 address moved.
	SteeringLimit *SteeringLimit `json:"steeringLimit,omitempty"`
}

// SteeringLimit says why connections would not survive a move of an address.
type SteeringLimit struct {
	Message string `json:"message"`
	// Nodes names the nodes that the message is about.
	Nodes []string `json:"nodes"`
	// Expected is true if the administrator has asked for this, or can do nothing about it.
	Expected bool `json:"expected"`
}

// Address is one address of a Service.
type Address struct {
	Address string `json:"address"`
	Pool    string `json:"pool,omitempty"`
	// Holders names the nodes that report answering ARP or NDP for the address, or advertising it by BGP.
	Holders []string `json:"holders"`
}

// Port is a port of a Service.
type Port struct {
	Port     int32  `json:"port"`
	Protocol string `json:"protocol"`
}

// Pool is a Pool and how many of its addresses are in use.
type Pool struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses"`
	Announce  []string `json:"announce"`
	Used      int64    `json:"used"`
	// Free is a decimal string, because the size of an IPv6 Pool overflows an integer.
	Free string `json:"free,omitempty"`
	Condition
}

// NodeProblem is something that an agent finds wrong on its node.
type NodeProblem struct {
	Node    string `json:"node"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Key returns the Service's namespace/name.
func (s Service) Key() string { return s.Namespace + "/" + s.Name }

// Healthy reports whether a controller is running, and every Service, Pool and BGPRouter is ready.
func (r Report) Healthy() bool {
	return r.Controller.Running &&
		!slices.ContainsFunc(r.Services, func(s Service) bool { return !s.Ready }) &&
		!slices.ContainsFunc(r.Routers, func(router Router) bool { return !router.Ready }) &&
		!slices.ContainsFunc(r.Pools, func(p Pool) bool { return !p.Ready })
}

// Settled reports whether no Service or Pool is in a transient state, so that waiting would not change the report.
func (r Report) Settled() bool {
	return !slices.ContainsFunc(r.Services, Service.isTransient) && !slices.ContainsFunc(r.Pools, Pool.isTransient)
}

func (c Condition) isTransient() bool {
	return c.Reason == "" || c.Reason == model.ReasonAnnouncing || c.Reason == model.ReasonNoAgent
}
