package workload

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestResourcesDefaultFieldByField(t *testing.T) {
	for given, want := range map[string]string{
		`{}`:                        `{requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}`,
		`{requests: {cpu: 2}}`:      `{requests: {cpu: 2, memory: 256Mi}, limits: {memory: 1Gi}}`,
		`{requests: {memory: 4Gi}}`: `{requests: {cpu: 100m, memory: 4Gi}, limits: {memory: 4Gi}}`,
		`{limits: {cpu: 50m}}`:      `{requests: {memory: 256Mi}, limits: {cpu: 50m, memory: 1Gi}}`,
		`{limits: {memory: 128Mi}}`: `{requests: {cpu: 100m}, limits: {memory: 128Mi}}`,
		`{limits: {memory: 0}}`:     `{requests: {cpu: 100m, memory: 256Mi}}`,
	} {
		var in, out corev1.ResourceRequirements
		if yaml.Unmarshal([]byte(given), &in) != nil || yaml.Unmarshal([]byte(want), &out) != nil {
			t.Fatal("bad YAML")
		}
		before := in.DeepCopy()
		if got := Resources(in, "256Mi"); !equality.Semantic.DeepEqual(got, out) || !equality.Semantic.DeepEqual(&in, before) {
			t.Errorf("%s gives %s, want %s", given, &got, want)
		}
	}
}

func TestOnlyTheOperatorsOwnOrphansLoseTheInstanceLabel(t *testing.T) {
	for name, row := range map[string]struct {
		object metav1.ObjectMeta
		stays  bool
	}{
		"kept":      {metav1.ObjectMeta{Labels: Labels("a", "demo", "redis")}, false},
		"owned":     {metav1.ObjectMeta{Labels: Labels("a", "demo", "redis"), OwnerReferences: []metav1.OwnerReference{{}}}, true},
		"the users": {metav1.ObjectMeta{Labels: map[string]string{instanceLabel: "demo"}}, true},
	} {
		if dropped := DropInstanceLabel(&row.object); dropped == row.stays || (row.object.Labels[instanceLabel] != "") != row.stays {
			t.Errorf("%s: the labels are %v", name, row.object.Labels)
		}
	}
}
