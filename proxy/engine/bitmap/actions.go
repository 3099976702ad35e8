package bitmap

import (
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/slotmap"
)

// outcome is what one action has come to: a write, a page's reply, or else a count.
type outcome struct {
	write write
	page  []byte
	// count is added to atomically.
	count int64
	// result is the value to store, and ready says that it needs no evaluation.
	result []byte
	ready  bool
	// replacement, if not nil, takes the place of the write's SET.
	replacement *replacement
}

func (e *evaluation) stores() (n int) {
	for i := range e.query.Actions {
		if e.query.Actions[i].Verb == query.Store {
			n++
		}
	}
	return n
}

func (e *evaluation) actOnce() (txn.Effect, error) { return e.act(false) }

// act runs the query's actions. array says that the reply is an array of theirs.
func (e *evaluation) act(array bool) (txn.Effect, error) {
	actions := e.query.Actions
	e.outcomes = append(e.outcomes, make([]outcome, len(actions))...)
	if err := e.load(e.sources, e.folds); err != nil || e.Explaining() {
		return txn.Effect{}, err
	}
	if !e.followed {
		if err := e.evaluateAll(); err != nil {
			return txn.Effect{}, err
		}
	}
	for i := range actions {
		if a, o := &actions[i], &e.outcomes[i]; a.Verb == query.Store {
			o.write = write{Stores: query.StoreResult(a.Destination, o.result), slot: slotmap.Slot(a.Destination), length: e.length}
		}
	}
	return e.effect(array)
}

// evaluateAll runs the actions on inputs that are whole.
func (e *evaluation) evaluateAll() error {
	err, cost := e.placeResults(), 0
	for i := 0; i < len(e.outcomes) && err == nil; i++ {
		switch a, o := &e.query.Actions[i], &e.outcomes[i]; {
		case a.Verb == query.Scan:
			o.page, err = e.scanValue(a)
		case !o.ready || o.replacement != nil:
			cost += e.length * operations(&a.Expr)
		}
	}
	if err != nil || cost == 0 {
		return err
	}
	return e.compute(cost, func() error { return eachStripe(e.length, cost, e.evaluateStripe) })
}

// placeResults needs the inputs' places and lengths, but not yet their bytes.
func (e *evaluation) placeResults() error {
	for _, s := range e.sources {
		e.length = max(e.length, s.size)
	}
	for i := range e.outcomes {
		if a, o := &e.query.Actions[i], &e.outcomes[i]; a.Verb == query.Store {
			if err := e.placeResult(a, o); err != nil {
				return err
			}
			o.replacement = e.newReplacement(a.Destination, o.result)
		}
	}
	return nil
}

// operations counts the operators and inputs of an expression.
func operations(e *bitmap.Expr) int {
	n := 1
	for i := range e.Operands {
		n += operations(&e.Operands[i])
	}
	return n
}

// placeResult finds the memory for a value that is to be stored.
func (e *evaluation) placeResult(a *query.Action, o *outcome) (err error) {
	if a.Expr.Op == bitmap.Input && len(e.inputs[a.Expr.N][0]) == e.length {
		o.result, o.ready = e.inputs[a.Expr.N][0], true
		return nil
	}
	if e.stores() == 1 {
		for _, f := range e.folds {
			if cap(f.planes[0]) >= e.length {
				o.result = f.planes[0][:e.length]
				return nil
			}
		}
	}
	if e.room == 0 {
		if err := e.countSmall(cache.Small); err != nil {
			return err
		}
	}
	if o.result, err = e.buffer(); err == nil {
		o.result = o.result[:e.length]
	}
	return err
}

// evaluateStripe counts before it stores, since a result may overwrite an input.
func (e *evaluation) evaluateStripe(from, to int) {
	actions := e.query.Actions
	for i := range actions {
		if actions[i].Verb == query.Count {
			var count int64
			actions[i].Expr.Evaluate(e.inputs, from, to, func(_ int, block []byte) { count += bitmap.Count(block) })
			atomic.AddInt64(&e.outcomes[i].count, count)
		}
	}
	for i := range actions {
		if o := &e.outcomes[i]; actions[i].Verb == query.Store && !o.ready {
			actions[i].Expr.Evaluate(e.inputs, from, to, func(at int, block []byte) { copy(o.result[at:], block) })
		}
		if r := e.outcomes[i].replacement; r != nil {
			r.patch.compare(from, to)
		}
	}
}

// effect sends the outcomes' writes, and gives their replies.
func (e *evaluation) effect(array bool) (txn.Effect, error) {
	effect := txn.Effect{Reply: e.replyOne, Release: e.releaseFunc}
	if array {
		effect.Reply = e.replyEach
	}
	for i := range e.outcomes {
		w := &e.outcomes[i].write
		if w.Commands == nil {
			continue
		}
		if err := e.upload(w); err != nil {
			return txn.Effect{}, err
		}
		effect.Parts = append(effect.Parts, hold.Part{Slot: w.slot, Commands: w.Commands, Write: true})
		if o := &e.outcomes[i]; o.replacement != nil && w.uploads == nil {
			effect.Stream = o.replacement.send
		}
	}
	return effect, nil
}

func (e *evaluation) firstReply(replies [][]resp.Value) []byte { return e.appendReplies(nil, replies) }

func (e *evaluation) allReplies(replies [][]resp.Value) []byte {
	return e.appendReplies(resp.AppendArray(nil, len(e.outcomes)), replies)
}

func (e *evaluation) appendReplies(reply []byte, replies [][]resp.Value) []byte {
	for i := range e.outcomes {
		switch o := &e.outcomes[i]; {
		case o.write.Commands != nil:
			if o.replacement == nil || !o.replacement.sent {
				storedBytes.Add(float64(valueBytes(o.write.Commands)))
			}
			o.write.uploads = nil // its commands have removed them
			reply, replies = o.write.appendReply(reply, replies[0]), replies[1:]
		case o.page != nil:
			reply = append(reply, o.page...)
		default:
			reply = resp.AppendInt(reply, o.count)
		}
	}
	return reply
}
