// Package blocking runs the commands that wait for an element, and stream reads across slots. It never blocks on a
// node: it waits for a key to change, and then tries once. So a waiter holds no link, takes nothing once its client
// has gone, and goes on waiting through a failover or a slot's move.
package blocking

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/slotmap"
)

type blocker struct {
	arrivals *Arrivals
	lines    lines
	move     engine.Handler
}

// Handlers gives the package's handlers, by command. move tries a move between two slots once.
func Handlers(hub *invalidation.Hub, arrivals *Arrivals, move engine.Handler) map[string]engine.Handler {
	b := &blocker{lines: lines{hub: hub, byID: map[lineID]*line{}}, arrivals: arrivals, move: move}
	handlers := map[string]engine.Handler{}
	for name, plan := range map[string]func(attempt) (wait, error){
		"blpop": planPop, "brpop": planPop, "blmpop": planPop, "bzpopmin": planPop, "bzpopmax": planPop, "bzmpop": planPop,
		"blmove": planMove, "brpoplpush": planMove, "xread": planStreams, "xreadgroup": planStreams,
	} {
		handlers[name] = func(run *engine.Run, call *client.Call) ([]byte, error) { return b.run(run, call, plan) }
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
	run  *engine.Run
	call *client.Call
	// waiting says whether to send a try.
	waiting context.Context
}

func (b *blocker) run(run *engine.Run, call *client.Call, plan func(attempt) (wait, error)) ([]byte, error) {
	began := time.Now()
	waiting, stop := context.WithCancelCause(call.Gone)
	defer stop(nil)
	// The plan comes first, since it takes a reader's place in its streams.
	w, err := plan(attempt{b, run, call, waiting})
	if err != nil {
		return nil, err
	}
	reply, err := w.first()
	if err != nil || !reply.IsNull() || !w.blocks || call.InTransaction || run.Explaining() {
		return reply, err
	}

	size := 0
	for _, key := range w.keys {
		size += 2 * (len(key) + invalidation.KeyOverhead)
	}
	if err := run.Memory.Grow(size); err != nil {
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

	if reply, err = b.await(run, waiting, call, w, waiter); !errors.Is(err, client.ErrTimedOut) {
		return reply, err
	}
	if w.last != nil {
		run.Renew()
		if reply, err := w.last(); err == nil && reply.Err() == nil && !reply.IsNull() {
			return reply, run.Check(call.Args)
		}
	}
	return call.Login.Proto.AppendNullArray(nil), nil
}

func (b *blocker) await(run *engine.Run, waiting context.Context, call *client.Call, w wait, waiter *waiter) (resp.Value, error) {
	var polls <-chan time.Time
	if w.poll > 0 {
		polls = time.Tick(w.poll)
	}
	for held := run.Memory.Held(); ; run.Memory.ShrinkTo(held) {
		polled := false
		err := run.Work(func(context.Context) error {
			select {
			case <-waiting.Done():
				return context.Cause(waiting)
			case <-polls:
				polled = true
			case <-waiter.woken:
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		run.Renew()
		if polled {
			if w.answers() {
				waiter.putBack(upTo(len(w.keys)))
			}
			continue
		}
		keys, err := waiter.take()
		if err == nil && len(keys) == 0 {
			continue
		}
		if err == nil { // a right may have been withdrawn during the wait
			err = run.Check(call.Args)
		}
		var reply resp.Value
		if err == nil {
			if reply, err = w.again(keys); err == nil && reply.IsNull() {
				continue
			}
		}
		waiter.putBack(keys)
		if refusedForNow(err) || refusedForNow(reply.Err()) {
			if err := run.Sleep(refusalPause); err != nil {
				return nil, err
			}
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
func (a attempt) request(slot int, args resp.Args) nodes.Request {
	return nodes.Request{Target: nodes.Slot(max(slot, 0)), Login: a.run.Own(), Multi: []resp.Args{args}, Write: a.call.Command.Write}
}

// send sends tries so that they see no part of a transaction.
func (a attempt) send(requests ...nodes.Request) []nodes.Result {
	claims := make([]hold.Claim, len(a.call.Route.Keys))
	for i, key := range a.call.Route.Keys {
		claims[i] = hold.Claim{Key: key, Slot: slotmap.Slot(key), Mode: hold.Get}
		if a.call.Command.Write {
			claims[i].Mode = hold.Put
		}
	}
	var err error
	if !a.run.Holding() {
		err = a.run.Acquire(claims)
		defer a.run.Release()
	}
	if err = cmp.Or(err, context.Cause(a.waiting)); err != nil {
		return slices.Repeat([]nodes.Result{{Err: err}}, len(requests))
	}
	return a.run.SendUntil(a.waiting, requests...)
}

// once tries a command on one slot. If separable, it gives [nodes.ErrKeysApart] rather than wait for a migration to end.
func (a attempt) once(slot int, args resp.Args, separable bool) (resp.Value, error) {
	request := a.request(slot, args)
	request.Separable = separable
	result := a.send(request)[0]
	if result.Reply = unwrap(result.Reply); result.Reply.Code() == "OOM" {
		request.Args, request.Multi, request.Alone = briefly(args), nil, true
		result = a.send(request)[0]
	}
	return result.Reply, result.Err
}

func wrongType(reply resp.Value) bool { return reply.Code() == "WRONGTYPE" }
