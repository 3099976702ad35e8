//go:build kube

package kube

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/pki"
	"github.com/bitspan/bitspan/operator/workload"
)

const (
	readyWithin     = 90 * time.Second
	uninstallWithin = 30 * time.Second
)

// TestRelease takes one default release through its life, since each install is slow.
// It runs beside no other test, because it checks times that the docs promise.
func TestRelease(t *testing.T) {
	n := NewNamespace(t)
	installDemo(n, readyWithin, "cluster.image=redis:8.8.0")
	for _, step := range []struct {
		name string
		run  func(*Namespace)
	}{
		{"ServesCrossSlotBitopOnlyWithThePassword", servesOnlyWithPassword},
		{"PassesHelmTest", passesHelmTest},
		{"BindingSecretIsEnoughToConnect", bindingSecretIsEnoughToConnect},
		{"PolicyIsInForceWithinTwoSeconds", policyIsInForcePromptly},
		{"NearestReadsStayInTheProxysZone", nearestReadsStayInZone},
		{"AlertsAndDashboardUseServedMetrics", monitoringUsesServedMetrics},
		{"ControlPortRefusesOtherCallers", controlPortRefusesOthers},
		{"ProxiesWorkAndStartWithTheOperatorStopped", worksWithoutOperator},
		{"SecondPolicyIsNotAccepted", secondPolicyIsNotAccepted},
		{"DeletingThePolicyRestoresTheDefaults", deletingPolicyRestoresDefaults},
		{"UpgradeKeepsThePasswordAndTheNodes", upgradeKeepsPassword},
		{"ReinstallFindsAllTheData", reinstallFindsData},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(n.For(t)) })
	}
}

func TestReleaseOnValkey(t *testing.T) {
	t.Parallel()
	n := NewNamespace(t)
	installDemo(n, settleTime, "cluster.image=valkey/valkey:9.1.0")
	servesOnlyWithPassword(n)
	passesHelmTest(n)
}

func TestReleaseWithTLSThroughout(t *testing.T) {
	t.Parallel()
	n := NewNamespace(t)
	installDemo(n, settleTime, "tls.enabled=true", "operator.clusterDomain=corp.example")
	servesOnlyWithPassword(n)
	passesHelmTest(n)
	bindingSecretIsEnoughToConnect(n)
	t.Run("NothingThatOutlivesItLooksPrunable", func(t *testing.T) { keptObjectsLackInstanceLabel(n.For(t)) })

	options := n.RedisOptions("demo")
	fullName := n.RedisOptions("demo")
	fullName.TLSConfig.ServerName += ".corp.example"
	n.Check(n.Connect(fullName).Ping(t.Context()).Err())
	addrs := []string{options.Addr}
	for _, node := range n.Pods(v1alpha1.LabelCluster, "demo") {
		addrs = append(addrs, node.Status.PodIP+":6379")
	}
	for _, addr := range addrs {
		if n.Connect(&redis.Options{Addr: addr, Password: options.Password, MaxRetries: -1}).Ping(t.Context()).Err() == nil {
			t.Errorf("%s serves a client without TLS", addr)
		}
	}

	if events := n.Kubectl("events", "--for=rediscluster/demo"); strings.Contains(events, "SettingRestored") {
		t.Errorf("an agent takes its own settings for a client's:\n%s", events)
	}

	t.Run("UsersOwnCertificateAndClientCertificates", func(t *testing.T) {
		n := n.For(t)
		own := issueCertificate(n, "own", pki.Request{
			DNSNames: []string{options.TLSConfig.ServerName},
			Usages:   []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		})
		n.Upgrade("demo", "tls.enabled=true", "proxy.tls.secretName=own", "proxy.tls.requireClientCertificate=true")
		awaitRoll(n, "demo")
		passesHelmTest(n)
		without, with := n.RedisOptions("demo"), n.RedisOptions("demo")
		with.TLSConfig.Certificates = own.Certificates
		n.Eventually(Patience, func() error { return n.Connect(with).Ping(t.Context()).Err() })
		if n.Connect(without).Ping(t.Context()).Err() == nil {
			t.Error("a client without a certificate is served")
		}
	})
}

// keptObjectsLackInstanceLabel first gives them the label, as the last release did.
func keptObjectsLackInstanceLabel(n *Namespace) {
	const label, made = "app.kubernetes.io/instance", "app.kubernetes.io/managed-by=bitspan-operator"
	check := func() error {
		listed := n.Kubectl("get", "secrets,pvc,configmaps", "--selector="+made+","+label,
			`--output=jsonpath={range .items[*]}{.metadata.name}:{.metadata.ownerReferences[0].kind}{"\n"}{end}`)
		if listed == "" || strings.Contains(listed, ":\n") {
			return fmt.Errorf("some have the label and no owner:\n%s", listed)
		}
		return nil
	}
	n.Check(check())
	password := n.RedisOptions("demo").Password
	n.Kubectl("label", "secrets,pvc", "--selector="+made, "--overwrite", label+"=demo")
	n.Eventually(Patience, check)
	if n.RedisOptions("demo").Password != password {
		n.T.Error("the password has changed")
	}
}

// issueCertificate makes a Secret from an authority of its own, and returns a client's settings that present it.
func issueCertificate(n *Namespace, name string, want pki.Request) *tls.Config {
	authority, err := pki.EnsureAuthority(n.T.Context(), n.Client, metav1.ObjectMeta{Name: name + "-ca"})
	n.Check(err)
	secret, err := authority.EnsureCertificate(n.T.Context(), n.Client, metav1.ObjectMeta{Name: name}, want)
	n.Check(err)
	config, err := pki.ClientConfig(secret, "")
	n.Check(err)
	return config
}

func installDemo(n *Namespace, limit time.Duration, values ...string) {
	n.T.Helper()
	start := time.Now()
	n.Install("demo", values...)
	n.AwaitReady("demo", limit-time.Since(start))
	n.T.Logf("Ready %s after the start of helm install", time.Since(start).Round(time.Second))
}

// awaitRoll also waits for the old proxies to end. Ready does not, and the Service may still lead to them.
func awaitRoll(n *Namespace, release string) {
	n.T.Helper()
	n.AwaitReady(release, Patience)
	n.Eventually(Patience, func() error {
		if ending := n.Kubectl("get", "pods", "--selector="+v1alpha1.LabelProxy, "--output=jsonpath={..deletionTimestamp}"); ending != "" {
			return fmt.Errorf("old proxies are still ending, by %s", ending)
		}
		return nil
	})
}

func servesOnlyWithPassword(n *Namespace) {
	ctx, c := n.T.Context(), n.Redis("demo")
	// These three keys are in three slots, on three shards. The values are from Redis's manual.
	n.Check(c.MSet(ctx, "a", "foobar", "b", "abcdef").Err())
	n.Check(c.BitOpAnd(ctx, "c", "a", "b").Err())
	if got, err := c.Get(ctx, "c").Result(); got != "`bc`ab" {
		n.T.Errorf("BITOP AND stored %q, %v", got, err)
	}
	for password, want := range map[string]string{"": "NOAUTH", "wrong": "WRONGPASS"} {
		options := n.RedisOptions("demo")
		options.Password = password
		if err := n.Connect(options).BitOpAnd(ctx, "c", "a", "b").Err(); !redis.HasErrorPrefix(err, want) {
			n.T.Errorf("with the password %q: got %v, want %s", password, err, want)
		}
	}
}

func passesHelmTest(n *Namespace) {
	if out, err := n.TryHelm("test", "demo", "--logs"); err != nil || !strings.Contains(out, "across slots: goofev") {
		n.T.Errorf("%v\n%s", err, out)
	}
}

// incarnations changes when one of these pods is replaced or restarts.
func incarnations(n *Namespace, label string) string {
	var all []string
	for _, pod := range n.Pods(label, "demo") {
		for _, c := range pod.Status.ContainerStatuses {
			all = append(all, fmt.Sprint(pod.Name, pod.UID, c.RestartCount))
		}
	}
	return strings.Join(all, "\n")
}

func upgradeKeepsPassword(n *Namespace) {
	options, nodes := n.RedisOptions("demo"), incarnations(n, v1alpha1.LabelCluster)
	n.Upgrade("demo", "operator.logLevel=debug", "proxy.maxClients=500")
	n.Kubectl("rollout", "status", "deployment/demo-operator")
	awaitRoll(n, "demo")

	if n.RedisOptions("demo").Password != options.Password {
		n.T.Error("the password has changed")
	}
	n.Check(n.Connect(options).Set(n.T.Context(), "upgraded", 1, 0).Err())
	for _, pod := range n.Pods(v1alpha1.LabelProxy, "demo") {
		if args := fmt.Sprint(workload.Container(pod.Spec.Containers, "proxy").Args); !strings.Contains(args, "--max-clients=500") {
			n.T.Errorf("the RedisProxy is Ready, but %s has %s", pod.Name, args)
		}
	}
	if after := incarnations(n, v1alpha1.LabelCluster); after != nodes {
		n.T.Errorf("nodes have restarted: before\n%s\nafter\n%s", nodes, after)
	}
}

func reinstallFindsData(n *Namespace) {
	ctx, before := n.T.Context(), n.Redis("demo")
	want := map[string]string{}
	for i := range 2000 {
		want[fmt.Sprint("kept:", i)] = fmt.Sprint(i)
	}
	n.Check(before.MSet(ctx, want).Err())

	start := time.Now()
	n.Helm("uninstall", "demo", "--wait")
	took := time.Since(start)
	n.Eventually(Patience, func() error {
		if left := n.Kubectl("get", "pods,statefulsets,deployments,services,leases", "--output=name"); left != "" {
			return fmt.Errorf("left behind: %s", left)
		}
		return nil
	})
	n.T.Logf("helm uninstall took %s, and the last pod had gone after %s", took.Round(time.Second), time.Since(start).Round(time.Second))
	if took > uninstallWithin {
		n.T.Errorf("that is over %s", uninstallWithin)
	}

	installDemo(n, settleTime)
	after := n.Redis("demo")
	if after.Options().Password != before.Options().Password {
		n.T.Error("the password has changed")
	}
	for key, value := range want {
		if got, err := after.Get(ctx, key).Result(); got != value {
			n.T.Fatalf("%s is %q, %v; want %q", key, got, err, value)
		}
	}
}
