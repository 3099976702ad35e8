// Package workload holds what the pods of a RedisCluster and of a RedisProxy
// have in common. It calls no API.
package workload

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// Image is the operator's own image. Proxies run it, and new clusters take their agent from it.
type Image struct {
	Name        string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

// Labels are those of the objects made for a resource, whose name goes under nameLabel.
func Labels(nameLabel, name, component string) map[string]string {
	return map[string]string{
		nameLabel:                      name,
		"app.kubernetes.io/name":       "bitspan",
		"app.kubernetes.io/instance":   name,
		"app.kubernetes.io/component":  component,
		"app.kubernetes.io/managed-by": "bitspan-operator",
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
