// Package nodemetrics shows one server and its volume to Prometheus. The server's metrics have the names and
// labels that redis_exporter gives them, so that dashboards made for it work. It keeps nothing between scrapes.
package nodemetrics

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	"github.com/bitspan/bitspan/operator/node"
)

const (
	scrapeTimeout = 5 * time.Second
	// maxScrapes bounds the work that callers, who need no login, can give the server.
	maxScrapes = 4
)

// plain lists the fields of INFO and CLUSTER INFO whose metric is "redis_" and the field's name.
var plain = strings.Fields(`uptime_in_seconds connected_clients blocked_clients tracking_clients pubsub_channels pubsub_patterns
	pubsubshard_channels mem_fragmentation_ratio mem_fragmentation_bytes mem_clients_normal mem_clients_slaves allocator_frag_ratio
	lazyfree_pending_objects number_of_cached_scripts number_of_functions rdb_changes_since_last_save rdb_bgsave_in_progress
	rdb_last_bgsave_status aof_enabled aof_rewrite_in_progress aof_delayed_fsync aof_last_bgrewrite_status aof_last_write_status
	connected_slaves master_repl_offset cluster_enabled cluster_state cluster_slots_assigned cluster_slots_ok cluster_slots_pfail
	cluster_slots_fail cluster_known_nodes cluster_size cluster_current_epoch cluster_my_epoch`)

// renamed gives the other fields their metrics. Those that end in _total are counters.
var renamed = map[string][]string{
	"used_memory": {"memory_used_bytes"}, "used_memory_rss": {"memory_used_rss_bytes"}, "used_memory_peak": {"memory_used_peak_bytes"},
	"used_memory_dataset": {"memory_used_dataset_bytes"}, "used_memory_overhead": {"memory_used_overhead_bytes"},
	"used_memory_lua": {"memory_used_lua_bytes"}, "mem_not_counted_for_evict": {"mem_not_counted_for_eviction_bytes"},
	"maxmemory": {"memory_max_bytes", "config_maxmemory"}, "maxclients": {"max_clients", "config_maxclients"},
	"total_system_memory": {"total_system_memory_bytes"},

	"total_commands_processed": {"commands_processed_total"}, "total_connections_received": {"connections_received_total"},
	"rejected_connections": {"rejected_connections_total"}, "total_error_replies": {"total_error_replies"},
	"total_net_input_bytes": {"net_input_bytes_total"}, "total_net_output_bytes": {"net_output_bytes_total"},
	"keyspace_hits": {"keyspace_hits_total"}, "keyspace_misses": {"keyspace_misses_total"},
	"expired_keys": {"expired_keys_total"}, "evicted_keys": {"evicted_keys_total"},
	"used_cpu_sys": {"cpu_sys_seconds_total"}, "used_cpu_user": {"cpu_user_seconds_total"},
	"used_cpu_sys_children": {"cpu_sys_children_seconds_total"}, "used_cpu_user_children": {"cpu_user_children_seconds_total"},

	"loading": {"loading_dump_file"}, "rdb_last_save_time": {"rdb_last_save_timestamp_seconds"},
	"rdb_last_bgsave_time_sec": {"rdb_last_bgsave_duration_sec"}, "rdb_last_cow_size": {"rdb_last_cow_size_bytes"},
	"aof_current_size": {"aof_current_size_bytes"}, "aof_base_size": {"aof_base_size_bytes"},
	"aof_last_rewrite_time_sec": {"aof_last_rewrite_duration_sec"},

	"repl_backlog_size": {"replication_backlog_bytes"}, "repl_backlog_histlen": {"repl_backlog_history_bytes"},
	"sync_full": {"replica_resyncs_full"}, "sync_partial_ok": {"replica_partial_resync_accepted"},
	"sync_partial_err":            {"replica_partial_resync_denied"},
	"cluster_stats_messages_sent": {"cluster_messages_sent_total"}, "cluster_stats_messages_received": {"cluster_messages_received_total"},
}

// states are the values that stand for numbers.
var states = map[string]string{"ok": "1", "up": "1", "err": "0", "fail": "0", "down": "0"}

// Handler serves the metrics of the server behind client, and of the volume that dataDir is on.
func Handler(client *redis.Client, dataDir string) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{client, dataDir})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError})
}

type collector struct {
	client  *redis.Client
	dataDir string
}

// Describe lists nothing, since the server decides which metrics there are.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out := output(metrics)
	var volume unix.Statfs_t
	if unix.Statfs(c.dataDir, &volume) == nil {
		out.number("bitspan_volume_size_bytes", float64(volume.Blocks)*float64(volume.Bsize), nil)
		out.number("bitspan_volume_available_bytes", float64(volume.Bavail)*float64(volume.Bsize), nil)
	}

	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	pipe := c.client.Pipeline()
	text, cluster, slow := pipe.Info(ctx, "all"), pipe.ClusterInfo(ctx), pipe.SlowLogLen(ctx)
	_, _ = pipe.Exec(ctx) // a server that is loading answers only some
	if text.Err() != nil {
		out.number("redis_up", 0, nil)
		return
	}
	out.number("redis_up", 1, nil)
	if slow.Err() == nil {
		out.number("redis_slowlog_length", float64(slow.Val()), nil)
	}
	info := node.ParseInfo(text.Val() + "\r\n" + cluster.Val())
	for _, field := range plain {
		out.field(field, info[field], nil)
	}
	for field, names := range renamed {
		for _, name := range names {
			out.field(name, info[field], nil)
		}
	}
	out.identity(info)
	out.activity(info)
	out.replication(info)
}

type output chan<- prometheus.Metric

func (out output) number(name string, value float64, labels prometheus.Labels) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	keys := slices.Sorted(maps.Keys(labels))
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = strings.ToValidUTF8(labels[key], "?") // a script chooses the code of its error
	}
	metric, err := prometheus.NewConstMetric(prometheus.NewDesc(name, "Read from the node at each scrape.", keys, nil), kind, value, values...)
	if err == nil {
		out <- metric
	}
}

// field leaves out a value that this server lacks.
func (out output) field(name, value string, labels prometheus.Labels) {
	if state, found := states[value]; found {
		value = state
	}
	if number, err := strconv.ParseFloat(value, 64); err == nil {
		out.number("redis_"+name, number, labels)
	}
}

func (out output) identity(info node.Fields) {
	labels := prometheus.Labels{}
	for _, field := range strings.Fields("role redis_version valkey_version redis_mode os maxmemory_policy tcp_port run_id process_id") {
		labels[field] = info[field]
	}
	out.number("redis_instance_info", 1, labels)
	out.number("redis_start_time_seconds", float64(info.Number("server_time_usec")/1e6-info.Number("uptime_in_seconds")), nil)
	out.number("redis_latest_fork_seconds", float64(info.Number("latest_fork_usec"))/1e6, nil)
}

func (out output) activity(info node.Fields) {
	databases := info.Group("db")
	if databases["0"] == nil { // an empty one is not listed
		databases["0"] = node.Fields{"keys": "0", "expires": "0"}
	}
	for number, database := range databases {
		labels := prometheus.Labels{"db": "db" + number}
		out.field("db_keys", database["keys"], labels)
		out.field("db_keys_expiring", database["expires"], labels)
	}
	for name, command := range info.Group("cmdstat_") {
		labels := prometheus.Labels{"cmd": name}
		out.field("commands_total", command["calls"], labels)
		out.field("commands_rejected_calls_total", command["rejected_calls"], labels)
		out.field("commands_failed_calls_total", command["failed_calls"], labels)
		out.number("redis_commands_duration_seconds_total", float64(command.Number("usec"))/1e6, labels)
	}
	for code, errors := range info.Group("errorstat_") {
		out.field("errors_total", errors["count"], prometheus.Labels{"err": code})
	}
}

func (out output) replication(info node.Fields) {
	if host := info["master_host"]; host != "" {
		labels := prometheus.Labels{"master_host": host, "master_port": info["master_port"]}
		out.field("master_link_up", info["master_link_status"], labels)
		for _, field := range []string{"master_last_io_seconds_ago", "master_sync_in_progress", "slave_repl_offset"} {
			out.field(field, info[field], labels)
		}
	}
	for _, replica := range info.Group("slave") {
		labels := prometheus.Labels{"slave_ip": replica["ip"], "slave_port": replica["port"], "slave_state": replica["state"]}
		out.field("connected_slave_offset_bytes", replica["offset"], labels)
		out.field("connected_slave_lag_seconds", replica["lag"], labels)
	}
}
