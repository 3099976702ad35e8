package client

import (
	"context"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
)

// Handler runs a command that is more than forwarding, on a goroutine of its own. The client's earlier commands have
// been answered, and its later ones wait. It returns the encoded reply, which is empty if it pushed its replies, or an
// error, which [resp.AppendError] turns into one. ctx ends only when the proxy stops: a command that has been received
// is finished even if its client has gone.
//
// The session has checked the arity and the login, but not the ACL.
type Handler func(ctx context.Context, call *Call) ([]byte, error)

// Call is one command of one client.
type Call struct {
	Client  *Client
	Command *planner.Command
	Args    [][]byte
	Route   planner.Route
	Table   *planner.Table
	Policy  *policy.Policy

	// Queued is, for EXEC, the commands since MULTI. All were accepted, and permitted when they were queued.
	Queued []*Call
	// InTransaction is set on those. They must not block.
	InTransaction bool

	// Gone ends when the client disconnects or is about to be closed. A command that waits for something must heed it,
	// and return its cause.
	Gone context.Context
	// Grow counts memory that the handler holds against the proxy's limit, until it returns. It fails with an error
	// for the client if there is no room. Any goroutine may call it.
	Grow func(bytes int) error
}

// Settings is what the policy says about the command, with From set to Primary where no replica may serve it.
func (c *Call) Settings() policy.Settings {
	settings := c.Policy.Decide(c.Client.Login.Identity.Name(), c.Command.Name, c.Route.Keys)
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
