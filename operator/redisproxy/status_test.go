package redisproxy

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// healthy is two ready proxies that hold generation 3 of the policy a.
func healthy() (*observation, *outcome) {
	seen := &observation{
		policies: []v1alpha1.RoutingPolicy{candidate("a", 1, 3)},
		proxy:    &v1alpha1.RedisProxy{Spec: v1alpha1.RedisProxySpec{Replicas: new(int32(2))}},
		cluster: &v1alpha1.RedisCluster{Status: v1alpha1.RedisClusterStatus{
			Conditions: []metav1.Condition{{Type: v1alpha1.ClusterAvailable, Status: metav1.ConditionTrue}},
		}},
		deployment: appsv1.Deployment{Status: appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 2, ReadyReplicas: 2}},
	}
	return seen, &outcome{
		snapshot:   &controlapi.Snapshot{Serial: 9, Policy: &controlapi.Policy{Name: "a", Uid: "a1", Generation: 3}},
		deliveries: []delivery{{pod: "one", serial: 9}, {pod: "two", serial: 9}},
	}
}

type statusCase struct {
	change func(*observation, *outcome)
	// want is each condition's status and reason; mention is in one of their messages.
	want, mention string
}

func runStatusCases(t *testing.T, cases map[string]statusCase, status func(*observation, outcome) []metav1.Condition) {
	t.Helper()
	for name, c := range cases {
		seen, done := healthy()
		c.change(seen, done)
		var got []string
		var messages string
		for _, condition := range status(seen, *done) {
			got = append(got, fmt.Sprintf("%s:%s", condition.Status, condition.Reason))
			messages += condition.Message + "\n"
		}
		if strings.Join(got, " ") != c.want || !strings.Contains(messages, c.mention) {
			t.Errorf("%s: got %q, %q; want %q, %q", name, got, messages, c.want, c.mention)
		}
	}
}

func TestProxyConditionsTellTheTruth(t *testing.T) {
	runStatusCases(t, map[string]statusCase{
		"healthy": {func(*observation, *outcome) {}, "True:Serving True:Serving", "all 2"},
		"no cluster": {func(s *observation, _ *outcome) { s.cluster = nil },
			"False:ClusterNotFound False:ClusterNotFound", "spec.clusterRef"},
		"lost slots": {func(s *observation, _ *outcome) { s.cluster.Status.Conditions[0].Status = metav1.ConditionFalse },
			"False:ClusterUnavailable False:ClusterUnavailable", "every slot"},
		"no replicas": {func(s *observation, _ *outcome) { *s.proxy.Spec.Replicas = 0 },
			"False:ScaledToZero False:ScaledToZero", "spec.replicas"},
		"a spec that the Deployment has not seen": {func(s *observation, _ *outcome) { s.deployment.Generation++ },
			"True:Serving False:RollingOut", "in line with the spec"},
		"an old pod is left": {func(s *observation, _ *outcome) { s.deployment.Status.Replicas++ },
			"True:Serving False:RollingOut", "in line with the spec"},
		"a pod cannot be placed": {func(s *observation, _ *outcome) {
			s.deployment.Status.ReadyReplicas--
			s.pods = []corev1.Pod{{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Reason: "Unschedulable", Message: "no room"}}}}}
		}, "True:Serving False:ProxiesNotReady", "no room"},
		"blocked, with the old pods serving": {func(_ *observation, o *outcome) { o.blocked = &blockedError{reasonBadTLSSecret, "no key"} },
			"True:Serving False:BadTLSSecret", "no key"},
	}, func(seen *observation, done outcome) []metav1.Condition { return proxyStatus(seen, done).Conditions })
}

func TestPolicyConditionsTellTheTruth(t *testing.T) {
	runStatusCases(t, map[string]statusCase{
		"in force": {func(*observation, *outcome) {}, "True:Accepted True:InForce", "2 of 2 proxies hold generation 3"},
		"a proxy does not answer": {func(_ *observation, o *outcome) { o.deliveries[1] = delivery{pod: "two", err: errors.New("timeout")} },
			"True:Accepted False:Pending", "1 of 2 proxies hold generation 3; pod two: timeout"},
		"no proxy runs": {func(_ *observation, o *outcome) { o.deliveries = nil }, "True:Accepted False:NoProxies", "will start with"},
		"no RedisProxy": {func(s *observation, o *outcome) { s.proxy, *o = nil, outcome{} },
			"False:ProxyNotFound False:NotAccepted", "spec.proxyRef"},
		"a second policy": {func(s *observation, _ *outcome) { s.policies[0] = candidate("b", 2, 1) },
			"False:Conflict False:NotAccepted", "already has the policy a"},
		"a bad edit": {func(s *observation, _ *outcome) { s.policies[0] = spoilt(candidate("a", 1, 4)) },
			"False:Invalid False:NotAccepted", "generation 3 stays in force"},
	}, func(seen *observation, done outcome) []metav1.Condition {
		return policyStatus(&seen.policies[0], seen, done).Conditions
	})
}

func TestPolicyThatSetsNothingShowsTheDefaultReads(t *testing.T) {
	seen, done := healthy()
	if got := policyStatus(&v1alpha1.RoutingPolicy{}, seen, *done).Reads; got != "Primary" {
		t.Errorf("status.reads is %q", got)
	}
}
