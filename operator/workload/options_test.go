package workload

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

func ownTemplate() corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{Spec: Pod(Image{}, v1alpha1.ClusterPlacement{}, 999)}
	template.Labels = Labels(v1alpha1.LabelCluster, "demo", "redis")
	template.Spec.Containers = []corev1.Container{{Name: "redis", SecurityContext: Restricted()}}
	template.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: make([]corev1.WeightedPodAffinityTerm, 2)}
	return template
}

func customized(t *testing.T, text string) (corev1.PodTemplateSpec, error) {
	var options v1alpha1.PodOptions
	if err := yaml.UnmarshalStrict([]byte(text), &options); err != nil {
		t.Fatal(err)
	}
	template := ownTemplate()
	err := Customize(&template, &options)
	return template, err
}

func TestNoOptionsChangeNothing(t *testing.T) {
	if got, err := customized(t, "{}"); err != nil || !equality.Semantic.DeepEqual(got, ownTemplate()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOptionsKeepWhatTheOperatorNeeds(t *testing.T) {
	got, err := customized(t, `{labels: {team: shop, bitspan.dev/cluster: other}, securityContext: {}, containers: [{name: sidecar}],
		affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host}]}}}`)
	if err != nil {
		t.Fatal(err)
	}
	if got.Labels["team"] != "shop" || got.Labels[v1alpha1.LabelCluster] != "demo" {
		t.Errorf("the labels are %v", got.Labels)
	}
	if c := got.Spec.SecurityContext; c.RunAsUser != nil || c.RunAsGroup != nil || !*c.RunAsNonRoot || c.SeccompProfile == nil {
		t.Errorf("the security context is %v", c)
	}
	if a := got.Spec.Affinity.PodAntiAffinity; len(a.PreferredDuringSchedulingIgnoredDuringExecution) != 2 || len(a.RequiredDuringSchedulingIgnoredDuringExecution) != 1 {
		t.Errorf("the anti-affinity is %v", a)
	}
	if c := got.Spec.Containers; len(c) != 2 || c[0].Name != "redis" || c[1].SecurityContext != nil {
		t.Errorf("the containers are %v", c)
	}
}

func TestMistakeInAContainerOrVolumeNamesItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		`containers: [{name: a}, {name: b, imag: c}]`: `spec.pod.containers[1]: unknown field "imag"`,
		`initContainers: [{name: redis}]`:             "spec.pod.initContainers[0]: the name redis is the operator's",
		`volumes: [{name: a, emptyDir: 3}]`:           "spec.pod.volumes[0]",
	} {
		if _, err := customized(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
