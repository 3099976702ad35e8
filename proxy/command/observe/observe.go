// Package observe answers the commands that show what clients do, over all proxies of the cluster: SLOWLOG, INFO's
// commandstats, MONITOR, BITSPAN.TOP and CLIENT LIST, with CLIENT KILL and UNBLOCK. It also merges the nodes' LATENCY.
package observe

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// Config is what the commands need of the rest of the proxy.
type Config struct {
	Cluster *nodes.Cluster
	Network *peers.Network
	Log     *activity.Log
	// LinkName is the name of this proxy's links on the nodes.
	LinkName string
	// RunPlan is [engine.Engine.RunPlan].
	RunPlan func(engine.Plan) error
}

// none is the question or the answer that says nothing. A gob cannot be empty.
type none bool

// Extend adds the package's handlers, and extends those that know only of one proxy or of the nodes. It gives what has
// to run for as long as the proxy does.
func Extend(handlers map[string]engine.Handler, config Config) (run func(context.Context)) {
	extendClients(handlers, config)
	extendStats(handlers, config)
	maps.Copy(handlers, latencyHandlers)
	handlers["bitspan.top"] = newTop(config).handle
	slow, monitors := newSlowLog(handlers, config), newMonitors(config)
	handlers["monitor"] = engine.OnGoroutine(monitors.add)
	return func(ctx context.Context) {
		var parts sync.WaitGroup
		parts.Go(func() { slow.run(ctx) })
		parts.Go(func() { monitors.run(ctx) })
		parts.Wait()
	}
}

// askAll is [peers.Topic.AskAll] for a plan.
func askAll[Q, A any](run *engine.Run, topic *peers.Topic[Q, A], question Q) (answers map[uint64]A, err error) {
	err = run.Work(func(ctx context.Context) (err error) {
		answers, err = topic.AskAll(ctx, question)
		return err
	})
	return answers, err
}

// onlySome is the error of a change that not every proxy has confirmed.
func onlySome(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the command may have run on only some proxies: %v", err)
}

func extendStats(handlers map[string]engine.Handler, config Config) {
	counts := peers.NewTopic(config.Network, "commandstats", func(_ context.Context, reset bool) (map[string]activity.Counts, error) {
		if reset {
			config.Log.ResetCounts()
		}
		return config.Log.Counts(), nil
	})
	info, resetNodes := handlers["info"], handlers["config|resetstat"]
	handlers["config|resetstat"] = func(run *engine.Run, call *client.Call) ([]byte, error) {
		reply, err := resetNodes(run, call)
		if err != nil {
			return nil, err
		}
		_, err = askAll(run, counts, true)
		return reply, onlySome(err)
	}
	handlers["info"] = func(run *engine.Run, call *client.Call) ([]byte, error) {
		const heading = "# Commandstats\r\n"
		reply, err := info(run, call)
		if err != nil || len(call.Args) == 1 {
			return reply, err
		}
		before, rest, found := strings.Cut(resp.Value(reply).Text(), heading)
		if !found {
			return reply, nil
		}
		for strings.HasPrefix(rest, "cmdstat_") {
			_, rest, _ = strings.Cut(rest, "\n")
		}
		answers, err := askAll(run, counts, false)
		return call.Login.Proto.AppendVerbatim(nil, before+heading+commandStats(answers)+rest), err
	}
}

func commandStats(answers map[uint64]map[string]activity.Counts) string {
	sums := map[string]activity.Counts{}
	for _, answer := range answers {
		for name, counts := range answer {
			sums[name] = sums[name].Plus(counts)
		}
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		// A command that was under way at a reset has an end and no start.
		if sum, usec := sums[name], sums[name].Nanoseconds/1000; sum.Calls > 0 || sum.Rejected+sum.Failed > 0 {
			fmt.Fprintf(&text, "cmdstat_%s:calls=%d,usec=%.0f,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d\r\n",
				name, max(sum.Calls, 0), usec, usec/float64(max(sum.Calls, 1)), sum.Rejected, sum.Failed)
		}
	}
	return text.String()
}
