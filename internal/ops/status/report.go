// Package status says how each Service and Pool is doing.
package status

import (
	"slices"

	"berth.dev/berth/internal/core/model"
)

// schemaVersion goes up when a field is removed or changes its meaning. New fields leave it.
const schemaVersion = 1

// Report is what berth status prints. Its lists are sorted, and never null.
type Report struct {
	SchemaVersion int           `json:"schemaVersion"`
	Controller    Controller    `json:"controller"`
	Services      []Service     `json:"services"`
	Pools         []Pool        `json:"pools"`
	Routers       []Router      `json:"routers"`
	NodeProblems  []NodeProblem `json:"nodeProblems"`
}

// Controller says whether anything keeps the conditions current.
type Controller struct {
	Running bool   `json:"running"`
	Leader  string `json:"leader,omitempty"`
}

// Condition is the controller's last word on a Service or Pool. With no reason, it has had none.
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
	// BetterMethod is what the Service would get if it were new, where that differs from what it has.
	BetterMethod model.Method `json:"betterMethod,omitempty"`
}

// Address is one address of a Service.
type Address struct {
	Address string `json:"address"`
	Pool    string `json:"pool,omitempty"`
	// Holders names the nodes that say they answer for the address, or advertise it.
	Holders []string `json:"holders"`
}

// Port is a port of a Service.
type Port struct {
	Port     int32  `json:"port"`
	Protocol string `json:"protocol"`
}

// Pool is a Pool and its use.
type Pool struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses"`
	Announce  []string `json:"announce"`
	Used      int64    `json:"used"`
	// Free is in decimal: an IPv6 pool overflows an integer.
	Free string `json:"free,omitempty"`
	Condition
}

// NodeProblem is something that an agent finds wrong on its node.
type NodeProblem struct {
	Node    string `json:"node"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Key is the Service's NAMESPACE/NAME.
func (s Service) Key() string { return s.Namespace + "/" + s.Name }

// Healthy reports whether a controller runs, and every Service, Pool and BGPRouter is ready.
func (r Report) Healthy() bool {
	return r.Controller.Running &&
		!slices.ContainsFunc(r.Services, func(s Service) bool { return !s.Ready }) &&
		!slices.ContainsFunc(r.Routers, func(router Router) bool { return !router.Ready }) &&
		!slices.ContainsFunc(r.Pools, func(p Pool) bool { return !p.Ready })
}

// Settled reports whether nothing is on a step that passes by itself.
func (r Report) Settled() bool {
	passing := []model.Reason{"", model.ReasonAnnouncing, model.ReasonNoAgent}
	return !slices.ContainsFunc(r.Services, func(s Service) bool { return slices.Contains(passing, s.Reason) }) &&
		!slices.ContainsFunc(r.Pools, func(p Pool) bool { return slices.Contains(passing, p.Reason) })
}
