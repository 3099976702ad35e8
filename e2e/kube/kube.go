// Package kube tests bitspan on a real Kubernetes. Its tests have the build tag
// kube, and `make test-kube` runs them on a cluster that it starts.
//
// They act only on the cluster in BITSPAN_E2E_KUBECONFIG, never on the current
// context. They must be able to reach its pods and Services by IP.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

const (
	// Patience is the deadline for what has no promised time.
	Patience     = 3 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Image is the bitspan image under test. The cluster must have it.
func Image() string { return cmp.Or(os.Getenv("BITSPAN_E2E_IMAGE"), "bitspan:dev") }

// Namespace is one test's own. It enforces the "restricted" Pod Security level.
// Methods fail the test on error, unless their name starts with Try.
type Namespace struct {
	T    testing.TB
	Name string
	// Client is limited to the namespace, and has no cache.
	Client client.Client

	// watcher is not limited to the namespace.
	watcher    client.WithWatch
	kubeconfig string
}

// NewNamespace makes a namespace that is deleted when the test ends. If the
// test has failed, its state and logs are printed first.
func NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	n := &Namespace{T: t, Name: "e2e-" + strings.ToLower(rand.Text()[:6]), kubeconfig: os.Getenv("BITSPAN_E2E_KUBECONFIG")}
	if n.kubeconfig == "" {
		t.Fatal("no cluster was given: run `make test-kube`, or set BITSPAN_E2E_KUBECONFIG")
	}
	loaded, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: n.kubeconfig}).Load()
	n.Check(err)
	config, err := clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	n.Check(err)
	config.QPS = -1
	log.SetLogger(logr.Discard())
	scheme := runtime.NewScheme()
	n.Check(errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	unlimited, err := client.NewWithWatch(config, client.Options{Scheme: scheme})
	n.Check(err)
	n.Client, n.watcher = client.NewNamespacedClient(unlimited, n.Name), unlimited

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: n.Name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	n.Check(unlimited.Create(t.Context(), namespace))
	t.Cleanup(n.remove)
	return n
}

// For returns the same namespace, failing a subtest.
func (n *Namespace) For(t testing.TB) *Namespace {
	sub := *n
	sub.T = t
	return &sub
}

func (n *Namespace) remove() {
	if n.T.Failed() {
		n.logState()
	}
	// Helm also removes what a release has outside the namespace.
	if releases := strings.Fields(n.Helm("list", "--short")); len(releases) > 0 {
		n.Helm(append([]string{"uninstall"}, releases...)...)
	}
	n.Kubectl("delete", "namespace", n.Name, "--wait=false")
	n.Kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
}

func (n *Namespace) logState() {
	for _, args := range [][]string{
		{"get", "bitspan,pods", "--output=wide"},
		{"get", "events", "--sort-by=.metadata.creationTimestamp", "--field-selector=type=Warning"},
		{"logs", "--selector=app.kubernetes.io/component=operator", "--prefix", "--tail=60"},
		{"logs", "--selector=" + v1alpha1.LabelProxy, "--prefix", "--tail=20"},
		{"logs", "--selector=" + v1alpha1.LabelCluster, "--prefix", "--tail=20"},
	} {
		out, err := n.TryKubectl("", args...)
		n.T.Logf("kubectl %s (error: %v)\n%s", strings.Join(args, " "), err, out)
	}
}

// Check fails the test if err is not nil.
func (n *Namespace) Check(err error) {
	n.T.Helper()
	if err != nil {
		n.T.Fatal(err)
	}
}

// Eventually calls check until it returns nil, and fails with its last error after limit.
func (n *Namespace) Eventually(limit time.Duration, check func() error) {
	n.T.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			n.T.Fatalf("after %s: %v", limit, err)
		}
		time.Sleep(pollInterval)
	}
}

// Kubectl runs kubectl in the namespace, and returns its standard output.
func (n *Namespace) Kubectl(args ...string) string {
	n.T.Helper()
	out, err := n.TryKubectl("", args...)
	n.Check(err)
	return out
}

// TryKubectl gives kubectl stdin. Its error holds kubectl's standard error.
func (n *Namespace) TryKubectl(stdin string, args ...string) (string, error) {
	return run(stdin, "kubectl", append([]string{"--kubeconfig", n.kubeconfig, "--namespace", n.Name}, args...)...)
}

// Apply applies a manifest.
func (n *Namespace) Apply(manifest string) {
	n.T.Helper()
	_, err := n.TryKubectl(manifest, "apply", "--filename=-")
	n.Check(err)
}

// Helm runs helm in the namespace, and returns its standard output.
func (n *Namespace) Helm(args ...string) string {
	n.T.Helper()
	out, err := n.TryHelm(args...)
	n.Check(err)
	return out
}

// TryHelm is Helm, with an error that holds helm's standard error.
func (n *Namespace) TryHelm(args ...string) (string, error) {
	return run("", "helm", append([]string{"--kubeconfig", n.kubeconfig, "--namespace", n.Name}, args...)...)
}

// Testcluster runs the script that started the cluster, as for stop-node and start-node.
func (n *Namespace) Testcluster(args ...string) {
	n.T.Helper()
	script := os.Getenv("BITSPAN_E2E_TESTCLUSTER")
	if script == "" {
		n.T.Fatal("this test needs the cluster that `make test-kube` starts")
	}
	_, err := run("", script, args...)
	n.Check(err)
}

// run does not use the test's context, which ends before its clean-up.
func run(stdin, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", program, err, &stderr)
	}
	return stdout.String(), nil
}
