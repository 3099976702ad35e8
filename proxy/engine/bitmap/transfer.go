package bitmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

const (
	// maxLinks is how many nodes one plan reads from at once.
	maxLinks = 16
	// A reply sits in its node's memory until it has been read. Two keep a link
	// busy; more are asked for only while they are small in all.
	repliesInFlight = 2
	bytesInFlight   = 2 << 20
	// timePerByte is allowed for a node to make a reply, before it counts as silent.
	timePerByte = 20 * time.Nanosecond
)

var get, asking = []byte("GET"), resp.Command("ASKING")

// tornError is a value that broke off after part of it had been combined. The
// rest of that value cannot be had, so the evaluation has to start again.
type tornError struct {
	slot  int
	cause error
}

func (e *tornError) Error() string { return "a value broke off: " + e.cause.Error() }

// grownError is a value that has outgrown the plan's memory since the survey.
type grownError struct{ length int }

func (e *grownError) Error() string { return fmt.Sprintf("a source has grown to %d bytes", e.length) }

// transfer streams one value from a node to some feeds: that of its one source or,
// if it has several, their combination, which the node works out.
type transfer struct {
	sources []*source
	op      bitmap.Op
	feeds   []feed
	size    int
	// draft, if not nil, is room in the cache for a copy.
	draft *cache.Value

	done bool
	// refusal is why its node has not given the value, if it has answered.
	refusal error
	// faithful says that the value is that of the sources' versions, unless those have ended.
	faithful bool
}

func newTransfer(op bitmap.Op, sources []*source, feeds []feed) *transfer {
	t := &transfer{sources: sources, op: op, feeds: feeds}
	for _, s := range sources {
		t.size, s.transfer = max(t.size, s.size), t
	}
	return t
}

// urgency is lowest for the sources that others are most likely waiting to write.
func (t *transfer) urgency() int {
	switch s := t.sources[0]; {
	case s.steady:
		return 2
	case s.version.Restless():
		return 0
	}
	return 1
}

func (e *evaluation) links() int { return min(len(e.Map().Shards()), maxLinks) }

// linkBuffer is the size of a link's buffer. It holds a stripe, or any value that a fold does.
func (e *evaluation) linkBuffer() int { return min(bitmap.Stripe, int(memory.Footprint(e.room))) }

// transferrer is what the goroutines of an evaluation's transfers share.
type transferrer struct {
	Config
	buffer   int
	patience time.Duration
	// turns has an element for each link in use.
	turns chan struct{}
	// done is told of each key that has been read.
	done func(key []byte)
	// cancel ends all transfers, when one has made the rest useless.
	cancel context.CancelCauseFunc
}

// transfer gives each node its transfers on one link. What that does not bring is then fetched from wherever its slot is.
func (e *evaluation) transfer(transfers []*transfer, done func([]byte)) error {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	x := &transferrer{e.Config, e.linkBuffer(), e.Patience, make(chan struct{}, max(e.links(), 1)), done, cancel}
	slices.SortStableFunc(transfers, func(a, b *transfer) int { return cmp.Compare(a.urgency(), b.urgency()) })

	var requests []nodes.Request
	batches, places := map[cache.Node][]*transfer{}, map[cache.Node]int{} // places are among the requests
	for _, t := range transfers {
		node := t.sources[0].node
		if node.Addr == "" {
			continue
		}
		batches[node] = append(batches[node], t)
		if len(batches[node]) == 1 {
			places[node] = len(requests)
			requests = append(requests, nodes.Request{Target: nodes.Node(node.Addr), Stream: func(ctx context.Context, _ nodes.Place) error {
				return x.stream(ctx, node, false, batches[node])
			}})
		}
	}
	results := e.SendUntil(ctx, requests...)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	requests = nil
	for _, t := range transfers {
		if t.done {
			continue
		}
		cause := t.refusal
		if node := t.sources[0].node; cause == nil && node.Addr != "" {
			cause = results[places[node]].Err
		}
		for i, s := range t.sources {
			e.leaveNode(s, cause)
			requests = append(requests, x.bySlot(newTransfer(t.op, t.sources[i:i+1], t.feeds)))
		}
	}
	for batch := range slices.Chunk(requests, maxLinks) {
		for _, result := range e.SendUntil(ctx, batch...) {
			if result.Err != nil {
				return cmp.Or(context.Cause(ctx), result.Err)
			}
		}
	}
	return nil
}

func (x *transferrer) bySlot(t *transfer) nodes.Request {
	s := t.sources[0]
	return nodes.Request{Target: nodes.Slot(s.Slot), Stream: func(ctx context.Context, at nodes.Place) error {
		t.refusal = nil
		return cmp.Or(x.stream(ctx, cache.Node{Addr: at.Addr, DB: s.node.DB}, at.Asking, []*transfer{t}), t.refusal)
	}}
}

// stream runs transfers on one link.
func (x *transferrer) stream(ctx context.Context, node cache.Node, ask bool, transfers []*transfer) error {
	select {
	case x.turns <- struct{}{}:
		defer func() { <-x.turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	patience := 2 * x.patience
	if patience > 0 {
		most := slices.MaxFunc(transfers, func(a, b *transfer) int { return cmp.Compare(a.work(), b.work()) }).work()
		patience += repliesInFlight * time.Duration(most) * timePerByte
	}
	ctx, progress, stop := withPatience(ctx, patience)
	defer stop()
	err := panics.Try(func() error { return x.exchange(ctx, node, ask, transfers, progress) })
	_, torn := errors.AsType[*tornError](err)
	_, broken := errors.AsType[*link.Error](err)
	stalled := errors.Is(context.Cause(ctx), nodes.ErrStalled)
	switch {
	case err == nil:
		return nil
	case node.Replica && torn:
		x.Router.ReplicaFailed(node.Addr)
	case node.Replica && stalled, broken && !stalled: // the value can still be had
		return err
	case stalled:
		err = nodes.ErrStalled
	}
	x.cancel(err)
	return err
}

// work is the bytes that the node goes through for the transfer.
func (t *transfer) work() int { return t.size * len(t.sources) }

func (x *transferrer) exchange(ctx context.Context, node cache.Node, ask bool, transfers []*transfer, progress func()) error {
	buffer, err := x.Budget.Alloc(x.buffer)
	if err != nil {
		return err
	}
	defer x.Budget.Free(buffer)
	conn, err := x.Cluster.Borrow(ctx, node.Addr, node.Login(resp.RESP3)) // in which a missing key is no bulk string
	if err != nil {
		return err
	}
	received := 0
	defer func() {
		if received < len(transfers) {
			conn.Close()
		}
		conn.Release()
	}()
	in := receiver{conn, node, buffer, progress, x.done}
	for sent, awaited := 0, 0; received < len(transfers); received++ {
		for ; sent < len(transfers); sent++ {
			next, waiting := transfers[sent], sent-received
			if waiting >= repliesInFlight && (awaited+next.size > bytesInFlight || waiting >= surveyBatch) {
				break
			}
			if ask {
				conn.Send(asking)
			}
			next.send(conn)
			awaited += next.size
		}
		err := conn.Flush()
		if err == nil && ask {
			_, err = conn.Value(nil)
		}
		if err != nil {
			return conn.Fail(err)
		}
		t, receive := transfers[received], in.value
		if len(t.sources) > 1 {
			receive = in.pushdown
		}
		if err := receive(t); err != nil {
			return err
		}
		awaited -= t.size
	}
	return nil
}

// pushdownQueued counts the replies to MULTI and to the three queued commands.
const pushdownQueued = 4

func (t *transfer) send(conn *link.Stream) {
	if len(t.sources) == 1 {
		conn.Send(resp.Args{get, t.sources[0].Key})
		return
	}
	partial := scratch.Key(t.sources[0].Slot)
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

// receiver reads the replies on one link.
type receiver struct {
	*link.Stream
	node     cache.Node
	buffer   []byte
	progress func()
	done     func(key []byte)
}

// start reads the header of a reply of the kind. Any other reply is read whole, and returned.
func (r receiver) start(kind resp.Kind) (length int, other resp.Value, err error) {
	next, err := r.Peek()
	if err == nil && next == kind {
		var announced int64
		announced, err = r.Header()
		length = int(announced)
	} else if err == nil {
		other, err = r.Value(nil)
	}
	if err != nil {
		return 0, nil, r.Fail(err)
	}
	return length, other, nil
}

func (r receiver) pushdown(t *transfer) error {
	for range pushdownQueued {
		if _, err := r.Value(nil); err != nil {
			return r.Fail(err)
		}
	}
	_, declined, err := r.start(resp.Array)
	if err != nil {
		return err
	}
	if declined != nil { // as when the node takes no writes
		metrics.Pushdowns.WithLabelValues("declined").Inc()
		return nil
	}
	combined, err := r.Value(nil)
	if err != nil {
		return r.Fail(err)
	}
	if err := combined.Err(); err != nil {
		return err
	}
	if err := r.value(t); err != nil {
		return err
	}
	metrics.Pushdowns.WithLabelValues("ok").Inc()
	if _, err := r.Value(nil); err != nil {
		return r.Fail(err)
	}
	return nil
}

func (r receiver) value(t *transfer) error {
	length, other, err := r.start(resp.Bulk)
	switch {
	case err != nil:
		return err
	case other != nil && !other.IsNull():
		t.refusal = resp.Error(other.Bytes())
		return nil
	case other != nil && r.node.Replica:
		t.refusal = errMiss
		return nil
	}
	for _, f := range t.feeds {
		if !f.to.Begin(length) {
			return &grownError{length}
		}
	}
	t.faithful = length == t.size
	for _, s := range t.sources {
		r.done(s.Key) // the node has made its reply, which no later write changes
		t.faithful = t.faithful && s.node == r.node
		s.size = length
	}
	copying := t.faithful && t.draft != nil

	for at := 0; at < length && err == nil; at += len(r.buffer) {
		r.progress()
		part := r.buffer[:min(len(r.buffer), length-at)]
		if copying {
			part = t.draft.Planes[0][at : at+len(part)]
		}
		err = r.ReadPart(part, length-at-len(part))
		for i := 0; i < len(t.feeds) && err == nil; i++ {
			t.feeds[i].write(0, at, part)
		}
	}
	if err == nil && other == nil {
		err = r.EndBulk()
	}
	if err != nil {
		return &tornError{t.sources[0].Slot, r.Fail(err)}
	}
	if copying {
		t.draft.Keep()
	}
	fetchedBytes.Add(float64(length))
	t.done = true
	return nil
}
