package redisproxy

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/workload"
)

func TestExternalClusterGetsTheFilesThatItsSecretsHave(t *testing.T) {
	x := []byte("x")
	secrets := map[string]map[string][]byte{"all": {"pw": x, "ca.crt": x, "tls.crt": x, "tls.key": x}, "ca": {"ca.crt": x}, "half": {"tls.crt": x}}
	for spec, want := range map[string]string{
		`tls: {}`: "--cluster=a:1,b:2 --cluster-tls --control",
		`username: me, passwordSecretRef: {name: all, key: pw}`: "--cluster-user=me --cluster-password-file=/etc/bitspan/cluster/pw --control",
		`tls: {secretName: ca, serverName: nodes}`:              "--cluster-server-name=nodes --cluster-ca-file=/etc/bitspan/cluster-tls/ca.crt --control",
		`tls: {secretName: all}`:                                "--cluster-key-file=/etc/bitspan/cluster-tls/tls.key",
		`tls: {secretName: half}`:                               "spec.external.tls.secretName: Secret half needs",
		`passwordSecretRef: {name: ca, key: pw}`:                "spec.external.passwordSecretRef: Secret ca has no pw",
	} {
		p := &v1alpha1.RedisProxy{}
		if err := yaml.UnmarshalStrict([]byte(`external: {seeds: ["a:1", "b:2"], `+spec+`}`), &p.Spec); err != nil {
			t.Fatal(err)
		}
		cluster, err := externalAccess(p.Spec.External, func(_, name string) (map[string][]byte, error) { return secrets[name], nil })
		got := strings.Join(podSpec(p, cluster, workload.Image{}).Containers[0].Args, " ")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", spec, got, want)
		}
	}
}

func TestBindingsURIKeepsAnyPasswordWhole(t *testing.T) {
	const password = "p@ss/w:rd #?%+ &="
	p := &v1alpha1.RedisProxy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "demo"}}
	p.Spec.Service.Port, p.Spec.TLS = 6380, &v1alpha1.ProxyTLS{}
	data := binding(p, []byte("\ufeff"+password+"\r\n"), nil)
	options, err := redis.ParseURL(string(data["uri"]))
	if err != nil || options.Password != password || string(data["password"]) != password || options.Addr != "demo.shop.svc:6380" || options.TLSConfig == nil {
		t.Errorf("%q gives %+v, %v", data, options, err)
	}
}
