//go:build kube

package kube

import (
	"regexp"
	"strings"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// monitoringUsesServedMetrics needs a policy that reads from replicas, for their metrics to exist.
func monitoringUsesServedMetrics(n *Namespace) {
	rendered := n.Helm("template", "demo", Chart(), "--show-only=templates/monitoring.yaml",
		"--set=monitoring.serviceMonitor.enabled=true,monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true")
	// The cluster has no Prometheus operator, but takes the Services that it would scrape.
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		if strings.Contains(document, "\napiVersion: v1\n") {
			n.Apply(document)
		}
	}
	var served string
	for _, service := range []string{"demo-proxy-metrics", "demo-operator-metrics"} {
		n.Eventually(Patience, func() error {
			page, err := n.TryKubectl("", "get", "--raw=/api/v1/namespaces/"+n.Name+"/services/"+service+":metrics/proxy/metrics")
			served += page
			return err
		})
		n.Kubectl("delete", "service", service)
	}

	names := regexp.MustCompile(`bitspan_[a-z_]+`).FindAllString(rendered, -1)
	if len(names) == 0 {
		n.T.Fatalf("no metric is named in:\n%s", rendered)
	}
	for _, name := range names {
		if !regexp.MustCompile(`\n` + name + `[{ ]`).MatchString(served) {
			n.T.Errorf("%s is not served", name)
		}
	}
	if want := `bitspan_resource_condition{condition="` + v1alpha1.ProxyReady + `",kind="RedisProxy",name="demo",resource_namespace="` + n.Name + `"} 1`; !strings.Contains(served, want) {
		n.T.Errorf("the operator does not serve %s", want)
	}
}
