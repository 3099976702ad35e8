package executor

import (
	"context"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

// Describer returns the plan that a command's handler would run. It writes nothing.
type Describer func(ctx context.Context, call *client.Call) (planner.Plan, error)

// Describe names what explains a command that has a handler. The ACL has been checked by then, except for the
// proxy's own commands.
func (e *Executor) Describe(name string, describe Describer) { e.describers[name] = describe }

// Annotate adds lines below the plan of every command that BITSPAN.EXPLAIN explains.
func (e *Executor) Annotate(lines func(*client.Call) []string) {
	e.annotators = append(e.annotators, lines)
}

// explain answers BITSPAN.EXPLAIN command [arg ...], and BITSPAN.EXPLAIN MULTI command [arg ...] [; command ...].
func (e *Executor) explain(ctx context.Context, call *client.Call) ([]byte, error) {
	explain := e.explainCommand
	if len(call.Args) > 2 && planner.Is(call.Args[1], "multi") {
		explain = e.explainTransaction
	}
	lines, err := explain(ctx, call)
	if err != nil {
		return nil, err
	}
	reply := redcon.AppendArray(nil, len(lines))
	for _, line := range lines {
		reply = redcon.AppendBulkString(reply, line)
	}
	return reply, nil
}

func (e *Executor) explainCommand(ctx context.Context, outer *client.Call) ([]string, error) {
	call, err := subject(outer, outer.Args[1:])
	if err == nil {
		err = e.permitAll(ctx, outer, []*client.Call{call})
	}
	if err != nil {
		return nil, err
	}
	plan := choose(call)
	if _, delegated := plan.(planner.Delegate); delegated && e.describers[call.Command.Name] != nil {
		if plan, err = e.describers[call.Command.Name](ctx, call); err != nil {
			return nil, err
		}
	}
	lines := planner.Explain(plan, e.cluster.Map())
	if _, refused := plan.(planner.Refusal); refused {
		call.Route.Kind = planner.Refused
	}
	for _, annotate := range e.annotators {
		lines = append(lines, annotate(call)...)
	}
	return lines, nil
}

func (e *Executor) explainTransaction(ctx context.Context, outer *client.Call) ([]string, error) {
	var queued []*client.Call
	for rest := outer.Args[2:]; len(rest) > 0; {
		end := slices.IndexFunc(rest, func(arg []byte) bool { return string(arg) == ";" })
		if end < 0 {
			end = len(rest)
		}
		if end > 0 {
			call, err := subject(outer, rest[:end])
			if err != nil {
				return nil, err
			}
			if call.Route.Kind == planner.Refused {
				return planner.Explain(planner.Refusal(call.Route.Refusal), e.cluster.Map()), nil
			}
			queued = append(queued, call)
		}
		rest = rest[min(end+1, len(rest)):]
	}
	if err := e.permitAll(ctx, outer, queued); err != nil {
		return nil, err
	}
	return planner.Explain(planTransaction(queued, watchOf(outer.Client)), e.cluster.Map()), nil
}

// subject makes the call that is to be explained.
func subject(outer *client.Call, args [][]byte) (*client.Call, error) {
	command, refusal := outer.Table.Lookup(args)
	if refusal != "" {
		return nil, resp.Error(refusal)
	}
	call := *outer
	call.Command, call.Args, call.Route = command, args, command.Route(args, nil)
	if refusal := command.CheckBitOffset(args, call.Settings().MaxBitOffset); refusal != "" && call.Policy.LimitsOffsets() {
		call.Route.Kind, call.Route.Refusal = planner.Refused, refusal
	}
	return &call, nil
}
