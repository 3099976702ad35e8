//go:build kube

package kube

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// monitoringUsesServedMetrics needs a policy that reads from replicas, for their metrics to exist.
func monitoringUsesServedMetrics(n *Namespace) {
	rendered := renderMonitoring(n)
	// The cluster has no Prometheus operator, but takes the Services that it would scrape.
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		if strings.Contains(document, "\napiVersion: v1\n") {
			n.Apply(document)
		}
	}
	var served string
	for _, service := range []string{"demo-proxy-metrics", "demo-operator-metrics", "demo-redis-metrics"} {
		n.Eventually(Patience, func() error {
			page, err := n.TryKubectl("", "get", "--raw=/api/v1/namespaces/"+n.Name+"/services/"+service+":metrics/proxy/metrics")
			served += page
			return err
		})
		n.Kubectl("delete", "service", service)
	}
	for _, pod := range n.Pods(v1alpha1.LabelCluster, "demo") { // primaries and replicas have different metrics
		served += scrape(n, pod, v1alpha1.NodeAgentPort)
	}
	expectServed(n, served, func(name string) bool { return !isBackupMetric(name) })
	if want := `bitspan_resource_condition{condition="` + v1alpha1.ProxyReady + `",kind="RedisProxy",name="demo",resource_namespace="` + n.Name + `"} 1`; !strings.Contains(served, want) {
		n.T.Errorf("the operator does not serve %s", want)
	}
}

// isBackupMetric tells those that the test of backups looks for, since only its release has them.
func isBackupMetric(name string) bool { return strings.HasPrefix(name, "bitspan_backup_") }

func renderMonitoring(n *Namespace) string {
	return n.Helm("template", "demo", Chart(), "--show-only=templates/monitoring.yaml",
		"--set=monitoring.serviceMonitor.enabled=true,monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true")
}

func scrape(n *Namespace, pod corev1.Pod, port int) string {
	return n.Kubectl("get", fmt.Sprintf("--raw=/api/v1/namespaces/%s/pods/%s:%d/proxy/metrics", n.Name, pod.Name, port))
}

// expectServed looks for each wanted metric that the alerts and the dashboard name.
func expectServed(n *Namespace, served string, wanted func(name string) bool) {
	names := slices.DeleteFunc(regexp.MustCompile(`\b(bitspan|redis)_[a-z_]+`).FindAllString(renderMonitoring(n), -1), func(name string) bool { return !wanted(name) })
	if len(names) == 0 {
		n.T.Fatal("the alerts and the dashboard name no such metric")
	}
	for _, name := range names {
		if !regexp.MustCompile(`\n` + name + `[{ ]`).MatchString(served) {
			n.T.Errorf("%s is not served", name)
		}
	}
}
