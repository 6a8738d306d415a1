package v1alpha1

import "encoding/json"

// Steering says whether the node that holds a layer-2 address passes connections on to the nodes of their pods.
type Steering string

// The values of Steering. An empty value means SteeringAuto.
const (
	SteeringAuto Steering = "Auto"
	SteeringOff  Steering = "Off"
)

// UnmarshalJSON reads false as SteeringOff. kubectl and Helm follow YAML 1.1, in which an unquoted Off is a boolean.
// https://yaml.org/type/bool.html
func (s *Steering) UnmarshalJSON(data []byte) error {
	if string(data) == "false" {
		*s = SteeringOff
		return nil
	}
	return json.Unmarshal(data, (*string)(s))
}

// SteeringReport is the state of steering on one interface of a node, for one IP family.
type SteeringReport struct {
	// Interface is the interface's name.
	Interface string `json:"interface"`
	// Family is the IP family.
	// +kubebuilder:validation:Enum=IPv4;IPv6
	Family string `json:"family"`

	// Reason is a stable name for the cause, if this node cannot steer here at all.
	// +kubebuilder:validation:MaxLength=64
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message gives that cause and the fix.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	Message string `json:"message,omitempty"`

	// Peers lists the other nodes that this node's test packets have reached. It steers only to those.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Peers []string `json:"peers,omitempty"`
	// Failed lists the nodes whose agents this node hears, and that its test packets do not reach.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Failed []string `json:"failed,omitempty"`
	// Down lists the peers that do not answer now.
	// +kubebuilder:validation:MaxItems=256
	// +optional
	Down []string `json:"down,omitempty"`

	// Declined lists the addresses for which this node takes no new connections, singly or as first-last ranges.
	// +kubebuilder:validation:MaxItems=16384
	// +optional
	Declined []string `json:"declined,omitempty"`
}
