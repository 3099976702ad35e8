//go:build kube && slow

package kube

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// `make test-kube-slow` builds the last release from the project's history. Its agent cannot back up.
const (
	releasedImage = "bitspan:released"
	releasedTree  = "../../dist/released"
)

// TestSlowUpgradeFromTheLastRelease runs beside no other test, since the CRDs are everyone's.
func TestSlowUpgradeFromTheLastRelease(t *testing.T) {
	r := rig{NewNamespace(t), &ledger{}}
	applyCRDs := func(tree string) {
		crds := filepath.Join(tree, "helm/bitspan/crds")
		r.Kubectl("apply", "--server-side", "--force-conflicts", "--filename", crds)
		r.Eventually(Patience, func() error {
			_, err := r.TryKubectl("", "wait", "--for=condition=Established", "--filename", crds)
			return err
		})
	}
	t.Cleanup(func() { applyCRDs("../..") })
	r.Kubectl("delete", "crd/redisbackups.bitspan.dev")
	applyCRDs(releasedTree)
	r.Helm("install", store, releasedTree+"/helm/bitspan", "--set", "image.repository=bitspan,image.tag=released,policy.crossSlot.transactions=Split")
	r.AwaitReady(store, settleTime)
	r.planned(func() {})
	nodes, secrets := r.restarts(), r.secrets()

	r.run("KeepsEveryWriteNodeAndSecret", func(r rig) {
		// A proxy that is replaced closes its connections, which a client sees as an error.
		r.outage(func() {
			applyCRDs("../..")
			r.Helm(append([]string{"upgrade", store, Chart(), "--reset-then-reuse-values"}, HelmValues()...)...)
			for _, name := range []string{"operator", "proxy"} {
				deployment := "deployment/" + store + "-" + name
				r.Kubectl("wait", deployment, "--for=jsonpath={.spec.template.spec.containers[0].image}="+Image(), "--timeout="+Patience.String())
				r.Kubectl("rollout", "status", deployment)
			}
			awaitRoll(r.Namespace, store)
		})
		r.planned(func() {})
		if r.restarts() != nodes {
			r.T.Error("a server was restarted")
		}
		now := r.secrets()
		for _, name := range []string{store + "-auth", store + "-system", store + "-proxy-control-ca"} {
			if secrets[name] == nil || !reflect.DeepEqual(now[name], secrets[name]) {
				r.T.Errorf("the Secret %s is missing or has changed", name)
			}
		}
		for name := range secrets {
			if now[name] == nil {
				r.T.Errorf("the Secret %s is gone", name)
			}
		}
	})
	r.run("KeepsItsPolicy", func(r rig) {
		r.Await(Patience, store, &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
		if mode := r.Kubectl("get", "routingpolicy/"+store, "--output=jsonpath={.spec.crossSlot.transactions}"); mode != "Split" {
			r.T.Errorf("transactions are %q", mode)
		}
		ctx, pipe := r.T.Context(), r.Redis(store).TxPipeline()
		a, b := pipe.Incr(ctx, "a"), pipe.Incr(ctx, "b")
		if _, err := pipe.Exec(ctx); err != nil || a.Val() != 1 || b.Val() != 1 {
			r.T.Errorf("a transaction over two slots gives %v, %v", a, b)
		}
	})
	r.run("ItsExamplesStillLoad", releasedExamplesLoad)
	r.run("ItsVolumesOpenUnderTheNewAgent", func(r rig) {
		r.planned(func() {})
		// No volume has the agent's record then, where a roll would give the replicas one first.
		r.patch(`{"stopped": true}`)
		r.Await(settleTime, store, &v1alpha1.RedisCluster{}, v1alpha1.ClusterStopped, metav1.ConditionTrue)
		r.patch(`{"stopped": false, "agentImage": "` + Image() + `"}`)
		r.settle()
		r.outage(func() {})
		if events := r.Kubectl("events", "--for=rediscluster/"+store); strings.Contains(events, "FilesSetAside") {
			r.T.Errorf("whole files were set aside:\n%s", events)
		}
	})
}

// secrets returns the data of those that the operator has made, by name.
func (r rig) secrets() map[string]map[string][]byte {
	var list corev1.SecretList
	r.Check(r.Client.List(r.T.Context(), &list))
	data := map[string]map[string][]byte{}
	for _, secret := range list.Items {
		if secret.Labels["app.kubernetes.io/managed-by"] == "bitspan-operator" {
			data[secret.Name] = secret.Data
		}
	}
	return data
}

// releasedExamplesLoad puts each example's policy in force in turn.
func releasedExamplesLoad(r rig) {
	examples := releasedTree + "/deploy/examples"
	r.Kubectl("apply", "--dry-run=server", "--filename", examples)
	specs := r.Kubectl("create", "--dry-run=client", "--filename", examples, `--output=jsonpath={.kind} {.spec}{"\n"}`)
	loaded := 0
	for line := range strings.Lines(specs) {
		if spec, isPolicy := strings.CutPrefix(line, "RoutingPolicy "); isPolicy {
			r.Kubectl("patch", "routingpolicy/"+store, "--type=json", "--patch",
				`[{"op":"replace","path":"/spec","value":`+spec+`},{"op":"replace","path":"/spec/proxyRef/name","value":"`+store+`"}]`)
			r.Await(Patience, store, &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
			loaded++
		}
	}
	if loaded != 4 {
		r.T.Errorf("%d of the 4 policies were found in\n%s", loaded, specs)
	}
	r.Kubectl("delete", "routingpolicy/"+store)
}
