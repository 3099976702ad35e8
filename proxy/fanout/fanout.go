// Package fanout sends commands to every primary, or to every node. It never gives a partial answer.
package fanout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// Request is what each node is sent.
type Request struct {
	Login    nodes.Login
	Commands [][][]byte
	// Write keeps the commands from being sent again when their outcome is unknown.
	Write bool
	// Strict makes Nodes insist on the nodes that the cluster has flagged as failed, too.
	Strict bool
}

// For is the request that runs a call as the proxy's own user. The call must have passed Guard.
func For(call *client.Call) Request {
	return Request{Login: nodes.Own(call.Client.Login.Proto), Commands: [][][]byte{call.Args}}
}

// Change is For, for a command that changes something.
func Change(call *client.Call) Request {
	request := For(call)
	request.Write = true
	return request
}

// Guard returns handlers that run only for callers whom the ACL allows the command.
func Guard(c *nodes.Cluster, handlers map[string]client.Handler) map[string]client.Handler {
	guarded := make(map[string]client.Handler, len(handlers))
	for name, handler := range handlers {
		guarded[name] = func(ctx context.Context, call *client.Call) ([]byte, error) {
			if err := c.Permitted(ctx, call.Client.Login.Identity, call.Args); err != nil {
				return nil, err
			}
			return handler(ctx, call)
		}
	}
	return guarded
}

// Answer is one node's replies.
type Answer struct {
	Node slotmap.Node
	// Owner says that the node is a primary with slots.
	Owner   bool
	Replies []resp.Value
}

// Answers are in the order of the slot map.
type Answers []Answer

// Err is nil if no node refused the first command, and the nodes' own error if all did.
func (a Answers) Err() error {
	refusals := slices.DeleteFunc(slices.Clone(a), func(answer Answer) bool { return answer.Replies[0].Err() == nil })
	switch len(refusals) {
	case 0:
		return nil
	case len(a):
		return a[0].Replies[0].Err()
	}
	return fmt.Errorf("the command ran on only %d of %d nodes; %s said: %s",
		len(a)-len(refusals), len(a), refusals[0].Node.Addr, refusals[0].Replies[0].Text())
}

// Sum adds up the replies to the first command.
func (a Answers) Sum() (sum int64) {
	for _, answer := range a {
		sum += answer.Replies[0].Int()
	}
	return sum
}

// Agreed turns the result of Primaries or Nodes into the reply that all nodes gave to the first command.
func Agreed(answers Answers, err error) ([]byte, error) {
	if err == nil {
		err = answers.Err()
	}
	if err != nil {
		return nil, err
	}
	return answers[0].Replies[0], nil
}

// target is a node to ask. An optional one is left out if it cannot be reached.
type target struct {
	node            slotmap.Node
	owner, optional bool
}

// Primaries asks every primary, and waits out a failover. One without slots is left out if it does not answer: it is
// most likely a dead one that has been replaced.
func Primaries(ctx context.Context, c *nodes.Cluster, request Request) (Answers, error) {
	return gather(ctx, c, request, true, func(shard slotmap.Shard) []target {
		owner := len(shard.Ranges) > 0
		if !owner && shard.Primary.Failing {
			return nil
		}
		return []target{{shard.Primary, owner, !owner}}
	})
}

// Nodes asks primaries and replicas. It leaves out those that own no slots and are flagged as failed, unless the
// request is Strict.
func Nodes(ctx context.Context, c *nodes.Cluster, request Request) (Answers, error) {
	return gather(ctx, c, request, false, func(shard slotmap.Shard) []target {
		targets := []target{{node: shard.Primary, owner: len(shard.Ranges) > 0}}
		for _, replica := range shard.Replicas {
			targets = append(targets, target{node: replica})
		}
		return slices.DeleteFunc(targets, func(t target) bool { return t.node.Failing && !t.owner && !request.Strict })
	})
}

// gather asks until it has an answer from each target of the latest map.
func gather(ctx context.Context, c *nodes.Cluster, request Request, primaries bool, targets func(slotmap.Shard) []target) (Answers, error) {
	replies := map[string][]resp.Value{} // by address; nil for a node that is left out
	deadline := time.Now().Add(c.Timeout())
	for {
		var (
			m       = c.Map()
			answers Answers
			pending []target
		)
		for _, shard := range m.All() {
			for _, t := range targets(shard) {
				if got, asked := replies[t.node.Addr]; got != nil {
					answers = append(answers, Answer{t.node, t.owner, got})
				} else if !asked || !t.optional {
					pending = append(pending, t)
				}
			}
		}
		var setback error
		switch {
		case !m.Complete():
			setback = errors.New("some slots have no owner")
		case len(pending) == 0:
			return answers, nil
		default:
			var fatal error
			if setback, fatal = round(ctx, c, request, primaries, pending, replies); fatal != nil {
				return nil, fatal
			}
		}
		if setback == nil {
			continue
		}
		c.Suspect()
		if dead := failedNode(pending, setback); dead != "" && len(replies) > 0 {
			return nil, nodes.Failure(nodes.PartRan, nil, "the command ran on only some nodes, because the cluster flags %s as failed; "+
				"start that node or remove it with CLUSTER FORGET, and send the command again", dead)
		}
		if err := nodes.Pause(ctx); err != nil {
			return nil, err
		}
		switch {
		case time.Now().Before(deadline):
		case request.Write && len(replies) > 0:
			return nil, nodes.Failure(nodes.PartRan, setback, "the command ran on only some nodes, so send it again (%v)", setback)
		default:
			return nil, nodes.Unserved(-1, setback)
		}
	}
}

// failedNode is the address that caused a setback, if no failover will take that node's place.
func failedNode(targets []target, setback error) string {
	for _, t := range targets {
		if t.node.Failing && !t.owner && t.node.Addr == nodes.SilentNode(setback) {
			return t.node.Addr
		}
	}
	return ""
}

// round asks the targets side by side. A setback may pass.
func round(ctx context.Context, c *nodes.Cluster, request Request, primaries bool, targets []target, replies map[string][]resp.Value) (setback, fatal error) {
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	for _, t := range targets {
		asking.Go(func() {
			got, err := ask(ctx, c, t.node.Addr, request, primaries)
			mu.Lock()
			defer mu.Unlock()
			broken, passing := errors.AsType[*nodes.LinkError](err)
			switch {
			case err == nil || t.optional && passing:
				replies[t.node.Addr] = got
			case !passing:
				fatal = err
			case broken.Sent && request.Write:
				c.Suspect()
				fatal = nodes.UnknownOutcome(err)
			default:
				setback = err
			}
		})
	}
	asking.Wait()
	return setback, fatal
}

func ask(ctx context.Context, c *nodes.Cluster, addr string, request Request, primary bool) ([]resp.Value, error) {
	commands := request.Commands
	if primary {
		// A command without keys is never redirected, so nothing else would tell of a failover.
		commands = append(slices.Clip(commands), resp.Command("ROLE"))
	}
	replies, err := c.Ask(ctx, addr, request.Login, commands...)
	if err != nil {
		return nil, err
	}
	if role := replies[len(replies)-1].Elems(); primary && len(role) > 0 && role[0].Text() != "master" {
		return nil, &nodes.LinkError{Addr: addr, Err: errors.New("it is no longer a primary")}
	}
	if replies[0].Err() != nil && nodes.ParseBounce(resp.Error(replies[0].Bytes()), addr).Kind == nodes.Later {
		return nil, &nodes.LinkError{Addr: addr, Err: errors.New("it does not serve yet")}
	}
	return replies[:len(request.Commands)], nil
}
