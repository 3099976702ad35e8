//go:build kube && slow

package kube

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/workload"
)

// platformValues give each pod a user, as OpenShift would, and that platform's group for its volume.
const platformValues = `
tls: {enabled: true}
operator:
  pod: {labels: {team: shop}, securityContext: {runAsUser: 1000680000}}
proxy:
  replicas: 1
  timeout: 20s
  pod: {labels: {team: shop}, securityContext: {runAsUser: 1000680000}, containers: [&sidecar {
    name: sidecar, image: "redis:8.8.0", command: [sh, -c, "trap exit TERM; sleep 100000 & wait"],
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}
cluster:
  pod:
    labels: {team: shop}
    annotations: {example.com/mesh: "on"}
    securityContext: {runAsUser: 1000680000, fsGroup: 1000680000}
    containers: [*sidecar]
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {bitspan.dev/cluster: store}}
            matchLabelKeys: [bitspan.dev/shard]
`

func TestSlowClusterFitsAPlatform(t *testing.T) {
	t.Parallel()
	r := rig{NewNamespace(t), &ledger{}}
	values := filepath.Join(t.TempDir(), "values.yaml")
	r.Check(os.WriteFile(values, []byte(platformValues), 0o600))
	r.Helm(append([]string{"install", store, Chart(), "--values", values}, HelmValues()...)...)
	r.AwaitReady(store, settleTime)
	r.run("PodsAreAsAsked", podsAreAsAsked)
	r.run("StopsAndStartsWithAllItsData", stopsAndStarts)
	r.run("MistakeInASidecarChangesNothing", func(r rig) {
		before := r.restarts()
		containers := r.Kubectl("get", "rediscluster/"+store, "--output=jsonpath={.spec.pod.containers}")
		r.patch(`{"pod": {"containers": [{"name": "sidecar", "imag": "redis:8.8.0"}]}}`)
		if degraded := r.awaitReason(v1alpha1.ClusterDegraded, "RefusedByKubernetes"); !strings.Contains(degraded.Message, `spec.pod.containers[0]: unknown field "imag"`) {
			r.T.Error(degraded.Message)
		}
		r.patch(`{"pod": {"containers": ` + containers + `}}`)
		r.settle()
		if r.restarts() != before {
			r.T.Error("a pod was restarted")
		}
	})
	r.run("IsServedAsAnExternalCluster", servedAsExternal)
}

func podsAreAsAsked(r rig) {
	if pods := r.Pods("team", "shop"); len(pods) != 8 {
		r.T.Errorf("%d pods have the label, want the nodes, the proxy and the operator", len(pods))
	}
	hosts := map[string]bool{}
	for _, pod := range r.nodePods() {
		hosts[pod.Labels[v1alpha1.LabelShard]+pod.Spec.NodeName] = true
		user := strings.TrimSpace(r.Kubectl("exec", pod.Name, "--", "id", "-u"))
		if user != "1000680000" || workload.Container(pod.Spec.Containers, "sidecar") == nil || pod.Annotations["example.com/mesh"] != "on" ||
			len(pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) != 1 {
			r.T.Errorf("%s runs as %s, with %+v", pod.Name, user, pod)
		}
	}
	if len(hosts) != 6 {
		r.T.Errorf("a shard has two pods on a host: %v", hosts)
	}
	if args := strings.Join(r.Pods(v1alpha1.LabelProxy, store)[0].Spec.Containers[0].Args, " "); !strings.Contains(args, "--timeout=20s") {
		r.T.Error(args)
	}
}

func stopsAndStarts(r rig) {
	r.outage(func() {
		r.patch(`{"stopped": true}`)
		var c v1alpha1.RedisCluster
		r.Await(settleTime, store, &c, v1alpha1.ClusterStopped, metav1.ConditionTrue)
		r.awaitReason(v1alpha1.ClusterDegraded, "Healthy")
		r.awaitReason(v1alpha1.ClusterReady, "Stopped")
		var claims corev1.PersistentVolumeClaimList
		r.Check(r.Client.List(r.T.Context(), &claims))
		if pods := r.Kubectl("get", "pods", "--output=name", "--selector="+v1alpha1.LabelCluster); pods != "" || len(claims.Items) != 6 || c.Status.UnservedSlots != nil {
			r.T.Errorf("it has the pods %q, %d volumes and the status %+v", pods, len(claims.Items), c.Status)
		}
		r.patch(`{"stopped": false}`)
	})
	if events := r.Kubectl("events", "--for=rediscluster/"+store); strings.Contains(events, "SlotsLost") {
		r.T.Errorf("the events tell of a loss:\n%s", events)
	}
}

// servedAsExternal has a release in another namespace, whose operator cannot see the RedisCluster, serve its nodes.
func servedAsExternal(r rig) {
	n, host, nodes := NewNamespace(r.T), r.cluster().NodesHost(), r.Secret(store+"-nodes")
	n.Install("front", "cluster.enabled=false", "proxy.replicas=1", "policy.reads.from=Replica",
		"proxy.external.seeds={"+host+":6379}", "proxy.external.username="+v1alpha1.ProxyUser, "proxy.external.passwordSecretRef.name=theirs",
		"proxy.external.tls.secretName=theirs", "proxy.external.tls.serverName="+host)
	if ready := n.Await(Patience, "front", &v1alpha1.RedisProxy{}, v1alpha1.ProxyReady, metav1.ConditionFalse); !strings.Contains(ready.Message, "Secret theirs") {
		r.T.Errorf("without its Secret, the RedisProxy says %+v", ready)
	}
	n.Check(n.Client.Create(r.T.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "theirs"}, Data: map[string][]byte{"password": nodes[v1alpha1.ProxyPasswordKey], "ca.crt": nodes[v1alpha1.NodesCAKey]},
	}))
	n.Await(Patience, "front", &v1alpha1.RedisProxy{}, v1alpha1.ProxyReady, metav1.ConditionTrue)
	n.Await(Patience, "front", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
	options := bindingOptions(n, "front")
	if options.Password != "" {
		r.T.Error("the binding gives the proxy's own password away")
	}
	options.Password = r.RedisOptions(store).Password
	client, ctx := n.Connect(options), r.T.Context()
	n.Eventually(Patience, func() error {
		if err := errors.Join(client.Set(ctx, "a", "\x0f", 0).Err(), client.Set(ctx, "b", "\x3c", 0).Err(), client.BitOpAnd(ctx, "c", "a", "b").Err()); err != nil {
			return err
		}
		if got := client.Get(ctx, "c"); got.Val() != "\x0c" {
			return fmt.Errorf("%v", got)
		}
		return nil
	})
}
