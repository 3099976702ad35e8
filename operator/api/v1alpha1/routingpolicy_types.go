package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/policy"
)

// The conditions of a RoutingPolicy.
const (
	// PolicyAccepted is true when the policy is valid, and is the one policy of its RedisProxy.
	PolicyAccepted = "Accepted"
	// PolicyApplied is true when every running proxy holds this generation.
	PolicyApplied = "Applied"
)

// RoutingPolicy says how the proxies of one RedisProxy route and limit commands. A change takes effect with no
// restart, and deleting it restores the defaults. The same document serves as `bitspan proxy --policy FILE`.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=rpol,categories=bitspan
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Proxy",type=string,JSONPath=`.spec.proxyRef.name`
// +kubebuilder:printcolumn:name="Reads",type=string,JSONPath=`.status.reads`
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Applied",type=string,JSONPath=`.status.conditions[?(@.type=="Applied")].status`
// +kubebuilder:printcolumn:name="Proxies",type=integer,JSONPath=`.status.appliedProxies`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Applied")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type RoutingPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the policy, and whom it is for.
	// +required
	Spec RoutingPolicySpec `json:"spec"`
	// Status says how far the policy is in force.
	// +optional
	Status RoutingPolicyStatus `json:"status,omitzero"`
}

// RoutingPolicyList is a list of RoutingPolicy resources.
//
// +kubebuilder:object:root=true
type RoutingPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RoutingPolicy `json:"items"`
}

// RoutingPolicySpec is a policy, and whom it is for.
type RoutingPolicySpec struct {
	// ProxyRef names the RedisProxy. A RedisProxy has one policy: it keeps the one it has, and others are not accepted.
	ProxyRef Reference `json:"proxyRef"`

	policy.Spec `json:",inline"`
}

// RoutingPolicyStatus says how far a policy is in force.
type RoutingPolicyStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Conditions are Accepted (the policy is valid, and is the one policy of its RedisProxy) and Applied (every
	// running proxy holds this generation).
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Reads is spec.reads.from, or its default. Rules may override it.
	// +optional
	Reads string `json:"reads,omitempty"`

	// Proxies is the number of running proxies.
	// +optional
	Proxies int32 `json:"proxies"`

	// AppliedProxies is the number of them that hold this generation.
	// +optional
	AppliedProxies int32 `json:"appliedProxies"`
}
