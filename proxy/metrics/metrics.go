// Package metrics names the proxy's Prometheus metrics. No label holds a key,
// a user or anything else that a client chooses.
package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics that are counted where the event happens, off the event loops' fast path.
var (
	Redirects = counters("bitspan_redirects_total", "Redirects followed.",
		"kind", "moved", "ask", "tryagain")
	Errors = counters("bitspan_errors_total", "Commands that the proxy itself failed or refused.",
		"reason", "unavailable", "unknown_outcome", "no_fresh_replica", "bit_offset")
	Plans = counters("bitspan_plans_total", "Commands that ran as a plan of several steps.",
		"result", "ok", "error")
	ScriptsInProxy = counters("bitspan_scripts_in_proxy_total", "Calls of scripts and functions that ran in the proxy, and not on a node.",
		"reason", "keys_span_slots", "undeclared_keys", "keyspace", "other")
	PlanBytes = counters("bitspan_plan_bytes_total", "Bytes of values that plans moved.",
		"direction", "fetched", "stored")
	CacheLookups = counters("bitspan_cache_lookups_total", "Look-ups in the cache of bitmap sources.",
		"result", "hit", "miss")
	CacheDrops = counters("bitspan_cache_drops_total", "Values that left the cache of bitmap sources.",
		"reason", "changed", "evicted")
	Pushdowns = counters("bitspan_pushdowns_total", "Groups of BITOP sources that a shard was asked to combine.",
		"result", "ok", "declined")
	PolicyReloads = counters("bitspan_policy_reloads_total", "Changes of the policy file.",
		"result", "ok", "error")

	PolicyFileBad = promauto.NewGauge(prometheus.GaugeOpts{
		Name: "bitspan_policy_file_bad", Help: "1 while the policy file is bad and an earlier policy stays in force.",
	})
)

// Metrics that a collector reads from their owner at each scrape.
var (
	commandsTotal   = desc("bitspan_commands_total", "Commands received.", "class")
	commandDuration = desc("bitspan_command_duration_seconds",
		"Time from a command's arrival to its reply, for those that need a node or a handler.", "class")

	Clients        = desc("bitspan_clients", "Open client connections.")
	ClientsWaiting = desc("bitspan_clients_waiting", "Clients with a command in flight on a shared link.")
	Links          = desc("bitspan_links", "Open connections to nodes, for commands.", "kind")
	Memory         = desc("bitspan_memory_bytes", "Memory counted against the limit.", "use")
	MemoryLimit    = desc("bitspan_memory_limit_bytes", "The value of --memory.")
	PlansWaiting   = desc("bitspan_plans_waiting", "Plans that wait for memory.")

	PolicyInfo = desc("bitspan_policy_info", "The policy in force; always 1.", "name", "version", "reads_from")
	ReplicaLag = desc("bitspan_replica_lag_seconds",
		"Age of the newest sample of its primary that a replica has applied.", "replica")
	ReplicaUsable = desc("bitspan_replica_usable", "1 if a replica answers, is linked, and has a known lag.", "replica")
)

var reads = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "bitspan_reads_total", Help: "Reads sent to nodes over shared links.",
}, []string{"role", "zone"})

// CountReads counts n reads that were sent to a node.
func CountReads(role, zone string, n int) {
	reads.WithLabelValues(role, strings.ToValidUTF8(zone, "?")).Add(float64(n))
}

// counters starts every series at zero, so that rate() sees the first event.
func counters(name, help, label string, values ...string) *prometheus.CounterVec {
	vec := promauto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		vec.WithLabelValues(value)
	}
	return vec
}

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// Gauge makes one sample for a collector. Its labels may hold any bytes.
func Gauge(d *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	return prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}
