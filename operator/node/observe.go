package node

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

// ReportPath is where an agent serves its Report.
const ReportPath = "/report"

const (
	observeTimeout = 3 * time.Second
	maxReportSize  = 1 << 20

	// The kinds of atomic migration, and the first version of each engine to have one.
	redisAtomic, firstRedisAtomic   = "Redis", 804
	valkeyAtomic, firstValkeyAtomic = "Valkey", 900

	firstValkeySharedMarks = 800
)

// agents keeps no connection and uses no HTTP proxy: pods come and go, and are reached directly.
var agents = &http.Client{Transport: &http.Transport{
	DialContext:       (&net.Dialer{Timeout: dialTimeout}).DialContext,
	DisableKeepAlives: true,
}}

// Ask returns the report of the agent at an IP, if it belongs to this cluster.
func (n Network) Ask(ctx context.Context, ip string) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	url := "http://" + net.JoinHostPort(ip, strconv.Itoa(n.AgentPort)) + ReportPath
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := agents.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var report Report
	if err := json.NewDecoder(io.LimitReader(response.Body, maxReportSize)).Decode(&report); err != nil {
		return nil, fmt.Errorf("read the report of %s: %w", ip, err)
	}
	if report.Cluster != n.Cluster {
		return nil, fmt.Errorf("%s belongs to %q", ip, report.Cluster)
	}
	return &report, nil
}

// Observe fills in what the agent and the server at the pod's IP say, and names the pod if it has no name.
// The error tells why the pod is not Running. The report is nil if the agent does not answer.
func (n Network) Observe(ctx context.Context, pod *step.Pod) (*Report, error) {
	report, err := n.Ask(ctx, pod.IP)
	if err != nil {
		return nil, err
	}
	if pod.Name != "" && pod.Name != report.Pod {
		return nil, fmt.Errorf("%s now has the address of %s", report.Pod, pod.Name)
	}
	pod.Name, pod.Shard, pod.ID, pod.Phase = report.Pod, report.Shard, report.ID, step.Starting
	pod.Terminating = pod.Terminating || report.Stopping
	pod.Copy, pod.Damaged, pod.Fault, pod.Full = report.Copy, report.Damaged, report.Fault, report.Volume.Full()
	pod.Log = report.Log
	if report.Gate != "" {
		pod.Phase = step.Gated
		return report, fmt.Errorf("its agent holds its start: %s", report.Gate)
	}
	client := n.Connect(pod.IP)
	defer func() { _ = client.Close() }()
	id, state, err := Read(ctx, client)
	if err != nil {
		return report, err
	}
	pod.ID, pod.Node, pod.Phase = id, state, step.Running
	if state.Linked { // the agent's figures are up to a second old
		pod.Copy.History, pod.Copy.Offset, pod.Log = state.History, state.Offset, step.AOF{}
	}
	return report, nil
}

// Read returns a server's ID and state. It fails while the server is loading its data.
func Read(ctx context.Context, client *redis.Client) (string, *step.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, observeTimeout)
	defer cancel()
	pipe := client.Pipeline()
	table, infoText, keys := pipe.ClusterNodes(ctx), pipe.Info(ctx), pipe.DBSize(ctx)
	state := pipe.ClusterInfo(ctx)
	// A server that refuses writes for its files' sake refuses PING too.
	ping := pipe.Ping(ctx)
	cannotSave := func() bool { return redis.HasErrorPrefix(ping.Err(), "MISCONF") }
	if _, err := pipe.Exec(ctx); err != nil && (!cannotSave() || table.Err() != nil || infoText.Err() != nil || keys.Err() != nil) {
		return "", nil, err
	}
	id, n, err := ParseTable(table.Val())
	if err != nil {
		return "", nil, err
	}
	info := ParseInfo(infoText.Val())
	n.Keys, n.CannotSave = keys.Val(), cannotSave()
	n.Down = strings.Contains(state.Val(), "cluster_state:fail")
	for database, keys := range info.databases() {
		if database != 0 {
			n.Keys += keys
		}
	}
	n.UsedMemory = info.Number("used_memory") - info.Number("mem_not_counted_for_evict")
	n.DataMemory, n.MaxMemory = info.Number("used_memory_dataset"), info.Number("maxmemory")
	if n.PrimaryID != "" {
		n.PrimaryIP, n.History, n.Offset = info["master_host"], info["master_replid"], info.Number("slave_repl_offset")
		n.Synced = info["master_link_status"] == "up"
		n.Linked = n.Synced || info["master_link_status"] == "down" && info.Number("master_link_down_since_seconds") >= 0
	}
	n.Lag = map[string]int{}
	for i := range int(info.Number("connected_slaves")) {
		replica := parseFields(info["slave"+strconv.Itoa(i)], ",", "=")
		n.Lag[replica["ip"]] = int(replica.Number("lag"))
	}
	n.Version, n.Atomic = engine(info)
	n.SharesMarks = info["valkey_version"] != "" && n.Version >= firstValkeySharedMarks
	if n.PrimaryID != "" {
		return id, n, nil
	}
	if n.Atomic == valkeyAtomic {
		// A database that holds a queue is empty most of the time, so its clients count too. So does any doubt.
		others, err := client.Do(ctx, "client", "list", "not-db", 0).Text()
		n.ManyDatabases = n.Keys > keys.Val() || others != "" || err != nil
	}
	n.Task, _, err = readTask(ctx, client, n.Atomic)
	return id, n, err
}

func engine(info Fields) (version int, atomic string) {
	text, atomic, first := info["redis_version"], redisAtomic, firstRedisAtomic
	if valkey := info["valkey_version"]; valkey != "" {
		text, atomic, first = valkey, valkeyAtomic, firstValkeyAtomic
	}
	var major, minor int
	_, _ = fmt.Sscanf(text, "%d.%d", &major, &minor) // an odd version counts as old
	version = major*100 + minor
	if version < first {
		atomic = ""
	}
	return version, atomic
}

// FindImports marks as importing each primary that has keys of a slot that another is exporting.
// On Redis, the replica that replaces a migration's target has those keys and not the mark.
func (n Network) FindImports(ctx context.Context, pods []*step.Pod) error {
	var exported []step.OpenSlot
	for _, pod := range pods {
		if pod.Node != nil {
			for _, open := range pod.Node.Migrating {
				exported = append(exported, step.OpenSlot{Slot: open.Slot, Peer: pod.ID})
			}
		}
	}
	for _, pod := range pods {
		if len(exported) == 0 || pod.Node == nil || pod.Node.PrimaryID != "" || len(pod.Node.Importing) > 0 {
			continue
		}
		counts, err := n.pipeline(ctx, pod, func(pipe redis.Pipeliner) {
			for _, open := range exported {
				pipe.ClusterCountKeysInSlot(ctx, open.Slot)
			}
		})
		if err != nil {
			return err
		}
		for i, open := range exported {
			if counts[i].(*redis.IntCmd).Val() > 0 && !pod.Node.Slots.Has(open.Slot) {
				pod.Node.Importing = append(pod.Node.Importing, open)
			}
		}
	}
	return nil
}

// FindKeySlots says where the keys are of each primary that has some, and neither has nor imports a slot.
func (n Network) FindKeySlots(ctx context.Context, pods []*step.Pod) error {
	for _, pod := range pods {
		if state := pod.Node; state == nil || state.PrimaryID != "" || state.Keys == 0 || len(state.Slots)+len(state.Importing) > 0 || state.Task != step.NoTask {
			continue
		}
		replies, err := n.pipeline(ctx, pod, func(pipe redis.Pipeliner) {
			for slot := range slotmap.Slots {
				pipe.ClusterCountKeysInSlot(ctx, slot)
			}
			pipe.Info(ctx, "keyspace")
		})
		if err != nil {
			return err
		}
		// The counts leave out Valkey's other databases.
		if databases := ParseInfo(replies[slotmap.Slots].(*redis.StringCmd).Val()).databases(); len(databases) != 1 || databases[0] == 0 {
			continue
		}
		var slots step.Slots
		for slot, count := range replies[:slotmap.Slots] {
			if count.(*redis.IntCmd).Val() > 0 {
				slots = append(slots, slotmap.Range{First: slot, Last: slot})
			}
		}
		pod.Node.KeySlots = step.Slots{}.Plus(slots)
	}
	return nil
}
