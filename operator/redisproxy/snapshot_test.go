package redisproxy

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/policy"
)

func candidate(name string, created, generation int64) v1alpha1.RoutingPolicy {
	return v1alpha1.RoutingPolicy{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: types.UID(fmt.Sprint(name, created)), CreationTimestamp: metav1.Unix(created, 0), Generation: generation,
		},
		Spec: v1alpha1.RoutingPolicySpec{ProxyRef: v1alpha1.Reference{Name: "demo"}},
	}
}

func spoilt(p v1alpha1.RoutingPolicy) v1alpha1.RoutingPolicy {
	p.Spec.Reads = &policy.Reads{MaxLag: new("soon")}
	return p
}

func TestAProxyHasOnePolicy(t *testing.T) {
	type list = []v1alpha1.RoutingPolicy
	held := &controlapi.Policy{Name: "b", Uid: "b2", Generation: 4}
	for name, c := range map[string]struct {
		held       *controlapi.Policy
		candidates list
		want       string
	}{
		"none":                          {nil, nil, "/0"},
		"the oldest":                    {nil, list{candidate("a", 3, 1), candidate("b", 2, 1)}, "b/1"},
		"by name within a second":       {nil, list{candidate("b", 2, 1), candidate("a", 2, 1)}, "a/1"},
		"never an invalid one":          {nil, list{spoilt(candidate("a", 1, 1)), candidate("b", 2, 1)}, "b/1"},
		"the held one, over an older":   {held, list{candidate("a", 1, 1), candidate("b", 2, 5)}, "b/5"},
		"its last good generation":      {held, list{candidate("a", 1, 1), spoilt(candidate("b", 2, 5))}, "b/4"},
		"the defaults once it has gone": {held, nil, "/0"},
		"the next once it has gone":     {held, list{candidate("c", 3, 1)}, "c/1"},
		"a recreated one is new":        {held, list{candidate("b", 9, 1), candidate("c", 3, 1)}, "c/1"},
	} {
		selected, err := selectPolicy(c.held, c.candidates)
		if got := fmt.Sprintf("%s/%d", selected.GetName(), selected.GetGeneration()); err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}

func TestSerialRisesWithEachChangeAndOnlyThen(t *testing.T) {
	seen := &observation{policies: []v1alpha1.RoutingPolicy{candidate("a", 1, 7)}}
	last, now := &controlapi.Snapshot{}, time.UnixMilli(1000)
	expect := func(why string, held, want uint64) {
		t.Helper()
		var err error
		if last, err = nextSnapshot(last, seen, held, now); err != nil || last.GetSerial() != want {
			t.Fatalf("%s: serial %d, %v; want %d", why, last.GetSerial(), err, want)
		}
	}
	expect("the first", 0, 1000)
	now = time.UnixMilli(2000)
	expect("no change", 1000, 1000)

	now = time.UnixMilli(5)
	seen.policies = []v1alpha1.RoutingPolicy{candidate("a", 2, 1)}
	expect("a recreated policy, with the clock put back", 0, 1001)
	seen.policies = nil
	expect("a deleted policy", 0, 1002)
	expect("a proxy that is ahead", 3000, 3001)

	last, now = &controlapi.Snapshot{}, time.UnixMilli(4000)
	expect("a lost ConfigMap", 0, 4000)
}

func TestSnapshotHasEveryKnownZone(t *testing.T) {
	seen := &observation{
		cluster: &v1alpha1.RedisCluster{Status: v1alpha1.RedisClusterStatus{Topology: []v1alpha1.ShardStatus{
			{Primary: &v1alpha1.NodeStatus{ID: "p", Zone: "a"}, Replicas: []v1alpha1.ReplicaStatus{{NodeStatus: v1alpha1.NodeStatus{ID: "r", Zone: "b"}}}},
			{Replicas: []v1alpha1.ReplicaStatus{{NodeStatus: v1alpha1.NodeStatus{ID: "nowhere"}}}},
		}}},
		hosts: []corev1.Node{
			{ObjectMeta: metav1.ObjectMeta{Name: "host", Labels: map[string]string{corev1.LabelTopologyZone: "c"}}},
			{ObjectMeta: metav1.ObjectMeta{Name: "unlabelled"}},
		},
	}
	got, err := nextSnapshot(&controlapi.Snapshot{}, seen, 0, time.Now())
	if err != nil || !maps.Equal(got.GetNodeZones(), map[string]string{"p": "a", "r": "b"}) ||
		!maps.Equal(got.GetHostZones(), map[string]string{"host": "c"}) {
		t.Errorf("got %v, %v", got, err)
	}
}
