package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PodOptions fit a resource's pods to a platform.
type PodOptions struct {
	// Labels are added to each pod. The operator's own cannot be replaced.
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.matches('^(bitspan[.]dev/|app[.]kubernetes[.]io/(name|instance|component|managed-by)$)'))",message="the operator owns the labels bitspan.dev/*, and app.kubernetes.io/name, instance, component and managed-by"
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Annotations are added to each pod, as service meshes and scrapers need.
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.startsWith('bitspan.dev/'))",message="the operator owns the annotations bitspan.dev/*"
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// SecurityContext replaces the pod's user, group and fsGroup, so `{}` leaves them to a platform such as
	// OpenShift. runAsNonRoot and the seccomp profile keep their defaults unless they are given.
	// +optional
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`

	// ContainerSecurityContext replaces that of the operator's containers, which drops every capability and
	// makes the root file system read-only.
	// +optional
	ContainerSecurityContext *corev1.SecurityContext `json:"containerSecurityContext,omitempty"`

	// ServiceAccountName is the pods' service account, as for a cloud's role. Its token is not mounted.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// Affinity is added to the operator's preferences. For hosts, see placement.nodeAffinity.
	// +optional
	Affinity *PodAffinity `json:"affinity,omitempty"`

	// TopologySpreadConstraints replace the operator's.
	// +listType=atomic
	// +optional
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`

	// Containers run beside the operator's. They are written as in a Pod.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	Containers []runtime.RawExtension `json:"containers,omitempty"`

	// InitContainers run before the operator's. They are written as in a Pod.
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	// +optional
	InitContainers []runtime.RawExtension `json:"initContainers,omitempty"`

	// Volumes are for those containers to mount. They are written as in a Pod.
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	// +optional
	Volumes []runtime.RawExtension `json:"volumes,omitempty"`
}

// PodAffinity says which pods a resource's pods run with, or apart from.
type PodAffinity struct {
	// PodAffinity is as in a Pod.
	// +optional
	PodAffinity *corev1.PodAffinity `json:"podAffinity,omitempty"`

	// PodAntiAffinity is as in a Pod.
	// +optional
	PodAntiAffinity *corev1.PodAntiAffinity `json:"podAntiAffinity,omitempty"`
}
