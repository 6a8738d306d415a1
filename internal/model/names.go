// Package model holds the plain values that berth's decisions are made over.
package model

// Names that users type or match on. They never change.
const (
	Namespace      = "berth-system"
	Class          = "berth.dev/berth"
	ConditionReady = "berth.dev/Ready"

	AnnotationMethod    = "berth.dev/method"
	AnnotationPool      = "berth.dev/pool"
	AnnotationAddresses = "berth.dev/addresses"
	AnnotationShare     = "berth.dev/share"

	// AnnotationExternalAddress, on a Node, gives the addresses that clients use.
	AnnotationExternalAddress = "berth.dev/external-address"
	// AnnotationRetire, on a NodeReport, tells the agent to clean its node.
	AnnotationRetire = "berth.dev/retire"

	LabelExcludeFromLoadBalancers = "node.kubernetes.io/exclude-from-external-load-balancers"
)
