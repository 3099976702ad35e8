package bitmap

import (
	"context"
	"fmt"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

// A reply sits in its node's memory until it has been read. Two keep a link
// busy; more are asked for only while they are small in all.
const (
	repliesInFlight = 2
	bytesInFlight   = 2 << 20
)

var get = []byte("GET")

// tornError is a value that broke off after part of it had been combined. The
// rest of that value cannot be had, so the plan has to start again.
type tornError struct {
	slot  int
	cause error
}

func (e *tornError) Error() string { return "a value broke off: " + e.cause.Error() }

// grownError is a value that has outgrown the plan's memory since the survey.
type grownError struct{ length int }

func (e *grownError) Error() string { return fmt.Sprintf("a source has grown to %d bytes", e.length) }

// transfer streams one value from a node to a sink: that of its one source or,
// if it has several, their combination, which the node works out.
type transfer struct {
	errand
	sources []*source
	op      bitmap.Op
	sink    sink
	size    int
	// draft, if not nil, is room in the cache for a copy.
	draft *cache.Value

	// declined says that the node did not combine the sources, as when it takes no writes.
	declined bool
	// faithful says that the value is that of the sources' versions, unless those have ended.
	faithful bool
}

func newTransfer(op bitmap.Op, sources []*source, to sink) *transfer {
	t := &transfer{errand: errand{slot: sources[0].slot, at: sources[0].at}, sources: sources, op: op, sink: to}
	for _, s := range sources {
		t.size = max(t.size, s.size)
	}
	return t
}

// transfer runs the transfers, each link through a buffer of the given size. It
// returns them, with those that were declined replaced by plain fetches.
func (r *runner) transfer(ctx context.Context, transfers []*transfer, buffer int) ([]*transfer, error) {
	visit := func(ctx context.Context, at place, batch []*transfer) error { return r.stream(ctx, at, batch, buffer) }
	var finished []*transfer
	for len(transfers) > 0 {
		if err := spread(ctx, r, transfers, visit); err != nil {
			return nil, err
		}
		var fetches []*transfer
		for _, t := range transfers {
			switch {
			case t.refusal != nil:
				return nil, sourceError{t.refusal}
			case t.declined:
				for i := range t.sources {
					fetches = append(fetches, newTransfer(t.op, t.sources[i:i+1], t.sink))
				}
			default:
				finished = append(finished, t)
			}
		}
		transfers = fetches
	}
	return finished, nil
}

func (r *runner) stream(ctx context.Context, at place, transfers []*transfer, bufferSize int) error {
	buffer, err := r.Budget.Alloc(bufferSize)
	if err != nil {
		return err
	}
	defer r.Budget.Free(buffer)
	conn, err := r.borrow(ctx, at)
	if err != nil {
		return err
	}
	defer conn.Release()

	sent, awaited := 0, 0
	for i, t := range transfers {
		for ; sent < len(transfers); sent++ {
			next := transfers[sent]
			if sent-i >= repliesInFlight && (awaited+next.size > bytesInFlight || sent-i >= surveyBatch) {
				break
			}
			next.send(conn)
			awaited += next.size
		}
		if err := conn.Flush(); err != nil {
			return conn.Fail(err)
		}
		receive := t.receiveValue
		if len(t.sources) > 1 {
			receive = t.receivePushdown
		}
		if err := receive(conn, buffer); err != nil {
			conn.Close()
			return err
		}
		awaited -= t.size
	}
	return nil
}

// pushdownPreludes counts the replies to MULTI and to the three queued commands.
const pushdownPreludes = 4

func (t *transfer) send(conn *link.Stream) {
	if len(t.sources) == 1 {
		t.at.send(conn, get, t.sources[0].Key)
		return
	}
	// A node that is importing the slot declines this with or without ASKING.
	t.at.asking = false
	partial := scratch.Key(t.slot)
	combine := resp.Command("BITOP", string(t.op), partial)
	for _, s := range t.sources {
		combine = append(combine, s.Key)
	}
	conn.Send(resp.Command("MULTI"))
	conn.Send(combine)
	conn.Send(resp.Command("GET", partial))
	conn.Send(resp.Command("UNLINK", partial))
	conn.Send(resp.Command("EXEC"))
}

func (t *transfer) receivePushdown(conn *link.Stream, buffer []byte) error {
	for range pushdownPreludes {
		if _, err := conn.Value(nil); err != nil {
			return conn.Fail(err)
		}
	}
	kind, err := conn.Peek()
	if err == nil && kind == resp.Array {
		_, err = conn.Header()
	}
	var first resp.Value // BITOP's reply, or the refusal of EXEC
	if err == nil {
		first, err = conn.Value(nil)
	}
	switch {
	case err != nil:
		return conn.Fail(err)
	case kind != resp.Array:
		t.done, t.declined = true, true
		metrics.Pushdowns.WithLabelValues("declined").Inc()
		return nil
	case first.Err() != nil:
		return sourceError{first.Err()}
	}
	if err := t.receiveValue(conn, buffer); err != nil {
		return err
	}
	metrics.Pushdowns.WithLabelValues("ok").Inc()
	if _, err := conn.Value(nil); err != nil {
		return conn.Fail(err)
	}
	return nil
}

func (t *transfer) receiveValue(conn *link.Stream, buffer []byte) error {
	length, other, err := t.at.receive(conn)
	switch {
	case err != nil:
		return err
	case other != nil && !other.IsNull():
		t.refused(resp.Error(other.Bytes()))
		return nil
	case other != nil && !t.accepts(0):
		return nil
	case !t.sink.Begin(length):
		return &grownError{length}
	}
	t.faithful = length == t.size
	for _, s := range t.sources {
		t.faithful = t.faithful && s.at == t.at
	}
	copying := t.faithful && t.draft != nil

	for at := 0; at < length && err == nil; at += len(buffer) {
		part := buffer[:min(len(buffer), length-at)]
		if copying {
			part = t.draft.Planes[0][at : at+len(part)]
		}
		if err = conn.ReadPart(part, length-at-len(part)); err == nil {
			t.sink.Write(at, part)
		}
	}
	if err == nil && other == nil {
		err = conn.EndBulk()
	}
	if err != nil {
		return &tornError{t.slot, conn.Fail(err)}
	}
	if copying {
		t.draft.Keep()
	}
	fetchedBytes.Add(float64(length))
	t.done = true
	return nil
}
