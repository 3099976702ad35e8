// Package blocking runs the commands that wait for an element, and stream reads across slots. It never blocks on a
// node: it waits for a key to change, and then tries once. So a waiter holds no link, takes nothing once its client
// has gone, and goes on waiting through a failover or a slot's move.
package blocking

import (
	"context"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
)

type blocker struct {
	cluster *nodes.Cluster
	lines   lines
	ready   *ReadyLinks
	move    client.Handler
}

// Handlers gives the package's handlers, by command. move tries a move between two slots once.
func Handlers(c *nodes.Cluster, hub *invalidation.Hub, ready *ReadyLinks, move client.Handler) map[string]client.Handler {
	b := &blocker{cluster: c, lines: lines{hub: hub, byID: map[lineID]*line{}}, ready: ready, move: move}
	handlers := map[string]client.Handler{}
	for name, plan := range map[string]func(attempt) (wait, error){
		"blpop": planPop, "brpop": planPop, "blmpop": planPop, "bzpopmin": planPop, "bzpopmax": planPop, "bzmpop": planPop,
		"blmove": planMove, "brpoplpush": planMove, "xread": planStreams, "xreadgroup": planStreams,
	} {
		handlers[name] = func(ctx context.Context, call *client.Call) ([]byte, error) { return b.run(ctx, call, plan) }
	}
	return handlers
}

// wait says how to try a command, and how to wait for it.
type wait struct {
	// first is the try before any waiting, and again the one for some keys that have changed. Both give a null if
	// there is nothing.
	first func() (resp.Value, error)
	again func(keys []int) (resp.Value, error)

	// last, if not nil, is a try when the time is up. A busy node may not have told of a change that came before that.
	last func() (resp.Value, error)

	keys   [][]byte
	rivals any
	// blocks is false if the command does not wait. A timeout of 0 is for ever.
	blocks  bool
	timeout time.Duration
	// poll, if not 0, is how often to try although no key has changed.
	poll time.Duration
	// answers is asked before each poll. A try that a silent node is sent has an unknown outcome, which ends the wait.
	answers func() bool
}

// attempt is what a command's tries need.
type attempt struct {
	*blocker
	call *client.Call
	// life bounds a try that has been sent, and waiting says whether to send one.
	life, waiting context.Context
}

func (b *blocker) run(ctx context.Context, call *client.Call, plan func(attempt) (wait, error)) ([]byte, error) {
	began := time.Now()
	waiting, stop := context.WithCancelCause(call.Gone)
	defer stop(nil)
	// The plan comes first, since it takes a reader's place in its streams.
	w, err := plan(attempt{b, call, ctx, waiting})
	if refusal := b.cluster.Permitted(ctx, call.Client.Login.Identity, call.Args); refusal != nil {
		return nil, refusal
	}
	if err != nil {
		return nil, err
	}
	reply, err := w.first()
	if err != nil || !reply.IsNull() || !w.blocks || call.InTransaction {
		return reply, err
	}

	size := 0
	for _, key := range w.keys {
		size += 2 * (len(key) + invalidation.KeyOverhead)
	}
	if err := call.Grow(size); err != nil {
		return nil, err
	}
	if w.timeout > 0 {
		timer := time.AfterFunc(w.timeout-time.Since(began), func() { stop(client.ErrTimedOut) })
		defer timer.Stop()
	}
	waiter := b.lines.join(w.keys, w.rivals, began)
	defer waiter.leave()
	blocked, end := call.Block()
	defer end()
	defer context.AfterFunc(blocked, func() { stop(context.Cause(blocked)) })()

	if reply, err = b.await(waiting, call, w, waiter); !errors.Is(err, client.ErrTimedOut) {
		return reply, err
	}
	if w.last != nil {
		if reply, err := w.last(); err == nil && reply.Err() == nil && !reply.IsNull() {
			return reply, b.cluster.Permitted(ctx, call.Client.Login.Identity, call.Args)
		}
	}
	return call.Client.Login.Proto.AppendNullArray(nil), nil
}

func (b *blocker) await(waiting context.Context, call *client.Call, w wait, waiter *waiter) (resp.Value, error) {
	var polls <-chan time.Time
	if w.poll > 0 {
		polls = time.Tick(w.poll)
	}
	for {
		select {
		case <-waiting.Done():
			return nil, context.Cause(waiting)
		case <-polls:
			if w.answers() {
				waiter.putBack(upTo(len(w.keys)))
			}
			continue
		case <-waiter.woken:
		}
		keys, err := waiter.take()
		if err == nil && len(keys) == 0 {
			continue
		}
		if err == nil { // a right may have been withdrawn during the wait
			err = b.cluster.Permitted(waiting, call.Client.Login.Identity, call.Args)
		}
		var reply resp.Value
		if err == nil {
			if reply, err = w.again(keys); err == nil && reply.IsNull() {
				continue
			}
		}
		waiter.putBack(keys)
		if refusedForNow(err) || refusedForNow(reply.Err()) {
			time.Sleep(refusalPause)
		} else if !unserved(err) {
			return reply, err
		}
	}
}

func upTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// request runs a command in a transaction, where Redis checks and answers it as usual but never blocks.
func (a attempt) request(slot int, args [][]byte) nodes.Request {
	return nodes.Request{
		Slot: max(slot, 0), Login: nodes.Own(a.call.Client.Login.Proto), Multi: [][][]byte{args},
		Write: a.call.Command.Write, Grow: a.grow,
	}
}

// grow leaves out small replies, or the empty ones of a long wait would add up.
func (a attempt) grow(n int) error {
	const uncounted = 256
	if n <= uncounted {
		return nil
	}
	return a.call.Grow(n)
}

// errApart is a slot whose migration has the keys on two nodes, or on none.
var errApart = errors.New("the keys cannot be read together")

// once tries a command on one slot. If separable, it gives errApart rather than wait for a migration to end.
func (a attempt) once(slot int, args [][]byte, separable bool) (reply resp.Value, err error) {
	request := a.request(slot, args)
	err = a.cluster.OnSlot(a.waiting, request.Slot, func(target nodes.Target) error {
		conn, err := a.cluster.Borrow(a.life, target.Addr, request.Login)
		if err != nil {
			return err
		}
		defer conn.Release()
		if a.waiting.Err() != nil {
			return context.Cause(a.waiting)
		}
		reply, err = conn.Try(request, target.Asking)
		if reply = unwrap(reply); reply.Code() == "OOM" {
			alone := request
			alone.Args = briefly(args)
			reply, err = conn.Try(alone, target.Asking)
		}
		if bounce, _ := errors.AsType[resp.Error](err); separable && bounce.Code() == "TRYAGAIN" {
			return errApart
		}
		return err
	})
	return reply, err
}

func wrongType(reply resp.Value) bool { return reply.Code() == "WRONGTYPE" }
