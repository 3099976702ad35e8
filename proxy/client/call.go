package client

import (
	"context"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// Call is one command of one client.
type Call struct {
	Client *Client
	// Login is the client's when the command arrived.
	Login   link.Login
	Command *planner.Command
	Args    resp.Args
	Route   planner.Route
	Table   *planner.Table
	Policy  *policy.Policy

	// Queued is, for EXEC, the commands since MULTI. All were accepted, and permitted when they were queued.
	Queued []*Call
	// InTransaction is set on those. They must not block.
	InTransaction bool
	// Waited says that it has blocked, so that its time tells nothing of its cost.
	Waited bool

	// Gone ends when the client disconnects or is about to be closed. A command that waits for something must heed it,
	// and return its cause.
	Gone context.Context
	// for the client if there is no room. Any goroutine may call it.
	Grow func(bytes int) error
}

// Settings is what the policy says about the command, with From set to Primary where no replica may serve it.
func (c *Call) Settings() policy.Settings {
	settings := c.Policy.Decide(c.Login.Identity.Name(), c.Command.Name, c.Route.Keys)
	if c.InTransaction || c.Client.BarsReplicas(c.Command, c.Route.Kind) != "" {
		settings.From = policy.Primary
	}
	return settings
}

// Close disconnects a client. The call's own gets its reply first.
func (c *Call) Close(target *Client) {
	if target == c.Client {
		target.Quit = true
	} else {
		target.Kill()
	}
}

// UsesKeys reports whether the command names keys. A sharded channel is none.
func (c *Call) UsesKeys() bool {
	return len(c.Route.Keys) > 0 && c.Command.Class != planner.ClassPubSub
}

// All yields the call, or for EXEC the calls that it runs.
func (c *Call) All(yield func(*Call) bool) {
	if c.Command.Verb != planner.VerbExec {
		yield(c)
	}
	for _, queued := range c.Queued {
		if !yield(queued) {
			return
		}
	}
}

// StandIns is the commands that the ACL must allow for the call to run.
func (c *Call) StandIns() (commands []resp.Args) {
	for call := range c.All {
		if mode := call.Command.ACL; mode == planner.ACLFirst || mode == planner.ACLBeside || call.Route.Kind == planner.Forward {
			commands = call.Command.AppendStandIns(commands, call.Args, call.Route.Keys)
		}
	}
	return commands
}

// To is the request that gives the command to some nodes, as the proxy's own user.
func (c *Call) To(scope nodes.Scope) nodes.Request {
	return nodes.Request{Target: nodes.To(scope), Login: c.Login.Own(), Args: c.Args}
}

// Change is To for a command that changes something.
func (c *Call) Change(scope nodes.Scope) nodes.Request {
	request := c.To(scope)
	request.Write = true
	return request
}
