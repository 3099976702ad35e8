// Package metrics shows the conditions of bitspan's resources to Prometheus, for alerts.
package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

const listTimeout = 5 * time.Second

// The label is not "namespace", which Prometheus sets to that of the operator.
var condition = prometheus.NewDesc("bitspan_resource_condition", "1 if a resource's condition is true, and else 0.",
	[]string{"kind", "resource_namespace", "name", "condition"}, nil)

// Register adds the conditions to the operator's /metrics.
func Register(reader client.Reader) error { return metrics.Registry.Register(collector{reader}) }

type collector struct{ reader client.Reader }

func (collector) Describe(descs chan<- *prometheus.Desc) { descs <- condition }

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	var (
		clusters v1alpha1.RedisClusterList
		proxies  v1alpha1.RedisProxyList
		policies v1alpha1.RoutingPolicyList
	)
	if err := errors.Join(c.reader.List(ctx, &clusters), c.reader.List(ctx, &proxies), c.reader.List(ctx, &policies)); err != nil {
		out <- prometheus.NewInvalidMetric(condition, err)
		return
	}
	report := func(kind string, meta metav1.ObjectMeta, conditions []metav1.Condition) {
		for _, c := range conditions {
			value := 0.0
			if c.Status == metav1.ConditionTrue {
				value = 1
			}
			out <- prometheus.MustNewConstMetric(condition, prometheus.GaugeValue, value, kind, meta.Namespace, meta.Name, c.Type)
		}
	}
	for _, r := range clusters.Items {
		report("RedisCluster", r.ObjectMeta, r.Status.Conditions)
	}
	for _, r := range proxies.Items {
		report("RedisProxy", r.ObjectMeta, r.Status.Conditions)
	}
	for _, r := range policies.Items {
		report("RoutingPolicy", r.ObjectMeta, r.Status.Conditions)
	}
}
