// Package blocking runs the commands that wait for an element. It never blocks on a node: it waits for a key to change,
// and then tries once. So a waiter holds no link, takes nothing once its client has gone, and goes on waiting through a
// failover or a slot's move.
//
// order.go decides who tries next, waiters.go tells it of changes, and this file is the life of one command.
package blocking

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// retryPause is the wait after a try that a node has refused for now, or has not got.
	retryPause = 100 * time.Millisecond
	// typePatience is how long a waiter gives a key's node to say whether the key is worth a try.
	typePatience = 500 * time.Millisecond
)

// Handlers gives the package's handlers, by command. once runs a command that does not wait.
func (ws *Waiters) Handlers(once engine.Handler) map[string]engine.Handler {
	handler := func(plan func(*wait) (tries, error)) engine.Handler {
		return func(run *engine.Run, call *client.Call) ([]byte, error) {
			w := &wait{Waiters: ws, run: run, call: call, once: once, waiting: call.Gone, keys: call.Route.Keys, arrival: ws.arrivals.Add(1)}
			w.rivals.db = call.Login.DB
			tries, err := plan(w)
			switch {
			case err != nil:
				return nil, err
			case tries == nil:
				return once(run, call)
			}
			return w.serve(tries)
		}
	}
	handlers := map[string]engine.Handler{
		"blmove": handler(planMove), "brpoplpush": handler(planMove), "xread": handler(planStreams), "xreadgroup": handler(planStreams),
	}
	for name, form := range txn.BlockingPops {
		handlers[name] = handler(func(w *wait) (tries, error) { return planPop(w, form) })
	}
	return handlers
}

// tries is how a command is tried. A nil or null reply says that there was nothing.
type tries interface {
	// tryNew is the try of a new command. It need not try the keys that are left out of indexes.
	tryNew(indexes []int) (resp.Value, error)
	// tryAgain is the try of a waiter. It reports each key that is due and has nothing with wait.foundEmpty.
	tryAgain() (resp.Value, error)
}

// wait is one blocking command.
type wait struct {
	*Waiters
	run     *engine.Run
	call    *client.Call
	once    engine.Handler
	arrival uint64
	// waiting ends when no further try may be sent.
	waiting context.Context

	// The command's plan sets these.
	keys   [][]byte
	rivals rivals
	// timeout is 0 for ever.
	timeout time.Duration
	// poll, if not 0, is how often to try although no key has changed.
	poll time.Duration
	// last, if not nil, is a try when the time is up. A busy node may not have told of a change that came before that.
	last func() (resp.Value, error)
	// destination is the key that a move pushes to.
	destination []byte

	waiter *waiter
	// turn has an entry for each key during a waiter's try.
	turn []turn
}

func found(reply resp.Value) bool { return reply != nil && !reply.IsNull() }

func (w *wait) serve(t tries) ([]byte, error) {
	began := w.run.Now()
	reply, err := t.tryNew(w.deferToRivals())
	w.run.Release()
	if err == nil && !found(reply) && !w.run.Explaining() {
		reply, err = w.block(t, began)
	}
	switch {
	case err != nil:
		return nil, err
	case !found(reply):
		return w.run.Caller.Proto.AppendNullArray(nil), nil
	case w.destination != nil && reply.Err() == nil && w.count.Load() > 0:
		w.AfterPush(w.run, [][]byte{w.destination})
	}
	return reply, nil
}

// deferToRivals lets the rivals that wait already have what there is, and gives the keys that are left to try.
func (w *wait) deferToRivals() []int {
	contested := w.contested(w.keys, w.rivals, w.arrival)
	if contested == nil || w.run.Explaining() {
		return w.allKeys()
	}
	var filled []int
	kinds := make([]string, len(w.keys))
	for n, kind := range w.types(contested) {
		kinds[contested[n]] = kind
		if kind == w.rivals.kind {
			filled = append(filled, contested[n])
		}
	}
	if filled != nil {
		w.awaitBarrier(w.run, w.arrival, func(b *barrier) {
			for _, i := range filled {
				if l := w.line(w.keys[i], w.rivals); l != nil {
					w.change(l)
					b.await(l)
				}
			}
		})
	}
	// A key that still has rivals is empty. One of another type is tried for its error.
	skip := make([]bool, len(w.keys))
	for _, i := range w.contested(w.keys, w.rivals, w.arrival) {
		skip[i] = kinds[i] == "none" || kinds[i] == w.rivals.kind
	}
	return w.where(func(i int) bool { return !skip[i] })
}

// block waits for the command's turns until one finds something, or the time is up.
func (w *wait) block(t tries, began time.Time) (resp.Value, error) {
	size := 0
	for _, key := range w.keys {
		size += 2 * (len(key) + invalidation.KeyOverhead)
	}
	if err := w.run.Memory.Grow(size); err != nil {
		return nil, err
	}
	w.waiter = w.enter(w.keys, w.rivals, w.arrival)
	defer func() { w.exit(w.waiter) }()
	blocked, end := w.call.Block()
	defer end()
	if w.timeout > 0 {
		var stop func()
		blocked, stop = context.WithDeadlineCause(blocked, began.Add(w.timeout), client.ErrTimedOut)
		defer stop()
	}
	w.waiting = blocked

	reply, err := w.takeTurns(t)
	switch {
	case err == nil && w.destination != nil && reply.Err() == nil:
		w.locked(func() { w.pushed(w.destination, barriersBehind(w.waiter)...) })
	case errors.Is(err, client.ErrTimedOut) && w.last != nil:
		w.exit(w.waiter)
		w.run.Renew()
		w.waiting = w.call.Gone
		if reply, err := w.last(); err == nil && reply.Err() == nil && found(reply) {
			return reply, w.run.Check(w.call.StandIns()...)
		}
		return nil, nil
	case errors.Is(err, client.ErrTimedOut):
		return nil, nil
	}
	return reply, err
}

func (w *wait) takeTurns(t tries) (resp.Value, error) {
	for held := w.run.Memory.Held(); ; w.run.Memory.ShrinkTo(held) {
		if err := w.awaitTurn(); err != nil {
			return nil, err
		}
		// A right may have been withdrawn during the wait.
		err := w.run.Check(w.call.StandIns()...)
		var reply resp.Value
		if err == nil {
			reply, err = t.tryAgain()
			w.run.Release()
		}
		switch {
		case transient(err) || transient(reply.Err()):
			if w.destination != nil { // it may be the destination that is down, which should not stop the source's other waiters
				w.exit(w.waiter)
				w.waiter = w.enter(w.keys, w.rivals, w.arrivals.Add(1))
			}
			if err := w.run.Sleep(retryPause); err != nil {
				return nil, err
			}
		case err != nil || found(reply):
			return reply, err
		}
	}
}

func (w *wait) awaitTurn() (err error) {
	for {
		if err := context.Cause(w.waiting); err != nil {
			return err
		}
		w.run.Renew()
		if w.turn, err = w.next(w.waiter); w.turn != nil || err != nil {
			return err
		}
		polls, err := w.sleep()
		if err != nil {
			return err
		}
		if polls {
			w.pollKeys()
		}
	}
}

// sleep ends when the waiter may try, when the wait is over, or when it is time to poll, which it reports.
func (w *wait) sleep() (polls bool, err error) {
	var (
		timer *time.Timer
		stop  func() bool
	)
	err = w.run.Await(func(wake func()) {
		stop = context.AfterFunc(w.waiting, wake)
		if w.poll > 0 {
			timer = time.AfterFunc(w.poll, wake)
		}
		w.locked(func() {
			w.waiter.wake = wake
			w.offer(w.waiter)
		})
	})
	if stop != nil {
		stop()
	}
	return timer != nil && !timer.Stop(), err
}

// pollKeys makes the lines due in which the waiter is first, if their nodes answer.
func (w *wait) pollKeys() {
	var indexes []int
	w.locked(func() { indexes = w.where(func(i int) bool { return w.waiter.lines[i].first() == w.waiter }) })
	w.run.Renew()
	for n, kind := range w.types(indexes) {
		if kind != "" {
			w.makeDue(indexes[n])
		}
	}
}

func (w *wait) makeDue(i int)    { w.locked(func() { w.change(w.waiter.lines[i]) }) }
func (w *wait) foundEmpty(i int) { w.locked(func() { w.empty(w.waiter.lines[i], w.turn[i]) }) }

// where gives the indexes of the keys that pass a test.
func (w *wait) where(test func(i int) bool) []int {
	indexes := make([]int, 0, len(w.keys))
	for i := range w.keys {
		if test(i) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (w *wait) allKeys() []int { return w.where(func(int) bool { return true }) }

var typeWord = []byte("TYPE")

func (w *wait) askType(i int) nodes.Request {
	return nodes.Request{Target: nodes.Key(w.keys[i]), Login: w.run.Own(), Args: resp.Args{typeWord, w.keys[i]}}
}

// types gives the types of some keys. A type is empty if its node has not said it soon.
func (w *wait) types(indexes []int) []string {
	requests, kinds := make([]nodes.Request, len(indexes)), make([]string, len(indexes))
	for n, i := range indexes {
		requests[n] = w.askType(i)
	}
	w.run.Patience = typePatience
	for n, result := range w.run.Send(requests...) {
		if result.Failure() == nil {
			kinds[n] = result.Reply.Text()
		}
	}
	w.run.Patience = 0
	return kinds
}

// holdKeys keeps transactions off the command's keys until the try is over, so that it sees no part of one. It does not
// keep plain commands off them: all pushes and pops of a busy queue would take turns, in every proxy.
func (w *wait) holdKeys() error {
	if w.run.Holding() {
		return nil
	}
	claims, mode := make([]hold.Claim, len(w.keys)), hold.Get
	if w.call.Command.Write {
		mode = hold.Put
	}
	for i, key := range w.keys {
		claims[i] = hold.Claim{Key: key, Slot: slotmap.Slot(key), Mode: mode}
	}
	return w.run.Acquire(claims)
}

// request is a try on some keys that share a slot. If they are several, a migration may give [nodes.ErrKeysApart].
func (w *wait) request(args resp.Args, keys ...[]byte) nodes.Request {
	return nodes.Request{Target: nodes.Key(keys[0]), Login: w.run.Own(), Args: args, Write: w.call.Command.Write, Separable: len(keys) > 1}
}

// send sends one round of a try, unless the wait is over.
func (w *wait) send(requests ...nodes.Request) []nodes.Result {
	err := w.holdKeys()
	if err == nil {
		err = context.Cause(w.waiting)
	}
	if err != nil {
		return slices.Repeat([]nodes.Result{{Err: err}}, len(requests))
	}
	if w.waiter == nil && !w.call.Command.Write { // it takes nothing, and no timeout runs yet
		return w.run.Send(requests...)
	}
	return w.run.SendUntil(w.waiting, requests...)
}

func wrongType(reply resp.Value) bool { return reply.Code() == "WRONGTYPE" }

// transient reports whether err is about the state of a node, which fails a new command and not one that waits.
func transient(err error) bool {
	_, refused := errors.AsType[*link.LoginError](err)
	reply, _ := errors.AsType[resp.Error](err)
	switch code := reply.Code(); {
	case err == nil || refused:
		return false
	case code == "BUSY" || code == "NOREPLICAS" || code == "MISCONF" || nodes.NotRun(err) || errors.Is(err, hold.ErrTimeout):
		return true
	}
	return strings.Contains(err.Error(), ": BUSY ") // as the reason why the ACL or tracking did not answer
}
