package executor

import (
	"context"
	"errors"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// undoTime bounds how long a client waits for a failed move to be undone. Recover does the rest.
const undoTime = time.Second

const wrongType = resp.Error("WRONGTYPE Operation against a key holding the wrong kind of value")

func (e *Executor) move(ctx context.Context, call *client.Call, plan planner.Move) ([]byte, error) {
	endTurn, err := e.turns.Take(ctx, string(plan.Source), string(plan.Destination))
	if err != nil {
		return nil, err
	}
	defer endTurn()

	types, err := e.read(ctx, call, onEach("TYPE", [][]byte{plan.Source, plan.Destination}, nil))
	if failure := firstError(types); err != nil || failure != nil {
		return failure, err
	}
	if reply := foregone(call, plan, types[0][0].Text(), types[1][0].Text()); reply != nil {
		return reply, nil
	}

	t, err := e.openTransfer(ctx, call, plan)
	if errors.Is(err, errOpenedLate) { // as it is after a failover
		t, err = e.openTransfer(ctx, call, plan)
	}
	if err != nil {
		return nil, err
	}

	// Taking the value out gives the same reply as the whole move.
	reply, value, err := t.park(ctx)
	if err == nil && len(value.payload) == 0 {
		_ = t.close(ctx) // what is left, Recover removes
		if reply.IsNull() {
			return nothingToMove(call, plan), nil
		}
		return reply, nil
	}
	var outcome delivery
	if err == nil {
		outcome, err = t.deliver(ctx, plan, value)
	}
	if err != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, undoTime)
		defer cancel()
		var unsettled error
		if outcome, unsettled = t.cancel(ctx); unsettled != nil {
			return nil, t.unfinished(err)
		}
	}
	return t.conclude(ctx, call, reply, outcome, err)
}

var errOpenedLate = errors.New("the nodes answer too slowly to move a value safely, and the command changed nothing")

func (e *Executor) openTransfer(ctx context.Context, call *client.Call, plan planner.Move) (*transfer, error) {
	t := newTransfer(e.cluster, plan, call.Grow)
	err := t.open(ctx)
	if err == nil && time.Since(t.opened) > abandonedAfter/2 {
		// A recovery may have closed the transfer before these tickets were issued, and would not look at it again.
		err = errOpenedLate
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(ctx, undoTime)
		defer cancel()
		_ = t.close(ctx) // what is left, Recover removes
	}
	return t, err
}

// conclude cleans up after the delivery, and words the move's reply.
func (t *transfer) conclude(ctx context.Context, call *client.Call, reply []byte, outcome delivery, cause error) ([]byte, error) {
	putBack, err := t.settle(ctx, outcome.delivered)
	switch {
	case outcome.delivered && reply != nil:
		return reply, nil
	case err != nil:
		return nil, t.unfinished(err)
	case outcome.delivered, !putBack && time.Since(t.opened) > abandonedAfter:
		return nil, resp.Error("ERR the move took so long that a recovery finished or undid it; the value is in one of the two keys")
	case cause != nil:
		return nil, cause
	case !putBack:
		return nothingToMove(call, t.move), nil // it expired, or was flushed, while it was parked
	case outcome.refusal != nil:
		return outcome.refusal, nil
	}
	return nil, resp.Error("ERR the move took too long, and was undone")
}

func (t *transfer) unfinished(cause error) error {
	return nodes.Failure(nodes.Unknown, cause, "%s was cut short, and may or may not have run. The value is not lost: it is in the source, "+
		"in the destination, or parked in %s until a proxy finishes or undoes the move. The cause: %s", t.move.Verb, t.parked, inQuotes(cause))
}

// foregone returns the reply of a move that the types of its keys decide, or nil.
func foregone(call *client.Call, plan planner.Move, source, destination string) []byte {
	wanted := map[string]string{"LMOVE": "list", "SMOVE": "set"}[plan.Verb]
	switch {
	case source == "none":
		return nothingToMove(call, plan)
	case wanted != "" && (source != wanted || destination != wanted && destination != "none"):
		return resp.AppendError(nil, wrongType)
	case plan.Verb == "RENAMENX" && destination != "none":
		return redcon.AppendInt(nil, 0)
	}
	return nil
}

func nothingToMove(call *client.Call, plan planner.Move) []byte {
	switch plan.Verb {
	case "LMOVE":
		return call.Client.Login.Proto.AppendNull(nil)
	case "SMOVE":
		return redcon.AppendInt(nil, 0)
	}
	return redcon.AppendError(nil, "ERR no such key")
}
