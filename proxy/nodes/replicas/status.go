package replicas

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/slotmap"
)

// Status asks every node how far it has come, and describes the policy and the
// shards, one line each. A node that does not answer is shown as such.
func (r *Router) Status(ctx context.Context) []string {
	st, m := r.state.Load(), r.config.Map()
	base := st.Policy.Base()
	lines := []string{
		fmt.Sprintf("policy%s%s reads.from=%s reads.maxLag=%v crossSlot.transactions=%s limits.maxBitOffset=%d rules=%d",
			field("name", cmp.Or(st.Name, "default")), field("version", st.Version),
			base.From, base.MaxLag, base.Transactions, base.MaxBitOffset, st.Policy.Rules()),
		fmt.Sprintf("proxy%s shards=%d", field("zone", r.ownZone(st)), len(m.Shards())),
	}
	shards := make([][]string, len(m.Shards()))
	var asking sync.WaitGroup
	for i, shard := range m.Shards() {
		asking.Go(func() { shards[i] = r.shardStatus(ctx, st, i, shard) })
	}
	asking.Wait()
	lines = append(lines, slices.Concat(shards...)...)
	for _, shard := range m.All()[len(m.Shards()):] {
		state := "empty"
		if shard.Primary.Failing {
			state = "failed"
		}
		lines = append(lines, "no slots "+shard.Primary.Addr+field("state", state))
	}
	return lines
}

// field is empty for an empty value, and quotes one that is not a plain word.
func field(name, value string) string {
	quoted := strconv.Quote(value)
	switch {
	case value == "":
		return ""
	case strings.ContainsAny(quoted, ` =\`):
		return " " + name + "=" + quoted
	}
	return " " + name + "=" + value
}

func (r *Router) shardStatus(ctx context.Context, st *state, index int, shard slotmap.Shard) []string {
	slots := 0
	for _, span := range shard.Ranges {
		slots += span.Last - span.First + 1
	}
	describe := func(role string, node slotmap.Node, state string) string {
		return fmt.Sprintf("  %s %s%s %s", role, node.Addr, field("zone", r.zoneOf(st, node)), state)
	}
	lines := make([]string, 2+len(shard.Replicas))
	lines[0] = fmt.Sprintf("shard %d slots=%d", index, slots)

	head, err := r.position(ctx, shard.Primary.Addr)
	switch {
	case err != nil:
		lines[1] = describe("primary", shard.Primary, fmt.Sprintf("state=unreachable error=%q", err))
	case !head.primary:
		lines[1] = describe("primary", shard.Primary, "state=demoted")
	default:
		lines[1] = describe("primary", shard.Primary, "state=ok")
	}
	var asking sync.WaitGroup
	for i, node := range shard.Replicas {
		asking.Go(func() { lines[2+i] = describe("replica", node, r.replicaStatus(ctx, node, head)) })
	}
	asking.Wait()
	return lines
}

func (r *Router) replicaStatus(ctx context.Context, node slotmap.Node, head position) string {
	p, err := r.position(ctx, node.Addr)
	switch {
	case err != nil:
		return fmt.Sprintf("state=unreachable error=%q", err)
	case p.primary:
		return "state=promoted"
	case node.Chained:
		return "state=chained"
	case !p.linked:
		return "state=unlinked"
	}
	status := "state=ok"
	if p.stream == head.stream {
		status += " behind_bytes=" + strconv.FormatInt(max(head.offset-p.offset, 0), 10)
	}
	if lag, known := r.lag(r.view.Load().replicas[node.Addr]); known {
		status += " lag=" + lag.Round(time.Millisecond).String()
	}
	return status
}

// lag is an upper bound, since it includes the age of the last sample.
func (r *Router) lag(replica *replica) (lag time.Duration, known bool) {
	if replica == nil {
		return 0, false
	}
	fresh := replica.freshAsOf()
	return time.Duration(r.clock.now() - fresh), fresh != 0
}

// Describe makes the Router a prometheus.Collector.
func (r *Router) Describe(descs chan<- *prometheus.Desc) {
	descs <- metrics.PolicyInfo
	descs <- metrics.ReplicaUsable
	descs <- metrics.ReplicaLag
}

// Collect reports the policy in force and the replicas being sampled.
func (r *Router) Collect(out chan<- prometheus.Metric) {
	st := r.state.Load()
	out <- metrics.Gauge(metrics.PolicyInfo, 1, cmp.Or(st.Name, "default"), st.Version, string(st.Policy.Base().From))
	for addr, replica := range r.view.Load().replicas {
		usable := 0.0
		if lag, known := r.lag(replica); known {
			usable = 1
			out <- metrics.Gauge(metrics.ReplicaLag, lag.Seconds(), addr)
		}
		out <- metrics.Gauge(metrics.ReplicaUsable, usable, addr)
	}
}
