package keyspace

import (
	"bytes"
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	keysPerStep = 4096
	// maxRestarts bounds how often KEYS starts a stretch again before it gives up.
	maxRestarts = 16
	// fewKeys are sorted on the event loop.
	fewKeys = 1000
)

// keys scans, because KEYS on each shard would miss the keys that move meanwhile, and would stall the nodes. It goes
// through each primary once, and then slot by slot through those that did not stay where they were.
func (k *keyspace) keys(run *engine.Run, call *client.Call) (reply []byte, err error) {
	options := resp.Command("MATCH", call.Args[1], "COUNT", keysPerStep)
	keys, done, err := k.scanPrimaries(run, options)
	if err != nil {
		return nil, err
	}
	for at, restarts := done.next(cursor{}), 0; !at.done(); {
		p, err := k.step(run, at, options)
		if err != nil {
			return nil, err
		}
		if p.restarted {
			restarts++
			if restarts > maxRestarts {
				return nil, errors.New("slots keep moving, so KEYS cannot list them all; try again when the reshard is over")
			}
		}
		keys, at = append(keys, p.keys...), done.next(p.next)
	}
	err = run.WorkIf(len(keys) > fewKeys, func() error {
		slices.SortFunc(keys, bytes.Compare)
		reply = appendKeys(nil, slices.CompactFunc(keys, bytes.Equal))
		return nil
	})
	return reply, err
}

// slotSet has a bit for each slot.
type slotSet [slotmap.Slots / 64]uint64

func (s *slotSet) has(slot int) bool { return s[slot/64]>>(slot%64)&1 == 1 }

// next is the cursor itself, or if its slot is in the set, the start of the next one that is not.
func (s *slotSet) next(at cursor) cursor {
	for !at.done() && s.has(at.slot) {
		at = cursor{slot: at.slot + 1}
		if at.slot%64 == 1 && ^s[at.slot/64] == 0 { // the set has all 64 slots of this word
			at.slot += 63
		}
	}
	return at
}

// settled is the slots of which the node has all keys.
func (n *node) settled() (s slotSet) {
	for _, r := range n.Ranges {
		for slot := r.First; slot <= r.Last; {
			count := min(64-slot%64, r.Last-slot+1)
			s[slot/64] |= (1<<count - 1) << (slot % 64)
			slot += count
		}
	}
	for slot := range n.Migrating {
		s[slot/64] &^= 1 << (slot % 64)
	}
	return s
}

// pass is a scan of all that one primary has.
type pass struct {
	target nodes.Target
	cursor uint64
	// runID is that of the process that the scan began on, and settled has the slots that have been so at every step.
	runID   string
	settled slotSet
}

// scanPrimaries scans side by side. It gives all keys of the slots in done, and some of the others.
func (k *keyspace) scanPrimaries(run *engine.Run, options [][]byte) (keys [][]byte, done *slotSet, err error) {
	var passes []*pass
	for _, shard := range run.Map().Shards() {
		passes = append(passes, &pass{target: nodes.Slot(shard.Ranges[0].First)})
	}
	for done = new(slotSet); len(passes) > 0; run.Renew() {
		questions := make([]question, len(passes))
		for i, p := range passes {
			questions[i] = k.question(run, p.target)
			questions[i].scan = resp.Command("SCAN", p.cursor, options)
		}
		answers, err := k.ask(run, questions...)
		if err != nil {
			return nil, nil, err
		}
		for i, found := range answers {
			passes[i].take(found, done)
			more, err := found.keep(run.Memory, passes[i].settled.has)
			if err != nil {
				return nil, nil, err
			}
			keys = append(keys, more...)
		}
		passes = slices.DeleteFunc(passes, func(p *pass) bool { return p.cursor == 0 })
	}
	return keys, done, nil
}

// take moves the pass on. At its end it adds to done.
func (p *pass) take(found answer, done *slotSet) {
	settled := found.node.settled()
	if p.cursor == 0 {
		p.runID, p.settled = found.node.runID, settled
	} else if found.node.runID != p.runID { // the cursor means nothing to another process
		p.cursor, p.settled = 0, slotSet{}
		return
	}
	p.cursor = found.cursor
	for i := range settled {
		p.settled[i] &= settled[i]
		if p.cursor == 0 {
			done[i] |= p.settled[i]
		}
	}
}
