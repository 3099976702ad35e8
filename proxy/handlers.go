package proxy

import (
	"context"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/command"
	"github.com/bitspan/bitspan/proxy/command/blocking"
	"github.com/bitspan/bitspan/proxy/command/connection"
	"github.com/bitspan/bitspan/proxy/command/keyspace"
	"github.com/bitspan/bitspan/proxy/command/observe"
	"github.com/bitspan/bitspan/proxy/command/pubsub"
	"github.com/bitspan/bitspan/proxy/command/scripts"
	"github.com/bitspan/bitspan/proxy/command/server"
	"github.com/bitspan/bitspan/proxy/command/tracking"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/bitmap"
	"github.com/bitspan/bitspan/proxy/engine/gather"
	"github.com/bitspan/bitspan/proxy/engine/ids"
	"github.com/bitspan/bitspan/proxy/engine/parked"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
	"github.com/bitspan/bitspan/proxy/session"
)

// wireCommands says who runs each command that is more than forwarding.
func (p *Proxy) wireCommands(sessions *session.Config) {
	commands := command.NewRegistry()
	commands.Annotate = p.explainRouting
	commands.Plan(gather.Planners())

	hub, scriptStore := invalidation.New(p.nodes, p.budget), scripts.New(p.nodes, p.catalog, p.budget, p.config.Logger)
	commands.Scripts = scriptStore
	p.background = append(p.background, hub.Run, scriptStore.Run)
	commands.Plan(ids.Planners())
	commands.Plan(bitmap.Planners(bitmap.Config{Cluster: p.nodes, Budget: p.budget, Router: p.router, Hub: hub}))
	commands.Handle(map[string]engine.Handler{"bitspan.status": engine.OnGoroutine(p.status)})
	commands.Handle(session.Handlers())
	commands.Handle(p.catalog.Handlers())
	commands.Handle(connection.Handlers(&p.clients))
	commands.Handle(keyspace.Handlers(p.nodes))
	commands.Handle(pubsub.Handlers(p.nodes, p.budget))
	sessions.Waiters = blocking.NewWaiters(hub)
	commands.Handle(sessions.Waiters.Handlers(commands.Command))

	p.whenReady(func(ctx context.Context) { parked.Recover(ctx, p.hosts[0].Engine().RunPlan) })

	sessions.Run, sessions.Scripts = commands.Run, scriptStore
	resume := func(h *hold.Hold, rest []byte, db int, done func(error)) {
		p.engineOf(h).Start(engine.Job{
			Hold: h, Caller: link.Login{Proto: resp.RESP2, DB: db}.Own(),
			Plan: func(run *engine.Run) ([]byte, error) { return nil, commands.Resume(run, p.catalog.Table(), rest) },
			Done: func(_ []byte, err error) { done(err) },
		})
	}
	p.holds = hold.New(hold.Config{
		Cluster: p.nodes, Table: p.catalog.Table, Wrote: p.router.Wrote, Logger: p.config.Logger, Resume: resume,
	})
	sessions.Holds, p.background = p.holds, append(p.background, p.holds.Run)

	network := peers.New(p.nodes, p.budget, p.holds)
	commands.Handle(scriptStore.Handlers(network))
	commands.Handle(tracking.Handlers(p.nodes, hub, &p.clients, network))
	sessions.Activity, p.background = activity.New(), append(p.background, network.Run)
	commands.Handle(server.Handlers(p.nodes, &p.clients, p.config.MaxClients, observe.NewStats(network, sessions.Activity)))
	p.whenReady(observe.Extend(commands.Handlers, observe.Config{
		Cluster: p.nodes, Network: network, Log: sessions.Activity, LinkName: p.holds.LinkName(),
		RunPlan: func(plan engine.Plan) error { return p.hosts[0].Engine().RunPlan(plan) },
	}))
}

// engineOf is the engine of a hold's loop.
func (p *Proxy) engineOf(h *hold.Hold) *engine.Engine {
	return p.hosts[slices.IndexFunc(p.hosts, func(host *session.Host) bool { return host.Engine().Gate == h.Gate() })].Engine()
}
