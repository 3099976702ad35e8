// Package workload holds what the pods of a RedisCluster and of a RedisProxy
// have in common. It calls no API.
package workload

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// Image is the operator's own image. Proxies run it, and new clusters take their agent from it.
type Image struct {
	Name        string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	managedBy      = "bitspan-operator"
)

// Managed selects the objects that have Labels.
func Managed() labels.Selector { return labels.SelectorFromSet(labels.Set{managedByLabel: managedBy}) }

// Labels are those of the objects made for a resource, whose name goes under nameLabel.
func Labels(nameLabel, name, component string) map[string]string {
	return map[string]string{
		nameLabel:                     name,
		"app.kubernetes.io/name":      "bitspan",
		"app.kubernetes.io/instance":  name,
		"app.kubernetes.io/component": component,
		managedByLabel:                managedBy,
	}
}

// Pod has no containers yet. If each is Restricted, it meets the "restricted" Pod Security level.
func Pod(image Image, place v1alpha1.ClusterPlacement, user int64) corev1.PodSpec {
	spec := corev1.PodSpec{
		AutomountServiceAccountToken: new(false),
		// A Service named bitspan would otherwise set BITSPAN_* variables.
		EnableServiceLinks: new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			RunAsUser:      &user,
			RunAsGroup:     &user,
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		NodeSelector:      place.NodeSelector,
		Affinity:          &corev1.Affinity{NodeAffinity: place.NodeAffinity},
		Tolerations:       place.Tolerations,
		PriorityClassName: place.PriorityClassName,
	}
	for _, name := range image.PullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return spec
}

// Restricted is the security context of every container.
func Restricted() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

// Resources returns those that the user gave, or else the defaults, with this request for memory.
func Resources(given corev1.ResourceRequirements, memory string) corev1.ResourceRequirements {
	if len(given.Requests)+len(given.Limits) > 0 {
		return given
	}
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse(memory)},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")},
	}
}

// FieldVariable puts a field of the pod in the environment.
func FieldVariable(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

// Prober makes the HTTP probes of one named port. Times are in seconds.
type Prober struct {
	Port    string
	Timeout int32
}

// Probe gets the path once in each period, and fails after so many failures in a row.
func (p Prober) Probe(path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString(p.Port)}},
		PeriodSeconds: period, TimeoutSeconds: p.Timeout, FailureThreshold: failures,
	}
}
