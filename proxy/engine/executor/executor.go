// Package executor runs the commands that are more than forwarding: the planner's plans over several slots,
// transactions, and whatever has a handler. It blocks its caller, and never touches a shared link.
package executor

import (
	"context"
	"fmt"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

// Config is what an Executor works with.
type Config struct {
	Cluster *nodes.Cluster
	// Turns is the proxy's one set of turns on destinations.
	Turns *scratch.Turns
	// Budget counts what Recover holds. A command's memory is counted by its call.
	Budget *memory.Budget
}

// Executor runs commands. Register everything before the first Run; any goroutine may use it after that.
type Executor struct {
	cluster *nodes.Cluster
	turns   *scratch.Turns
	budget  *memory.Budget

	handlers   map[string]client.Handler
	describers map[string]Describer
	annotators []func(*client.Call) []string
	stageBitop Stager
}

// Stager prepares BITOPs of a transaction, whose ACL has been judged and whose turns have come: it reads the sources
// outside each destination's slot. An error aborts the transaction.
type Stager func(ctx context.Context, calls []*client.Call) (Bitops, error)

// Bitops is what a Stager has prepared, in the order of its calls.
type Bitops interface {
	// Commands take the place of a BITOP in its destination's MULTI. There may be none.
	Commands(i int) [][][]byte
	// Reply makes a BITOP's reply from the replies to its Commands.
	Reply(i int, replies []resp.Value) []byte
	Release()
}

// New makes an Executor that has the handlers of transactions and of BITSPAN.EXPLAIN.
func New(config Config) *Executor {
	e := &Executor{cluster: config.Cluster, turns: config.Turns, budget: config.Budget, describers: map[string]Describer{}}
	e.handlers = map[string]client.Handler{"exec": e.exec, "watch": e.watch, "unwatch": unwatch, "bitspan.explain": e.explain}
	return e
}

// Handle gives a command, by its [planner.Command] name, to a handler.
func (e *Executor) Handle(name string, handler client.Handler) { e.handlers[name] = handler }

// StageBitop names what prepares the BITOPs of a transaction.
func (e *Executor) StageBitop(stage Stager) { e.stageBitop = stage }

// Run runs any command that a session does not forward, split or refuse. It is a [client.Handler].
func (e *Executor) Run(ctx context.Context, call *client.Call) ([]byte, error) {
	if handler := e.handlers[call.Command.Name]; handler != nil {
		return handler(ctx, call)
	}
	return e.run(ctx, call, choose(call))
}

// Move tries once, without blocking, to move a value between two slots, if the policy and the ACL allow it. The
// reply is null when the source of a BLMOVE or a BRPOPLPUSH is empty.
func (e *Executor) Move(ctx context.Context, call *client.Call) ([]byte, error) {
	return e.run(ctx, call, choose(call))
}

func statement(call *client.Call) planner.Statement {
	return planner.Statement{Command: call.Command, Args: call.Args, Route: call.Route}
}

func splits(call *client.Call) bool { return call.Settings().Transactions == policy.Split }

func choose(call *client.Call) planner.Plan { return planner.Choose(statement(call), splits(call)) }

// run returns Redis's own errors as replies. Its error is a refusal, or a failure of the plan.
func (e *Executor) run(ctx context.Context, call *client.Call, plan planner.Plan) ([]byte, error) {
	switch plan := plan.(type) {
	case planner.Refusal:
		return nil, resp.Error(plan)
	case planner.Delegate:
		if handler := e.handlers[call.Command.Name]; handler != nil {
			return handler(ctx, call)
		}
		return nil, unsupported(call)
	}

	if err := e.judge(ctx, call); err != nil {
		return nil, err
	}
	switch plan := plan.(type) {
	case planner.Send: // of an Unchecked command, since a session forwards the others
		return e.write(ctx, e.request(call, own(call), plan.Pieces()[0], call.Command.Write))
	case planner.Sets:
		return e.sets(ctx, call, plan)
	case planner.Gather:
		return e.gather(ctx, call, plan)
	case planner.Move:
		return e.move(ctx, call, plan)
	case planner.Spread:
		return e.spread(ctx, call, plan)
	case planner.FirstOf:
		return e.firstOf(ctx, call, plan)
	}
	return nil, unsupported(call)
}

// judge asks Redis whether the caller may run a command, before its steps run as the proxy's own user.
func (e *Executor) judge(ctx context.Context, call *client.Call) error {
	switch {
	case call.InTransaction: // EXEC has asked
		return nil
	case call.Command.Unchecked:
		return e.cluster.Permitted(ctx, call.Client.Login.Identity, call.Args)
	}
	return e.cluster.Judge(ctx, call.Client.Login, call.Args)
}

func unsupported(call *client.Call) error {
	where := ""
	if call.InTransaction {
		where = " inside a transaction"
	} else if call.Route.CrossSlot() {
		where = " across slots"
	}
	return fmt.Errorf("bitspan does not run %s%s", call.Command.Title(), where)
}

// own is the login for the steps of a call that has been judged.
func own(call *client.Call) nodes.Login { return nodes.Own(call.Client.Login.Proto) }

func (e *Executor) request(call *client.Call, login nodes.Login, piece planner.Piece, write bool) nodes.Request {
	request := nodes.Request{Slot: e.someSlot(piece.Slot), Login: login, Write: write, Script: call.Command.Script, Grow: call.Grow}
	if len(piece.Commands) == 1 {
		request.Args = piece.Commands[0]
	} else {
		request.Multi = piece.Commands
	}
	return request
}

// someSlot turns NoSlot into a slot whose owner seems to be up.
func (e *Executor) someSlot(slot int) int {
	if slot != planner.NoSlot {
		return slot
	}
	for _, shard := range e.cluster.Map().Shards() {
		if !shard.Primary.Failing && len(shard.Ranges) > 0 {
			return shard.Ranges[0].First
		}
	}
	return 0
}

// write runs a request, and returns the reply to its last command.
func (e *Executor) write(ctx context.Context, request nodes.Request) (resp.Value, error) {
	reply, err := e.cluster.Do(ctx, request)
	return lastReply(request, reply), err
}

func lastReply(request nodes.Request, reply resp.Value) resp.Value {
	if request.Multi == nil || reply.Kind() != resp.Array {
		return reply
	}
	return reply.Elems()[len(request.Multi)-1]
}

// read runs pieces that change nothing, side by side, and returns the replies to each one's commands.
func (e *Executor) read(ctx context.Context, call *client.Call, pieces []planner.Piece) ([][]resp.Value, error) {
	requests := make([]nodes.Request, len(pieces))
	for i, piece := range pieces {
		requests[i] = e.request(call, own(call), piece, false)
	}
	replies := make([][]resp.Value, len(pieces))
	for i, result := range e.cluster.DoAll(ctx, requests) {
		if result.Err != nil {
			return nil, result.Err
		}
		if replies[i] = []resp.Value{result.Reply}; requests[i].Multi != nil && result.Reply.Err() == nil {
			replies[i] = result.Reply.Elems()
		}
	}
	return replies, nil
}

// firstError returns the first of the replies that is an error, or nil.
func firstError(replies [][]resp.Value) resp.Value {
	for _, piece := range replies {
		for _, reply := range piece {
			if reply.Err() != nil {
				return reply
			}
		}
	}
	return nil
}
