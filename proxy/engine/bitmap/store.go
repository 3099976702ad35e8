package bitmap

import (
	"context"
	"errors"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

var (
	storedBytes = metrics.PlanBytes.WithLabelValues("stored")

	// errSlotOpen is a slot in a key-by-key migration, where neither node takes
	// a new temporary key together with the destination.
	errSlotOpen = errors.New("the slot is being migrated")
)

// write is the commands that store a BITOP whose sources have been combined.
type write struct {
	planner.Stores
	// length is that of the result, if the proxy has worked it out.
	length int
	// uploads are the temporary keys that values were sent ahead to, and guards the commands that check them.
	uploads []string
	guards  []int
}

func newWrite(plan *planner.Bitop, q *query) write {
	if plan.OnShard() {
		return write{Stores: plan.StoreOnShard(q.values, func() []byte { return []byte(scratch.Key(plan.Slot)) })}
	}
	operands := q.operands(&plan.Formula, nil)
	result := operands[0]
	if op := bitmap.Op(plan.Op); !op.IsIdentity(len(operands)) {
		result = op.Apply(result, operands)
	}
	return write{Stores: plan.StoreResult(result), length: len(result)}
}

// reply gives the BITOP's reply, from those to the write's commands.
func (w write) reply(replies []resp.Value) []byte {
	if w.lostUpload(replies) {
		return resp.AppendError(nil, errUploadLost)
	}
	if answer := replies[w.Answer]; w.FromShard || answer.Err() != nil {
		return answer
	}
	return resp.AppendInt(nil, int64(w.length))
}

// withoutExecAbort gives the cause alone, since the client sent no MULTI.
func withoutExecAbort(reply resp.Value) error {
	return nodes.WithoutExecAbort(resp.Error(reply.Bytes()))
}

// size is the bytes of the values that the commands carry.
func (w write) size() (size int) {
	for _, args := range w.Commands {
		if string(args[0]) == "SET" {
			size += len(args[2])
		}
	}
	return size
}

// onPrimary lends try a link to whichever node has the slot.
func (r *runner) onPrimary(ctx context.Context, slot int, try func(*link.Stream, nodes.Place) error) error {
	return r.Cluster.OnSlot(ctx, slot, func(ctx context.Context, target nodes.Place) error {
		conn, err := r.Cluster.Borrow(ctx, target.Addr, link.Own(resp.RESP3))
		if err != nil {
			return err
		}
		defer conn.Release()
		return try(conn, target)
	})
}
