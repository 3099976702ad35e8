package proxy

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
	"github.com/bitspan/bitspan/proxy/session"
	"github.com/bitspan/bitspan/slotmap"
)

const policyCheckEvery = time.Second

// collect reads the metrics that the proxy's parts keep for themselves.
func (p *Proxy) collect(out chan<- prometheus.Metric) {
	var sum session.Counts
	for _, host := range p.hosts {
		host.AddCounts(&sum)
	}
	sum.Commands.Collect(out)
	p.holds.Collect(out)
	out <- metrics.Gauge(metrics.Links, float64(sum.Links), "shared")
	out <- metrics.Gauge(metrics.Links, float64(sum.PrivateLinks+p.nodes.Streams()), "private")

	clients, _ := p.clients.Count()
	out <- metrics.Gauge(metrics.Clients, float64(clients))
	out <- metrics.Gauge(metrics.ClientsWaiting, float64(sum.Waiting))

	usage := p.budget.Usage()
	out <- metrics.Gauge(metrics.MemoryLimit, float64(usage.Limit))
	out <- metrics.Gauge(metrics.Memory, float64(usage.Traffic), "traffic")
	out <- metrics.Gauge(metrics.Memory, float64(usage.Plans), "plans")
	out <- metrics.Gauge(metrics.Memory, float64(usage.Cache), "cache")
	out <- metrics.Gauge(metrics.PlansWaiting, float64(usage.Waiting))
}

// checkPolicies warns of each misspelt command in a policy, since its rule would never match. It is no error, because
// the nodes may get that command with a module or an upgrade.
func (p *Proxy) checkPolicies(ctx context.Context) {
	var checked *policy.Policy
	for running := true; running; running = pause.For(ctx, policyCheckEvery) {
		rules := p.router.Policy()
		if rules == checked {
			continue
		}
		checked = rules
		for _, name := range rules.Commands() {
			if p.catalog.Table().Command(name) == nil {
				p.config.Logger.Warn("a rule of the policy names a command that the cluster does not have", "command", name)
			}
		}
	}
}

// status answers BITSPAN.STATUS.
func (p *Proxy) status(ctx context.Context, _ *client.Call) ([]byte, error) {
	return resp.RESP2.Encode(append(p.router.Status(ctx), p.holds.Status()...)), nil
}

// explainRouting gives BITSPAN.EXPLAIN the rule behind each setting, and for a read the node of each of its shards.
func (p *Proxy) explainRouting(call *client.Call) []string {
	if len(call.Route.Keys) == 0 || call.Route.Kind == planner.Local {
		return nil
	}
	explanation := call.Policy.Explain(call.Login.Identity.Name(), call.Command.Name, call.Route.Keys)
	var lines []string
	for _, setting := range explanation.Lines() {
		lines = append(lines, "policy "+setting)
	}
	if call.Route.Kind == planner.Refused {
		return lines
	}
	m := p.nodes.Map()
	hashes := make([][]uint64, len(m.Shards()))
	for _, key := range call.Route.Keys {
		if shard := m.Owner(slotmap.Slot(key)); shard >= 0 {
			hashes[shard] = append(hashes[shard], replicas.Hash(key))
		}
	}
	bar := call.Client.BarsReplicas(call.Command, call.Route.Kind)
	for shard, keys := range hashes {
		switch {
		case len(keys) == 0:
		case bar != "":
			lines = append(lines, fmt.Sprintf("served by primary %s: %s", m.Shards()[shard].Primary.Addr, bar))
		default:
			lines = append(lines, "served by "+p.router.Explain(m, shard, keys, explanation.Settings))
		}
	}
	return lines
}
