//go:build kube && slow

package kube

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// injectContainers puts an init container and a sidecar first in each node's and proxy's pod, as a service mesh does.
// The API server shares the test's loopback.
func injectContainers(n *Namespace) {
	container := func(name, script string) string {
		return fmt.Sprintf(`{"name":%q,"image":"redis:8.6.2","command":["sh","-c",%q],`+
			`"securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}`, name, script)
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var review admissionv1.AdmissionReview
		var pod struct {
			Spec struct{ InitContainers []any }
		}
		if json.NewDecoder(request.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			http.Error(w, "no pod to review", http.StatusBadRequest)
			return
		}
		patch := "["
		if pod.Spec.InitContainers == nil {
			patch += `{"op":"add","path":"/spec/initContainers","value":[]},`
		}
		patch += `{"op":"add","path":"/spec/initContainers/0","value":` + container("mesh-init", "true") + `},` +
			`{"op":"add","path":"/spec/containers/0","value":` + container("mesh", "trap exit TERM; sleep 9999 & wait") + `}]`
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch)}
		review.Request = nil
		_ = json.NewEncoder(w).Encode(review)
	}))
	n.T.Cleanup(server.Close)
	authority, _ := json.Marshal(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	n.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: mesh.bitspan.test
    clientConfig: {url: %[2]q, caBundle: %[3]s}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    objectSelector: {matchLabels: {app.kubernetes.io/managed-by: bitspan-operator}}
    sideEffects: None
    admissionReviewVersions: [v1]`, n.Name, server.URL, authority))
	n.T.Cleanup(func() { n.Kubectl("delete", "mutatingwebhookconfiguration", n.Name) })
}

func TestSlowInjectedContainers(t *testing.T) {
	t.Parallel()
	n := NewNamespace(t)
	injectContainers(n)
	r := newRigIn(n)
	for _, pod := range append(r.nodePods(), r.Pods(v1alpha1.LabelProxy, store)...) {
		if pod.Spec.InitContainers[0].Name != "mesh-init" || pod.Spec.Containers[0].Name != "mesh" {
			t.Fatalf("%s has nothing injected, so this shows nothing", pod.Name)
		}
	}
	before := r.restarts()
	r.planned(func() {
		// A resource that is restored from a backup has no status.
		r.Kubectl("patch", "rediscluster/"+store, "--subresource=status", "--type=merge", "--patch", `{"status":{"agentImage":null}}`)
		r.Kubectl("wait", "rediscluster/"+store, "--for=jsonpath={.status.agentImage}", "--timeout="+Patience.String())
	})
	if image := r.cluster().Status.AgentImage; image != Image() || r.restarts() != before {
		t.Errorf("the agent's image is %s, or a server was restarted", image)
	}
	r.run("DeletedPrimaryFailsOverFirst", deletedPrimaryFailsOverFirst)
}

func TestSlowValkeyWithAModuleMovesSlotsTheLegacyWay(t *testing.T) {
	t.Parallel()
	n, module := NewNamespace(t), filepath.Join(t.TempDir(), "sample.so")
	_, err := run("", "cc", "-shared", "-fPIC", "-o", module, "../../operator/agent/testdata/module.c")
	n.Check(err)
	n.Testcluster("valkey-image", module)
	r := newRigIn(n, "cluster.image=valkey/valkey:9.1.0-module")
	// The operator finishes a move of one slot that was begun by hand, and then moves a slot back to even them out.
	r.StopOperator(store)
	check := r.halfMove()
	r.planned(func() {
		r.StartOperator(store)
		r.awaitEvent("slots will move the legacy way")
	})
	check()
	if refused := r.cluster().Status.AtomicMigrationRefused; refused != "" {
		t.Errorf("with the slots even, the status still has %q", refused)
	}
}
