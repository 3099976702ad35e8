package proxy

import (
	"context"

	"github.com/bitspan/bitspan/proxy/bitop"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/executor"
	"github.com/bitspan/bitspan/proxy/login"
	"github.com/bitspan/bitspan/proxy/scratch"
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
	handle(session.Handlers())
	bitop.Register(exec, bitop.Config{Cluster: p.nodes, Budget: p.budget, Router: p.router, Turns: turns})
}
