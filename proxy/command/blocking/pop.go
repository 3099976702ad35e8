package blocking

import (
	"context"
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// pop is a pop from the first of some keys that has an element.
type pop struct {
	*wait
	txn.Pop
}

func planPop(w *wait, form txn.PopForm) (tries, error) {
	parsed, err := form.Parse(w.call)
	w.rivals.kind, w.timeout = form.Type, parsed.Timeout
	return &pop{w, parsed}, err
}

func (p *pop) tryNew(indexes []int) (resp.Value, error) {
	if len(indexes) == len(p.keys) && !p.call.Route.CrossSlot() {
		if result := p.send(p.request(p.From(p.keys...), p.keys...))[0]; !errors.Is(result.Err, nodes.ErrKeysApart) {
			return p.Reply(result.Reply), result.Err
		}
	}
	if err := p.holdKeys(); err != nil {
		return nil, err
	}
	// One look at many keys saves round trips, and goes beside the ACL's check, which a pop has to wait for. The last key
	// needs none. A node that may be down is left out, since an earlier key may have an element.
	kinds := make([]string, len(p.keys))
	unfit := func(i int) bool { return kinds[i] != "" || !p.run.Responsive(p.run.Own(), slotmap.Slot(p.keys[i])) }
	for n, i := range indexes {
		if rest := indexes[n : len(indexes)-1]; len(rest) > 0 && !unfit(i) {
			rest = slices.DeleteFunc(slices.Clone(rest), unfit)
			for m, kind := range p.types(rest) {
				kinds[rest[m]] = kind
			}
		}
		if kinds[i] == "none" {
			continue
		}
		if result := p.send(p.request(p.From(p.keys[i]), p.keys[i]))[0]; result.Err != nil || found(result.Reply) {
			return p.Reply(result.Reply), result.Err
		}
	}
	return nil, nil
}

func (p *pop) tryAgain() (resp.Value, error) {
	if err := p.holdKeys(); err != nil {
		return nil, err
	}
	// A transaction may have filled an earlier key too, whose invalidation has yet to come.
	i := slices.IndexFunc(p.turn, func(t turn) bool { return t.due })
	earlier := p.where(func(other int) bool { return other < i && !p.turn[other].unreachable })
	if n := slices.Index(p.types(earlier), p.rivals.kind); n >= 0 {
		i = earlier[n]
		if !p.turn[i].first && len(p.contested(p.keys[i:i+1], p.rivals, p.arrival)) > 0 {
			p.makeDue(i)
			return nil, nil
		}
	}
	// The type says whether anything is left, which saves the next waiter a try.
	results := p.send(p.request(p.From(p.keys[i]), p.keys[i]), p.askType(i))
	reply, err := results[0].Reply, results[0].Err
	if wrongType(reply) { // which fails a new command, and not one that waits already
		reply = nil
	}
	if err == nil && (!found(reply) || results[1].Reply.Text() == "none") {
		p.foundEmpty(i)
	}
	return p.Reply(reply), err
}

// move is a BLMOVE or a BRPOPLPUSH.
type move struct{ *wait }

func planMove(w *wait) (tries, error) {
	args := w.call.Args
	w.keys, w.destination, w.rivals.kind = args[1:2], args[2], "list"
	var err error
	w.timeout, err = txn.ParseMove(w.call)
	return move{w}, err
}

func (m move) tryNew(indexes []int) (resp.Value, error) {
	switch {
	case len(indexes) == 0:
		return nil, nil
	case m.call.Route.CrossSlot() && !m.run.Explaining():
		// A move across slots holds its keys in every proxy, which an empty source is not worth.
		if kind, err := m.sourceType(); err != nil || kind == "none" {
			return nil, err
		}
	}
	return m.try()
}

func (m move) tryAgain() (reply resp.Value, err error) {
	// A move would fail on a source of another type, and could not even look at one in a migrating slot.
	kind, err := m.sourceType()
	if kind == "list" {
		reply, err = m.try()
	}
	if err == nil && !found(reply) {
		m.foundEmpty(0)
	}
	return reply, err
}

func (m move) sourceType() (string, error) {
	defer m.run.Release()
	result := m.send(m.askType(0))[0]
	return result.Reply.Text(), result.Failure()
}

func (m move) try() (resp.Value, error) {
	if err := context.Cause(m.waiting); err != nil {
		return nil, err
	}
	m.run.Cancel = m.waiting
	reply, err := m.once(m.run, m.call)
	m.run.Cancel = nil
	return reply, err
}
