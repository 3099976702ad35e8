package executor

import (
	"context"
	"slices"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
)

func mergeParts(parts planner.Parts, replies [][]resp.Value) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	switch parts.Merge {
	case planner.MergeSum:
		var sum int64
		for _, reply := range replies {
			sum += reply[0].Int()
		}
		return redcon.AppendInt(nil, sum)
	case planner.MergeArray:
		elements := make([][]byte, parts.Keys)
		for i, reply := range replies {
			for n, element := range reply[0].Elems() {
				elements[parts.Parts[i].Positions[n]] = element
			}
		}
		return array(elements)
	default:
		return redcon.AppendOK(nil)
	}
}

// mergeStreams joins replies to XREAD, each of which is null, or an array or a map of one stream.
func mergeStreams(replies [][]resp.Value) []byte {
	if failure := firstError(replies); failure != nil {
		return failure
	}
	var kind resp.Kind
	var streams [][]byte
	for _, reply := range replies {
		if count, body := reply[0].Body(); count > 0 {
			kind, streams = reply[0].Kind(), append(streams, body)
		}
	}
	if len(streams) == 0 {
		return replies[0][0]
	}
	return slices.Concat(append([][]byte{resp.AppendHeader(nil, kind, len(streams))}, streams...)...)
}

func array(elements [][]byte) []byte {
	return slices.Concat(append([][]byte{redcon.AppendArray(nil, len(elements))}, elements...)...)
}

// spread lets one slot go first. If that one declines or finds a syntax error, nothing has been written.
func (e *Executor) spread(ctx context.Context, call *client.Call, plan planner.Spread) ([]byte, error) {
	keys := make([]string, len(call.Route.Keys))
	for i, key := range call.Route.Keys {
		keys[i] = string(key)
	}
	endTurn, err := e.turns.Take(ctx, keys...)
	if err != nil {
		return nil, err
	}
	defer endTurn()

	first, err := e.firstToDecline(ctx, call, plan)
	if err != nil {
		return nil, err
	}
	requests := make([]nodes.Request, len(plan.Parts))
	for i := range plan.Parts {
		requests[i] = e.request(call, own(call), plan.Piece(i), true)
	}
	requests[0], requests[first] = requests[first], requests[0]
	reply, err := e.write(ctx, requests[0])
	if err == nil && reply.Int() != 1 {
		return reply, nil
	}
	var done progress
	done.note(slotName(requests[0].Slot), true, nodes.Result{Reply: reply, Err: err})
	if err == nil {
		for i, result := range e.cluster.DoAll(ctx, requests[1:]) {
			result.Reply = lastReply(requests[i+1], result.Reply)
			if result.Err == nil && result.Reply.Kind() == resp.Integer && result.Reply.Int() == 0 {
				result.Reply = resp.AppendError(nil, resp.Error("ERR another client has just created or deleted one of the keys"))
			}
			done.note(slotName(requests[i+1].Slot), true, result)
		}
	}
	return reply, done.err(call.Command.Title())
}

// firstToDecline returns a part whose keys do not meet the condition, or 0.
func (e *Executor) firstToDecline(ctx context.Context, call *client.Call, plan planner.Spread) (int, error) {
	if plan.Condition == planner.Always {
		return 0, nil
	}
	checks := make([]planner.Piece, len(plan.Parts))
	for i, part := range plan.Parts {
		checks[i] = planner.Piece{Slot: part.Slot, Commands: [][][]byte{resp.Command("EXISTS", part.Keys)}}
	}
	counts, err := e.read(ctx, call, checks)
	for i, count := range counts {
		wanted := 0
		if plan.Condition == planner.IfAllExist {
			wanted = len(plan.Parts[i].Keys)
		}
		if count[0].Err() != nil || count[0].Int() != int64(wanted) {
			return i, count[0].Err()
		}
	}
	return 0, err
}

func (e *Executor) firstOf(ctx context.Context, call *client.Call, plan planner.FirstOf) (reply []byte, err error) {
	for _, try := range plan.Tries {
		request := e.request(call, call.Client.Login, try, true)
		if call.Command.Blocking {
			// Inside MULTI it does not block.
			request.Args, request.Multi = nil, try.Commands
		}
		popped, err := e.write(ctx, request)
		if err != nil {
			return nil, err
		}
		if reply = popped; !popped.IsNull() {
			break
		}
	}
	return reply, nil
}
