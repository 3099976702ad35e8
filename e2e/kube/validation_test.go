//go:build kube

package kube

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestBadProxyOrPolicyIsRefusedNamingTheField(t *testing.T) {
	n := NewNamespace(t)
	const cluster, proxy = "clusterRef: {name: demo}, ", "proxyRef: {name: demo}, "
	n.Apply(`{apiVersion: bitspan.dev/v1alpha1, kind: RedisProxy, metadata: {name: existing}, spec: {clusterRef: {name: first}}}`)
	for _, c := range []struct{ kind, name, spec, field string }{
		{"RedisProxy", "demo", "", "spec.clusterRef"},
		{"RedisProxy", "existing", cluster, "spec.clusterRef"},
		{"RedisProxy", "demo", `clusterRef: {name: "a --cluster=b"}`, "spec.clusterRef.name"},
		{"RedisProxy", "9.lives", cluster, "metadata.name"},
		{"RedisProxy", "demo", cluster + "replicas: -1", "spec.replicas"},
		{"RedisProxy", "demo", cluster + "replcas: 3", "spec.replcas"},
		{"RedisProxy", "demo", cluster + "maxClients: 0", "spec.maxClients"},
		{"RedisProxy", "demo", cluster + "service: {type: ExternalName}", "spec.service.type"},
		{"RedisProxy", "demo", cluster + "service: {port: 70000}", "spec.service.port"},
		{"RedisProxy", "demo", cluster + "service: {loadBalancerSourceRanges: [10.0.0.0/8]}", "spec.service.loadBalancerSourceRanges"},
		{"RedisProxy", "demo", cluster + "service: {type: LoadBalancer, loadBalancerSourceRanges: [office]}", "spec.service.loadBalancerSourceRanges[0]"},
		{"RedisProxy", "demo", cluster + "tls: {requireClientCertificate: true}", "spec.tls.requireClientCertificate"},
		{"RoutingPolicy", "demo", "reads: {from: Nearest}", "spec.proxyRef"},
		{"RoutingPolicy", "demo", proxy + "reads: {from: Anywhere}", "spec.reads.from"},
		{"RoutingPolicy", "demo", proxy + "reads: {maxLag: soon}", "maxLag must be a duration"},
		{"RoutingPolicy", "demo", proxy + "reads: {maxLag: 1ms}", "spec.reads.maxLag"},
		{"RoutingPolicy", "demo", proxy + "crossSlot: {transactions: Maybe}", "spec.crossSlot.transactions"},
		{"RoutingPolicy", "demo", proxy + "limits: {maxBitOffset: 4294967296}", "spec.limits.maxBitOffset"},
		{"RoutingPolicy", "demo", proxy + "rules: [{match: {keys: [a]}}]", "spec.rules[0]"},
		{"RoutingPolicy", "demo", proxy + "rules: [{match: {}, reads: {from: Replica}}]", "spec.rules[0].match"},
		{"RoutingPolicy", "demo", proxy + `rules: [{match: {keys: ["day:[0-9"]}, reads: {from: Replica}}]`, "spec.rules[0].match.keys[0]"},
	} {
		manifest := fmt.Sprintf("apiVersion: bitspan.dev/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}", c.kind, c.name, c.spec)
		if _, err := n.TryKubectl(manifest, "apply", "--dry-run=server", "--filename=-"); err == nil || !strings.Contains(err.Error(), c.field) {
			t.Errorf("%s {%s}: got %v, want a refusal that names %s", c.kind, c.spec, err, c.field)
		}
	}
}

func TestExamplesAreAccepted(t *testing.T) {
	n := NewNamespace(t)
	n.Kubectl("apply", "--dry-run=server", "--filename=../../deploy/examples")
}

func TestChartRefusesBadValues(t *testing.T) {
	n := NewNamespace(t)
	for value, want := range map[string]string{
		"cluster.shard=4":            "cluster.shard is not a field",
		"proxy.replica=4":            "proxy.replica is not a field",
		"cluster.config.save={a}":    "cluster.config",
		"operator.replicas=many":     "/operator/replicas",
		"operator.clusterDomain=a b": "/operator/clusterDomain",
		"cluster.backup.schedul=x":   "schedul",
		"proxy.external.seeds={a:1}": "cluster.enabled=false",
		"images.tag=dev":             "images",
	} {
		if _, err := n.TryHelm("template", "demo", Chart(), "--set", value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--set %s: got %v, want an error with %q", value, err, want)
		}
	}
}

func TestChartWritesSettingsAsRedisReadsThem(t *testing.T) {
	n := NewNamespace(t)
	values := filepath.Join(t.TempDir(), "values.yaml")
	n.Check(os.WriteFile(values, []byte("cluster: {config: {activedefrag: yes, maxmemory: 500000000, save: '', hz: 20}}"), 0o600))
	manifest := n.Helm("template", "demo", Chart(), "--values", values, "--show-only=templates/resources.yaml", "--set=proxy.enabled=false")
	got, err := n.TryKubectl(manifest, "apply", "--dry-run=server", "--filename=-", "--output=jsonpath={.spec.config}")
	if want := `{"activedefrag":"yes","hz":"20","maxmemory":"500000000","save":""}`; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestTemplatedReleasesShareNoObject(t *testing.T) {
	n := NewNamespace(t)
	names := func(release string) []string {
		out, err := n.TryKubectl(n.Helm("template", release, Chart()), "apply", "--dry-run=client", "--filename=-", "--output=name")
		n.Check(err)
		return strings.Fields(out)
	}
	first := names("first")
	for _, name := range names("second") {
		if slices.Contains(first, name) {
			t.Errorf("both have %s", name)
		}
	}
}

func TestChartKeepsANumericTagAndPlacesItsTest(t *testing.T) {
	n := NewNamespace(t)
	values := filepath.Join(t.TempDir(), "values.yaml")
	n.Check(os.WriteFile(values, []byte(`
image: {tag: 20270101, pullSecrets: [ours]}
cluster:
  imagePullSecrets: [{name: theirs}]
  placement:
    nodeSelector: {pool: redis}
    tolerations: [{key: redis, operator: Exists}]
    nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: ssd, operator: Exists}]}]}}
proxy:
  pod:
    annotations: {mesh: "off"}
    serviceAccountName: app
    affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
`), 0o600))
	for template, row := range map[string]struct{ path, want string }{
		"operator.yaml": {"{..image}", "bitspan:20270101"},
		"tests/bitop.yaml": {
			"{.spec.imagePullSecrets[*].name} {.spec.nodeSelector.pool} {.spec.tolerations[0].key} {.spec.affinity..key} " +
				"{.spec.affinity..topologyKey} {.spec.serviceAccountName} {.metadata.annotations.mesh}",
			"ours theirs redis redis ssd zone app off",
		},
	} {
		manifest := n.Helm("template", "demo", Chart(), "--values", values, "--show-only=templates/"+template)
		if got, err := n.TryKubectl(manifest, "create", "--dry-run=client", "--filename=-", "--output=jsonpath="+row.path); err != nil || got != row.want {
			t.Errorf("%s: got %s, %v; want %s", template, got, err, row.want)
		}
	}
}
