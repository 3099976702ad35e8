package proxy

import (
	"context"

	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/command/blocking"
	"github.com/bitspan/bitspan/proxy/command/connection"
	"github.com/bitspan/bitspan/proxy/command/keyspace"
	"github.com/bitspan/bitspan/proxy/command/login"
	"github.com/bitspan/bitspan/proxy/command/pubsub"
	"github.com/bitspan/bitspan/proxy/command/scripts"
	"github.com/bitspan/bitspan/proxy/command/server"
	"github.com/bitspan/bitspan/proxy/command/tracking"
	"github.com/bitspan/bitspan/proxy/engine/bitmap"
	"github.com/bitspan/bitspan/proxy/engine/executor"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/proxy/session"
)

// wireHandlers says who runs each command that is more than forwarding.
func (p *Proxy) wireHandlers(desk login.Desk, sessions *session.Config) {
	turns := new(scratch.Turns)
	exec := executor.New(executor.Config{Cluster: p.nodes, Turns: turns, Budget: p.budget})
	sessions.Run = countingPlans(exec.Run)
	p.whenReady(func(ctx context.Context) { exec.Recover(ctx, p.router.Policy) })
	handle := func(handlers map[string]client.Handler) {
		for name, handler := range handlers {
			exec.Handle(name, handler)
		}
	}

	handle(desk.Handlers())
	exec.Handle("bitspan.status", p.status)
	exec.Annotate(p.explainRouting)
	p.whenReady(p.checkPolicies)
	handle(session.Handlers())
	bitmap.Register(exec, bitmap.Config{Cluster: p.nodes, Budget: p.budget, Router: p.router, Turns: turns})

	hub, keeper := invalidation.New(p.nodes, p.budget), scripts.New(p.nodes, p.config.Logger)
	p.chores = append(p.chores, hub.Run, keeper.Run)
	sessions.Substitute = keeper.Substitute
	handle(keeper.Handlers())
	handle(server.Handlers(p.nodes, &p.clients, p.config.MaxClients))
	handle(connection.Handlers(p.nodes, &p.clients))
	handle(keyspace.Handlers(p.nodes))
	handle(pubsub.Handlers(p.nodes, p.budget))
	handle(tracking.Handlers(p.nodes, hub, &p.clients))
	ready := blocking.NewReadyLinks(p.nodes, p.budget)
	p.whenReady(ready.Run)
	sessions.ReadersAhead = ready.Arrivals.Ahead
	handle(blocking.Handlers(p.nodes, hub, ready, exec.Move))
}
