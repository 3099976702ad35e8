// Package observe answers the commands that show what clients do, over all proxies of the cluster: SLOWLOG, INFO's
// statistics, MONITOR, BITSPAN.TOP and CLIENT LIST, with CLIENT KILL and UNBLOCK. It also merges the nodes' LATENCY.
package observe

import (
	"context"
	"fmt"
	"maps"
	"sync"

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
