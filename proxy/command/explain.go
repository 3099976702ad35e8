package command

import (
	"cmp"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

// explain answers BITSPAN.EXPLAIN command [arg ...], and BITSPAN.EXPLAIN MULTI command [arg ...] [; command ...].
func (r *Registry) explain(run *engine.Run, outer *client.Call) ([]byte, error) {
	call, err := subject(outer)
	if err == nil {
		err = run.Check(call.StandIns()...)
	}
	if err != nil {
		return nil, err
	}
	var places []string
	for each := range call.All {
		if each.Command.Script {
			place, err := r.Scripts.Explain(run, each)
			if err != nil {
				return nil, err
			}
			places = append(places, place)
		}
	}
	steps, err := run.Explain(outer.Args, func(run *engine.Run) ([]byte, error) { return r.describe(run, call) })
	if refusal := resp.OwnReply(err); refusal != "" {
		steps, call.Route.Kind = append(steps, planner.Step{Text: "Refuse: " + string(refusal), Slot: planner.NoSlot}), planner.Refused
	} else if err != nil {
		return nil, err
	}
	if call.Queued != nil && call.Route.Kind != planner.Refused {
		steps = []planner.Step{{Text: "Transaction", Slot: planner.NoSlot, Inputs: steps}}
	}
	var lines []string
	for _, step := range steps {
		lines = append(lines, planner.Explain(step, run.Map())...)
	}
	return resp.AppendCommand(nil, resp.Command(lines, places, r.Annotate(call))), nil
}

// describe runs a command's plan if it has one. Other handlers have effects beside their steps, and are only named.
func (r *Registry) describe(run *engine.Run, call *client.Call) ([]byte, error) {
	for each := range call.All {
		if each.Route.Kind == planner.Refused {
			return nil, resp.Error(each.Route.Refusal)
		}
	}
	line := planner.Step{Text: "Handle " + run.Show(call.Args), Slot: call.Route.Slot}
	switch c := call.Command; {
	case call.Queued != nil:
		return r.Exec(run, call)
	case call.Route.Kind == planner.Forward:
		line.Text = "Send " + run.Show(call.Args)
		if line.Slot == planner.NoSlot {
			line.Notes = []string{"shard=any"}
		}
	case call.Route.Kind == planner.Scatter:
		line.Text = "Side by side"
		for _, part := range planner.SplitBySlot(c, call.Args).Parts {
			line.Inputs = append(line.Inputs, planner.Step{Text: "Send " + run.Show(part.Args), Slot: part.Slot})
		}
	case call.Route.Kind == planner.Planned && (call.UsesKeys() || c.Script):
		reply, err := r.runAllowed(run, call)
		return nil, cmp.Or(err, resp.Value(reply).Err())
	case c.Class == planner.ClassKeyspace:
		line.Text, line.Notes = "Broadcast "+run.Show(call.Args), []string{"shard=all"}
	}
	run.Note(line)
	return nil, nil
}

// subject makes the call that is to be explained.
func subject(outer *client.Call) (*client.Call, error) {
	if len(outer.Args) == 2 || !resp.Is(outer.Args[1], "multi") {
		return derive(outer, outer.Args[1:])
	}
	exec, err := derive(outer, resp.Command("EXEC"))
	if err != nil {
		return nil, err
	}
	exec.Queued = []*client.Call{}
	for rest := outer.Args[2:]; len(rest) > 0; {
		end := slices.IndexFunc(rest, func(arg []byte) bool { return string(arg) == ";" })
		if end < 0 {
			end = len(rest)
		}
		if end > 0 {
			call, err := derive(outer, rest[:end])
			if err != nil {
				return nil, err
			}
			call.InTransaction = true
			exec.Queued = append(exec.Queued, call)
		}
		rest = rest[min(end+1, len(rest)):]
	}
	return exec, nil
}

func derive(outer *client.Call, args resp.Args) (*client.Call, error) {
	command, refusal := outer.Table.Lookup(args)
	if refusal != "" {
		return nil, resp.Error(refusal)
	}
	call := *outer
	call.Command, call.Args, call.Route, call.InTransaction = command, args, command.Route(args, nil), false
	if refusal := command.CheckBitOffset(args, call.Settings().MaxBitOffset); refusal != "" && call.Policy.LimitsOffsets() {
		call.Route.Kind, call.Route.Refusal = planner.Refused, refusal
	}
	return &call, nil
}
