package proxy

import (
	"context"

	"github.com/bitspan/bitspan/proxy/bitop"
	"github.com/bitspan/bitspan/proxy/blocking"
	"github.com/bitspan/bitspan/proxy/changes"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/connection"
	"github.com/bitspan/bitspan/proxy/executor"
	"github.com/bitspan/bitspan/proxy/keyspace"
	"github.com/bitspan/bitspan/proxy/login"
	"github.com/bitspan/bitspan/proxy/pubsub"
	"github.com/bitspan/bitspan/proxy/scratch"
	"github.com/bitspan/bitspan/proxy/scripts"
	"github.com/bitspan/bitspan/proxy/server"
	"github.com/bitspan/bitspan/proxy/session"
	"github.com/bitspan/bitspan/proxy/tracking"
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
	bitop.Register(exec, bitop.Config{Cluster: p.nodes, Budget: p.budget, Router: p.router, Turns: turns})

	hub, keeper := changes.New(p.nodes, p.budget), scripts.New(p.nodes, p.config.Logger)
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
