package bitmap

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// leastReplaced is the length from which a result is worth the round trips that find out what its destination holds.
	leastReplaced = 4 << 20
	// observePatience is how long a store waits for the cache's link, which it can do without.
	observePatience = time.Second
	// tellingEvents are the classes of notify-keyspace-events in which a patch differs from a SET.
	tellingEvents = "A$o"
	// noExpiry is PEXPIRETIME's reply for a key that exists and has none. A patch would not clear one.
	noExpiry = -1
)

var (
	askSettings             = resp.Command("CONFIG", "GET", "notify-keyspace-events", "proto-max-bulk-len")
	trackingOn, trackingOff = resp.Command("CLIENT", "TRACKING", "ON"), resp.Command("CLIENT", "TRACKING", "OFF")
)

// replacement stores a large result, on a link of its own. If the cache has what the destination holds, it sends a
// patch in place of the SET. It then leaves the result in the cache, for the next time.
//
// Clients that go straight to the node may write the destination at any moment, so one of two links always looks out for
// that. This one WATCHes the key before the cache's link confirms the old value. And it tracks the key from inside the
// MULTI until the cache's link has seen the new one.
type replacement struct {
	*evaluation
	key, result []byte
	patch       *patch
	// early gives the watch that is begun while the result is worked out, once. cancel closes its link, unless that is taken.
	early  chan watch
	cancel context.CancelFunc
	// sent says that it has been used.
	sent bool
}

// watch is a link whose next EXEC fails if the destination's version has ended.
type watch struct {
	node cache.Node
	conn *link.Stream
	// version is nil if the destination may not be patched.
	version *cache.Version
	// tracks says that the result is to be kept.
	tracks bool
	err    error
}

// newReplacement gives nil for a result that is small, or is sent in another way: with other writes, under the
// transaction's own WATCH, or in pieces. Every transfer must have its link by now, or it could wait for this one's.
func (e *evaluation) newReplacement(key, result []byte) *replacement {
	if len(result) < leastReplaced {
		return nil
	}
	slot := slotmap.Slot(key)
	if e.call.InTransaction || e.stores() > 1 || isSource(e.query, key) || e.replicasToPace(slot, len(result)) > 0 {
		return nil
	}
	node, runner := cache.Node{Addr: e.Cluster.Map().Primary(slot), DB: e.call.Login.DB}, e.runner
	ctx, cancel := context.WithCancel(context.Background())
	r := &replacement{evaluation: e, key: key, result: result, patch: newPatch(e.cache.FindCopy(node, key), result), early: make(chan watch, 1), cancel: cancel}
	key = slices.Clone(key) // the goroutine may outlive the command
	go func() {
		defer close(r.early)
		defer panics.Contain(cancel)
		r.early <- runner.watch(ctx, node, key, len(result))
	}()
	return r
}

// release may be called on nil.
func (r *replacement) release() {
	if r != nil {
		r.cancel()
		r.patch.release()
	}
}

// watch borrows a link for a result of that length.
func (r *runner) watch(ctx context.Context, node cache.Node, key []byte, length int) watch {
	w := watch{node: node}
	w.conn, w.err = r.Cluster.Borrow(ctx, node.Addr, node.Login(resp.RESP3))
	if w.err != nil {
		return w
	}
	replies, err := w.conn.Do(resp.Command("WATCH", key), resp.Command("PEXPIRETIME", key), askSettings)
	if broken, ok := errors.AsType[*link.Error](err); ok {
		w.err = link.NotSent(broken.Addr, broken.Err) // the write has not been sent
		return w
	}
	if replies[0].Err() == nil && replies[1].Int() == noExpiry && suitPatches(replies[2], length) {
		w.version = r.version(ctx, node, key)
	}
	return w
}

// suitPatches reports whether a node's settings let a patch do just what a SET of that length does.
func suitPatches(settings resp.Value, length int) bool {
	// A node that does not tell its settings gives 0. Past the longest length, only some of the SETRANGEs would run.
	longest, _ := strconv.Atoi(settings.Field("proto-max-bulk-len").Text())
	return length <= longest && !strings.ContainsAny(settings.Field("notify-keyspace-events").Text(), tellingEvents)
}

// version is nil for a key that is missing or small, or whose node does not say.
func (r *runner) version(ctx context.Context, node cache.Node, key []byte) *cache.Version {
	ctx, cancel := context.WithTimeout(ctx, observePatience)
	defer cancel()
	sightings, err := r.cache.Observe(ctx, node, [][]byte{key})
	if err != nil {
		return nil
	}
	return sightings[0].Version
}

// watchAt gives the early watch if that is on the node, and otherwise a new one.
func (r *replacement) watchAt(ctx context.Context, addr string) watch {
	defer r.cancel()
	defer context.AfterFunc(ctx, r.cancel)()
	w := <-r.early
	if w.node.Addr != addr {
		r.cancel()
		return r.watch(ctx, cache.Node{Addr: addr, DB: r.call.Login.DB}, r.key, len(r.result))
	}
	if w.err == nil {
		w.err = w.conn.Bind(ctx)
	}
	return w
}

// send is a [txn.Effect]'s Stream.
func (r *replacement) send(ctx context.Context, at nodes.Place) ([]resp.Value, error) {
	w := r.watchAt(ctx, at.Addr)
	if w.err != nil {
		return nil, w.err
	}
	defer w.conn.Release()
	// Most new destinations are never stored again, and a result that has differed widely is likely to do so again.
	r.sent, w.tracks = true, w.version != nil && !r.patch.givenUp()
	whole := query.StoreResult(r.key, r.result).Commands
	commands := r.patch.commands(r.key, w.version)
	if commands == nil {
		commands = whole
	}
	reply, err := w.write(commands, r.key, at.Asking)
	if err == nil && reply.IsNull() { // someone has written the destination
		reply, err = w.write(whole, r.key, at.Asking)
	}
	if err != nil || reply.Err() != nil {
		w.conn.Close() // it may still be watching
		if err != nil {
			return nil, err
		}
		return []resp.Value{resp.AppendError(nil, nodes.WithoutExecAbort(resp.Error(reply.Bytes())))}, nil
	}
	replies := reply.Elems()
	if failure := resp.FirstError(replies); failure != nil {
		w.conn.Close()
		return []resp.Value{failure}, nil
	}
	if w.tracks {
		r.keep(ctx, w)
	}
	return replies[:1], nil
}

// write runs commands in one MULTI, in which the link starts to track the key.
func (w watch) write(commands []resp.Args, key []byte, asking bool) (resp.Value, error) {
	storedBytes.Add(float64(valueBytes(commands)))
	if w.tracks {
		commands = append(slices.Clip(commands), trackingOn, resp.Args{strlen, key})
	}
	return nodes.Exchange(w.conn, nodes.Request{Multi: commands, Write: true}, asking)
}

// keep gives the result to the cache, unless the link has heard of another write. It ends the link's tracking.
func (r *replacement) keep(ctx context.Context, w watch) {
	version := r.version(ctx, w.node, r.key)
	if version == nil {
		w.conn.Close()
		return
	}
	// An invalidation would come before the reply.
	if next, err := w.conn.Do(trackingOff); err != nil || next[0].Kind() != resp.Simple {
		w.conn.Close()
		return
	}
	own := slices.IndexFunc(r.large, func(buffer []byte) bool { return &buffer[0] == &r.result[0] })
	if own < 0 {
		r.cache.KeepCopy(version, r.result)
	} else if r.cache.Adopt(version, r.result) {
		r.large = slices.Delete(r.large, own, own+1)
	}
}
