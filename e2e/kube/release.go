package kube

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/pki"
)

// Chart is the chart under test: BITSPAN_E2E_CHART, or the checkout's.
func Chart() string { return cmp.Or(os.Getenv("BITSPAN_E2E_CHART"), "../../helm/bitspan") }

// HelmValues turns values such as "cluster.shards=4" into flags, after those for the image under test.
func HelmValues(values ...string) []string {
	colon := strings.LastIndex(Image(), ":")
	flags := []string{"--set", "image.repository=" + Image()[:colon] + ",image.tag=" + Image()[colon+1:]}
	for _, value := range values {
		flags = append(flags, "--set", value)
	}
	return flags
}

// Install installs the chart, and does not wait for it.
func (n *Namespace) Install(release string, values ...string) {
	n.T.Helper()
	n.Helm(append([]string{"install", release, Chart()}, HelmValues(values...)...)...)
}

// Upgrade upgrades a release to these values alone.
func (n *Namespace) Upgrade(release string, values ...string) {
	n.T.Helper()
	n.Helm(append([]string{"upgrade", release, Chart()}, HelmValues(values...)...)...)
}

// Get reads the object with this name into object.
func (n *Namespace) Get(name string, object client.Object) {
	n.T.Helper()
	n.Check(n.Client.Get(n.T.Context(), client.ObjectKey{Name: name}, object))
}

// Await waits until a resource's condition has this status for its current
// generation. It leaves the resource in object, and returns the condition.
func (n *Namespace) Await(limit time.Duration, name string, object client.Object, condition string, want metav1.ConditionStatus) metav1.Condition {
	n.T.Helper()
	var found *metav1.Condition
	n.Eventually(limit, func() error {
		if err := n.Client.Get(n.T.Context(), client.ObjectKey{Name: name}, object); err != nil {
			return err
		}
		found = meta.FindStatusCondition(conditions(object), condition)
		if found == nil || found.Status != want || found.ObservedGeneration != object.GetGeneration() {
			return fmt.Errorf("%T %s, generation %d: want %s=%s, have %+v", object, name, object.GetGeneration(), condition, want, found)
		}
		return nil
	})
	return *found
}

func conditions(object client.Object) []metav1.Condition {
	switch o := object.(type) {
	case *v1alpha1.RedisCluster:
		return o.Status.Conditions
	case *v1alpha1.RedisProxy:
		return o.Status.Conditions
	case *v1alpha1.RoutingPolicy:
		return o.Status.Conditions
	}
	panic(fmt.Sprintf("%T has no conditions", object))
}

// AwaitReady waits until a release's RedisCluster and RedisProxy are Ready.
func (n *Namespace) AwaitReady(release string, limit time.Duration) {
	n.T.Helper()
	deadline := time.Now().Add(limit)
	n.Await(limit, release, &v1alpha1.RedisCluster{}, v1alpha1.ClusterReady, metav1.ConditionTrue)
	n.Await(time.Until(deadline), release, &v1alpha1.RedisProxy{}, v1alpha1.ProxyReady, metav1.ConditionTrue)
}

// AwaitEvent waits until an object, such as rediscluster/demo, has an event with this text.
func (n *Namespace) AwaitEvent(object, text string) {
	n.T.Helper()
	n.Eventually(Patience, func() error {
		if events := n.Kubectl("events", "--for="+object); !strings.Contains(events, text) {
			return fmt.Errorf("no event has %q:\n%s", text, events)
		}
		return nil
	})
}

// Pods returns those with this label that are not being deleted.
func (n *Namespace) Pods(label, value string) []corev1.Pod {
	n.T.Helper()
	var pods corev1.PodList
	n.Check(n.Client.List(n.T.Context(), &pods, client.MatchingLabels{label: value}))
	return slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil })
}

// Secret returns the data of a Secret.
func (n *Namespace) Secret(name string) map[string][]byte {
	n.T.Helper()
	var secret corev1.Secret
	n.Get(name, &secret)
	return secret.Data
}

// RedisOptions reach a release's Service as the user default, with TLS if its
// RedisProxy has it. They retry no command, so that a test sees every error.
func (n *Namespace) RedisOptions(release string) *redis.Options {
	n.T.Helper()
	var (
		proxy   v1alpha1.RedisProxy
		service corev1.Service
	)
	n.Get(release, &proxy)
	n.Get(release, &service)
	options := &redis.Options{
		Addr:        net.JoinHostPort(service.Spec.ClusterIP, "6379"),
		Password:    string(n.Secret(proxy.Spec.ClusterRef.Name + "-auth")[v1alpha1.AuthPasswordKey]),
		MaxRetries:  -1,
		ReadTimeout: time.Minute,
	}
	if proxy.Spec.TLS != nil {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(n.Secret(cmp.Or(proxy.Spec.TLS.SecretName, release+"-proxy-tls"))[pki.CAKey])
		options.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: release + "." + n.Name + ".svc"}
	}
	return options
}

// Redis returns a client of a release's Service, once that Service answers.
func (n *Namespace) Redis(release string) *redis.Client {
	n.T.Helper()
	c := n.Connect(n.RedisOptions(release))
	n.Eventually(Patience, func() error { return c.Ping(n.T.Context()).Err() })
	return c
}

// Connect returns a client that is closed when the test ends.
func (n *Namespace) Connect(options *redis.Options) *redis.Client {
	c := redis.NewClient(options)
	n.T.Cleanup(func() { _ = c.Close() })
	return c
}

// StopOperator returns once the release's operator has no pod left.
func (n *Namespace) StopOperator(release string) {
	n.T.Helper()
	n.Kubectl("scale", "deployment/"+release+"-operator", "--replicas=0")
	n.Eventually(Patience, func() error {
		if left := n.Kubectl("get", "pods", "--output=name",
			"--selector=app.kubernetes.io/component=operator,app.kubernetes.io/instance="+release); left != "" {
			return fmt.Errorf("still running: %s", left)
		}
		return nil
	})
}

// StartOperator undoes StopOperator, and does not wait.
func (n *Namespace) StartOperator(release string) {
	n.T.Helper()
	n.Kubectl("scale", "deployment/"+release+"-operator", "--replicas=1")
}
