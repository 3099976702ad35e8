package bitmap

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

var (
	storedBytes = metrics.PlanBytes.WithLabelValues("stored")

	// errSlotOpen is a slot in a key-by-key migration, where neither node takes
	// a new temporary key together with the destination.
	errSlotOpen = errors.New("the slot is being migrated")
	errConflict = errors.New("its slot is half migrated, and other clients keep writing the destination")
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
	return redcon.AppendInt(nil, int64(w.length))
}

// try runs the write once, as one command if it can. It returns a nil reply if a WATCH stopped it.
func (w write) try(conn *nodes.Conn, target nodes.Target, watched bool) ([]byte, error) {
	request := nodes.Request{Multi: w.Commands, Write: true}
	if len(w.Commands) == 1 && !watched {
		request.Args = w.Commands[0]
	}
	storedBytes.Add(float64(w.size()))
	reply, err := conn.Try(request, target.Asking)
	switch {
	case err != nil || reply.IsNull():
		return nil, err
	case reply.Err() != nil:
		return nil, withoutExecAbort(reply)
	case request.Args != nil:
		return w.reply([]resp.Value{reply}), nil
	}
	return w.reply(reply.Elems()), nil
}

// withoutExecAbort gives the cause alone, since the client sent no MULTI.
func withoutExecAbort(reply resp.Value) error {
	return resp.Error(strings.TrimPrefix(reply.Text(), "EXECABORT Transaction discarded because of: "))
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
func (r *runner) onPrimary(ctx context.Context, slot int, try func(*nodes.Conn, nodes.Target) error) error {
	return r.Cluster.OnSlot(ctx, slot, func(target nodes.Target) error {
		conn, err := r.Cluster.Borrow(ctx, target.Addr, nodes.Own(resp.RESP3))
		if err != nil {
			return err
		}
		defer conn.Release()
		return try(conn, target)
	})
}

// store returns errSlotOpen if the slot is open and other keys than the destination stay in it.
func (r *runner) store(ctx context.Context, plan *planner.Bitop, q *query, staying planner.Staying) ([]byte, error) {
	w := newWrite(plan, q)
	sent, err := r.upload(ctx, plan.Slot, w)
	if err != nil {
		return nil, err
	}
	if sent.uploads != nil {
		reply, err := r.storeAtOnce(ctx, plan.Slot, sent)
		if err != nil {
			r.discard(ctx, sent)
		}
		if !errors.Is(err, errSlotOpen) {
			return reply, err
		}
	}
	for deadline := time.Now().Add(r.Cluster.Timeout()); ; {
		reply, err := r.storeAtOnce(ctx, plan.Slot, w)
		if !errors.Is(err, errSlotOpen) || staying == planner.SlotStays {
			return reply, err
		}
		// Other writers can win every race, so the slot is tried again: its migration may be over.
		if reply, err = r.storeWatched(ctx, plan, q); reply != nil || err != nil {
			return reply, err
		}
		if time.Now().After(deadline) {
			return nil, nodes.Unserved(plan.Slot, errConflict)
		}
	}
}

func (r *runner) storeAtOnce(ctx context.Context, slot int, w write) (reply []byte, err error) {
	err = r.onPrimary(ctx, slot, func(conn *nodes.Conn, target nodes.Target) (err error) {
		reply, err = w.try(conn, target, false)
		if refusal, ok := errors.AsType[resp.Error](err); ok && (w.FromShard || w.uploads != nil) {
			if nodes.ParseBounce(refusal, target.Addr).Kind == nodes.Ask || strings.Contains(string(refusal), "TRYAGAIN") {
				return errSlotOpen
			}
		}
		return err
	})
	return reply, err
}

// watchedFor is how long storeWatched keeps trying.
const watchedFor = 100 * time.Millisecond

// storeWatched finishes a formula whose only key is the destination, without a
// temporary key: it reads the destination, and replaces it if nobody else has.
// Its reply is nil if somebody always had.
func (r *runner) storeWatched(ctx context.Context, plan *planner.Bitop, q *query) (reply []byte, err error) {
	err = r.onPrimary(ctx, plan.Slot, func(conn *nodes.Conn, target nodes.Target) (err error) {
		for start := time.Now(); reply == nil && err == nil && time.Since(start) < watchedFor; {
			reply, err = r.replace(conn, target, plan, q)
		}
		if err != nil {
			conn.Close() // it may still be watching
		}
		return err
	})
	return reply, err
}

func (r *runner) replace(conn *nodes.Conn, target nodes.Target, plan *planner.Bitop, q *query) ([]byte, error) {
	at := place{asking: target.Asking}
	at.send(conn, []byte("WATCH"), plan.Destination)
	at.send(conn, get, plan.Destination)
	if err := conn.Flush(); err != nil {
		return nil, conn.Fail(err)
	}
	var (
		length int
		other  resp.Value
		err    error
	)
	for range 2 {
		if length, other, err = at.receive(conn); err != nil {
			return nil, err
		} else if other.Err() != nil {
			return nil, other.Err()
		}
	}

	size := max(length, bitmap.Longest(q.operands(&plan.Formula, nil)))
	if !r.Budget.Charge(memory.Footprint(size)) {
		return nil, resp.Error("ERR the destination's slot is half migrated, and the proxy has no memory free to read the destination; " +
			"finish the migration, or raise --memory")
	}
	defer r.Budget.Refund(memory.Footprint(size))
	buffer, err := r.Budget.Alloc(size)
	if err != nil {
		return nil, err
	}
	defer r.Budget.Free(buffer)
	if _, err = io.ReadFull(conn, buffer[:length]); err == nil && other == nil {
		err = conn.EndBulk()
	}
	if err != nil {
		return nil, conn.Fail(err)
	}
	fetchedBytes.Add(float64(length))
	result := bitmap.Op(plan.Op).Apply(buffer, q.operands(&plan.Formula, buffer[:length]))
	return write{Stores: plan.StoreResult(result), length: len(result)}.try(conn, target, true)
}
