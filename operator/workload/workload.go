// Package workload holds what the pods of a RedisCluster and of a RedisProxy
// have in common. It calls no API.
package workload

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	instanceLabel  = "app.kubernetes.io/instance"
)

// Managed selects the objects that have Labels.
func Managed() labels.Selector { return labels.SelectorFromSet(labels.Set{managedByLabel: managedBy}) }

// Labels are those of the objects made for a resource, whose name goes under nameLabel.
func Labels(nameLabel, name, component string) map[string]string {
	all := KeptLabels(nameLabel, name, component)
	all[instanceLabel] = name
	return all
}

// KeptLabels are those of an object that outlives its resource, and so has no owner. They do not name the
// instance: Argo CD takes an object with that label and no owner for one that was removed from Git, and prunes it.
func KeptLabels(nameLabel, name, component string) map[string]string {
	return map[string]string{
		nameLabel:                     name,
		"app.kubernetes.io/name":      "bitspan",
		"app.kubernetes.io/component": component,
		managedByLabel:                managedBy,
	}
}

// DropInstanceLabel takes that label from an object that the operator made and that has no owner.
// It reports whether the object had it.
func DropInstanceLabel(object metav1.Object) bool {
	all := object.GetLabels()
	if _, has := all[instanceLabel]; !has || all[managedByLabel] != managedBy || len(object.GetOwnerReferences()) > 0 {
		return false
	}
	delete(all, instanceLabel)
	object.SetLabels(all)
	return true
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

// Resources fills in each default that the user left out, with this request for memory. Where only a limit is
// given, Kubernetes makes it the request too. A memory limit of 0 means none.
func Resources(given corev1.ResourceRequirements, memory string) corev1.ResourceRequirements {
	all := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}, Claims: given.Claims}
	maps.Copy(all.Requests, given.Requests)
	maps.Copy(all.Limits, given.Limits)
	for name, request := range map[corev1.ResourceName]string{corev1.ResourceCPU: "100m", corev1.ResourceMemory: memory} {
		if _, requested := all.Requests[name]; !requested && all.Limits.Name(name, resource.DecimalSI).IsZero() {
			all.Requests[name] = resource.MustParse(request)
		}
	}
	if limit, limited := all.Limits[corev1.ResourceMemory]; !limited {
		all.Limits[corev1.ResourceMemory] = slices.MaxFunc(
			[]resource.Quantity{resource.MustParse("1Gi"), *all.Requests.Memory()}, func(a, b resource.Quantity) int { return a.Cmp(b) })
	} else if limit.IsZero() {
		delete(all.Limits, corev1.ResourceMemory)
	}
	return all
}

// Container returns the container with this name, or nil. Admission webhooks add others, in any place.
func Container(containers []corev1.Container, name string) *corev1.Container {
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return &containers[i]
	}
	return nil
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
