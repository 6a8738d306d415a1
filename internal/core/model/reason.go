package model

import (
	"fmt"
	"strings"
)

// Method is a way of giving a Service an address.
type Method string

// The methods.
const (
	MethodNode  Method = "node"
	MethodPool  Method = "pool"
	MethodCloud Method = "cloud"
)

// ParseMethod reads a method's name. An empty text is no method.
func ParseMethod(text string) (Method, error) {
	switch method := Method(strings.ToLower(strings.TrimSpace(text))); method {
	case "", MethodNode, MethodPool, MethodCloud:
		return method, nil
	default:
		return "", fmt.Errorf("%q is not a method: write node, pool or cloud", text)
	}
}

// Reason is the stable name of a state, in a condition or an Event.
type Reason string

// Reasons of a Service that works.
const (
	ReasonServing Reason = "Serving"
	// ReasonAllocated is for an address that something else announces.
	ReasonAllocated         Reason = "Allocated"
	ReasonUnknownAnnotation Reason = "UnknownAnnotation"
	ReasonOutsidePool       Reason = "OutsidePool"
	ReasonFamilyMissing     Reason = "FamilyMissing"
	ReasonExcludedNodesUsed Reason = "ExcludedNodesUsed"
	ReasonSomeNodesSkipped  Reason = "SomeNodesSkipped"
	ReasonAsymmetricRoute   Reason = "AsymmetricRoute"
	ReasonPoolNotApplied    Reason = "PoolNotApplied"
	ReasonWirelessLink      Reason = "WirelessLink"
	ReasonNodeProblem       Reason = "NodeProblem"
)

// Reasons of a Service that is pending, has not got what it asks for, or does not answer.
const (
	ReasonInvalidRequest   Reason = "InvalidRequest"
	ReasonNoPool           Reason = "NoPool"
	ReasonPoolNotAllowed   Reason = "PoolNotAllowed"
	ReasonPoolExhausted    Reason = "PoolExhausted"
	ReasonAddressNotInPool Reason = "AddressNotInPool"
	ReasonAddressInUse     Reason = "AddressInUse"
	ReasonAddressConflict  Reason = "AddressConflict"
	ReasonCannotShare      Reason = "CannotShare"
	ReasonPortInUse        Reason = "PortInUse"
	ReasonNoCloud          Reason = "NoCloud"
	ReasonProvisioning     Reason = "Provisioning"
	ReasonUnsupported      Reason = "Unsupported"
	ReasonNoAgent          Reason = "NoAgent"
	ReasonNoEligibleNode   Reason = "NoEligibleNode"
	ReasonNoNodeOnSubnet   Reason = "NoNodeOnSubnet"
	ReasonAnnouncing       Reason = "Announcing"
	ReasonUnanswered       Reason = "Unanswered"
	ReasonNotDelivered     Reason = "NotDelivered"
	ReasonNoEndpoints      Reason = "NoEndpoints"
	ReasonRivalController  Reason = "RivalController"
	ReasonRecordRefused    Reason = "RecordRefused"
	ReasonNoPrivateAddress Reason = "NoPrivateAddress"
	ReasonNoRouter         Reason = "NoRouter"
	ReasonSessionDown      Reason = "SessionDown"
)

// Reasons that only a Pool has.
const (
	ReasonAvailable    Reason = "Available"
	ReasonInvalidPool  Reason = "InvalidPool"
	ReasonPoolsOverlap Reason = "PoolsOverlap"
	// ReasonOverlapsCluster is for a Pool that has addresses of the cluster's Service or pod network.
	ReasonOverlapsCluster Reason = "OverlapsCluster"
)

// Reasons of a BGPRouter.
const (
	ReasonEstablished      Reason = "Established"
	ReasonSomeSessionsDown Reason = "SomeSessionsDown"
	ReasonBFDDown          Reason = "BFDDown"
	ReasonInvalidRouter    Reason = "InvalidRouter"
)
