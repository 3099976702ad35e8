package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/json"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// Customize applies spec.pod to a template that the operator has built. After an error, the template is of no use.
func Customize(template *corev1.PodTemplateSpec, given *v1alpha1.PodOptions) error {
	if given == nil {
		return nil
	}
	options, spec := given.DeepCopy(), &template.Spec
	template.Labels = labels.Merge(options.Labels, template.Labels)
	if len(options.Annotations) > 0 {
		template.Annotations = labels.Merge(template.Annotations, options.Annotations)
	}
	spec.ServiceAccountName = options.ServiceAccountName
	if context := options.SecurityContext; context != nil {
		context.RunAsNonRoot = cmp.Or(context.RunAsNonRoot, spec.SecurityContext.RunAsNonRoot)
		context.SeccompProfile = cmp.Or(context.SeccompProfile, spec.SecurityContext.SeccompProfile)
		context.FSGroupChangePolicy = cmp.Or(context.FSGroupChangePolicy, spec.SecurityContext.FSGroupChangePolicy)
		spec.SecurityContext = context
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].SecurityContext = cmp.Or(options.ContainerSecurityContext, containers[i].SecurityContext)
		}
	}
	if affinity := options.Affinity; affinity != nil {
		if own, added := spec.Affinity.PodAntiAffinity, affinity.PodAntiAffinity; own != nil && added != nil {
			added.PreferredDuringSchedulingIgnoredDuringExecution = slices.Concat(
				own.PreferredDuringSchedulingIgnoredDuringExecution, added.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		spec.Affinity.PodAffinity = affinity.PodAffinity
		spec.Affinity.PodAntiAffinity = cmp.Or(affinity.PodAntiAffinity, spec.Affinity.PodAntiAffinity)
	}
	if len(options.TopologySpreadConstraints) > 0 {
		spec.TopologySpreadConstraints = options.TopologySpreadConstraints
	}

	containerName := func(c corev1.Container) string { return c.Name }
	own := slices.Concat(spec.InitContainers, spec.Containers)
	containers, errContainers := decode("containers", options.Containers, own, containerName)
	first, errFirst := decode("initContainers", options.InitContainers, own, containerName)
	volumes, errVolumes := decode("volumes", options.Volumes, spec.Volumes, func(v corev1.Volume) string { return v.Name })
	spec.Containers, spec.InitContainers = append(spec.Containers, containers...), append(first, spec.InitContainers...)
	spec.Volumes = append(spec.Volumes, volumes...)
	return errors.Join(errContainers, errFirst, errVolumes)
}

// decode checks what the CRD does not, since Kubernetes' schema of a container would make it many times larger.
func decode[T any](field string, given []runtime.RawExtension, own []T, name func(T) string) ([]T, error) {
	items := make([]T, len(given))
	for i, raw := range given {
		unknown, err := json.UnmarshalStrict(raw.Raw, &items[i])
		if err := errors.Join(err, errors.Join(unknown...)); err != nil {
			return nil, fmt.Errorf("spec.pod.%s[%d]: %w", field, i, err)
		}
		if slices.ContainsFunc(own, func(item T) bool { return name(item) == name(items[i]) }) {
			return nil, fmt.Errorf("spec.pod.%s[%d]: the name %s is the operator's; choose another", field, i, name(items[i]))
		}
	}
	return items, nil
}
