//go:build kube

package kube

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// proxyWithoutCluster makes an operator act without starting a pod.
func proxyWithoutCluster(name, more string) string {
	return fmt.Sprintf(`{apiVersion: bitspan.dev/v1alpha1, kind: RedisProxy, metadata: {name: %s}, spec: {clusterRef: {name: absent}, %s}}`, name, more)
}

func awaitProxyReason(n *Namespace, name, want string) {
	n.T.Helper()
	n.Eventually(Patience, func() error {
		if c := n.Await(Patience, name, &v1alpha1.RedisProxy{}, v1alpha1.ProxyReady, metav1.ConditionFalse); c.Reason != want {
			return fmt.Errorf("Ready is %+v, want the reason %s", c, want)
		}
		return nil
	})
}

// TestOperatorForAllNamespaces installs that operator from the plain manifest.
func TestOperatorForAllNamespaces(t *testing.T) {
	system, plain, own := NewNamespace(t), NewNamespace(t), NewNamespace(t)
	own.Install("own", "cluster.enabled=false", "operator.replicas=0")
	own.Apply(proxyWithoutCluster("demo", ""))
	// Two releases in a namespace share the leader's lease, so the chart must not hold it.
	own.Install("beside", "cluster.enabled=false", "operator.replicas=0")
	own.Helm("uninstall", "beside", "--wait")

	text, err := os.ReadFile("../../deploy/manifests/operator.yaml")
	system.Check(err)
	manifest := strings.NewReplacer("bitspan-system", system.Name, "bitspan:dev", Image()).Replace(string(text))
	system.Apply(manifest)
	t.Cleanup(func() {
		_, err := system.TryKubectl(manifest, "delete", "--filename=-")
		system.Check(err)
	})

	t.Run("ServesAReleaseWithNoOperator", func(t *testing.T) {
		n := plain.For(t)
		n.Install("demo", "operator.enabled=false", "cluster.enabled=false", "proxy.clusterRef.name=absent")
		awaitProxyReason(n, "demo", "ClusterNotFound")
		n.Await(Patience, "demo", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyAccepted, metav1.ConditionTrue)
	})

	t.Run("TakesOverNothingOfOthers", func(t *testing.T) {
		n := plain.For(t)
		n.Kubectl("create", "service", "clusterip", "service", "--tcp=80")
		n.Kubectl("create", "secret", "generic", "secret-proxy-tls", "--from-literal=tls.crt=mine")
		n.Apply(proxyWithoutCluster("service", ""))
		n.Apply(proxyWithoutCluster("secret", "tls: {}"))
		n.Apply(proxyWithoutCluster("keyless", "tls: {secretName: secret-proxy-tls}"))
		awaitProxyReason(n, "service", "NameTaken")
		awaitProxyReason(n, "secret", "NameTaken")
		awaitProxyReason(n, "keyless", "BadTLSSecret")
		var service corev1.Service
		n.Get("service", &service)
		if len(service.Spec.Ports) != 1 || string(n.Secret("secret-proxy-tls")["tls.crt"]) != "mine" {
			t.Error("the operator changed an object that is not its own")
		}
		n.Kubectl("delete", "service/service")
		awaitProxyReason(n, "service", "ClusterNotFound")
	})

	t.Run("ReportsAQuotaThatRefusesItsObjects", func(t *testing.T) {
		n := NewNamespace(t)
		n.Kubectl("create", "quota", "none", "--hard=secrets=0")
		n.Kubectl("wait", "quota/none", "--for=jsonpath={.status.used.secrets}", "--timeout="+Patience.String())
		n.Apply(proxyWithoutCluster("demo", ""))
		awaitProxyReason(n, "demo", "Refused")
	})

	t.Run("AdoptsItsOwnOrphans", func(t *testing.T) {
		n := plain.For(t)
		n.Kubectl("delete", "redisproxy/service", "--cascade=orphan")
		n.Apply(proxyWithoutCluster("service", ""))
		awaitProxyReason(n, "service", "ClusterNotFound")
		if owner := n.Kubectl("get", "service/service", "--output=jsonpath={.metadata.ownerReferences[*].kind}"); owner != "RedisProxy" {
			t.Errorf("the Service's owner is %q", owner)
		}
	})

	t.Run("LeavesANamespaceToItsOwnOperator", func(t *testing.T) {
		// This resource is older than all those that the operator has served above.
		n := own.For(t)
		var proxy v1alpha1.RedisProxy
		n.Get("demo", &proxy)
		if len(proxy.Status.Conditions) > 0 {
			t.Errorf("status is %+v", proxy.Status)
		}
		n.Helm("uninstall", "own", "--wait")
		n.Kubectl("scale", "redisproxy/demo", "--replicas=1")
		awaitProxyReason(n, "demo", "ClusterNotFound")
	})

	t.Run("IsTheOnlyOne", func(t *testing.T) {
		_, err := own.For(t).TryHelm("install", "second", Chart(), "--set=cluster.enabled=false,operator.allNamespaces=true,operator.replicas=0")
		if err == nil || !strings.Contains(err.Error(), "bitspan-operator-for-all-namespaces") {
			t.Errorf("a second install for all namespaces: %v", err)
		}
	})
}
