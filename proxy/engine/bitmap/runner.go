// Package bitmap has the plans of BITOP and of the BITSPAN commands that read bitmaps. One evaluation serves them all.
// It makes none of their choices, which are package query's.
//
// An evaluation surveys its sources, which brings the small ones and the sizes of the rest. That is all done on the event
// loop. For large ones it takes memory, and combines them on goroutines as they come from the cache or the nodes.
package bitmap

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

// Config is what the plans share with the rest of the proxy.
type Config struct {
	Cluster *nodes.Cluster
	Budget  *memory.Budget
	Router  *replicas.Router
	Hub     *invalidation.Hub
}

// runner makes the plans. Any goroutine may use it.
type runner struct {
	Config
	cache *cache.Cache
}

// Planners gives the package's plans, by command. A proxy calls it once, since they share one cache.
func Planners(config Config) map[string]txn.Planner {
	r := &runner{Config: config, cache: cache.New(config.Hub, config.Budget)}
	return map[string]txn.Planner{
		"bitop": r.bitop, "bitspan.count": r.count, "bitspan.query": r.query, "bitspan.retention": r.retention, "bitspan.scan": r.scan,
	}
}

// bitop plans a BITOP over several slots, or with an operator that the nodes lack.
func (r *runner) bitop(call *client.Call) txn.Plan {
	if call.InTransaction || !call.Route.CrossSlot() {
		return r.bitopWith(call, query.SlotStays)
	}
	return r.bitopWith(call, query.DestinationStays)
}

func (r *runner) bitopWith(call *client.Call, staying query.Staying) txn.Plan {
	p, err := query.PlanBitop(call.Args, staying)
	if err != nil {
		return txn.Refuse(err)
	}
	if !p.OnShard() {
		return r.plan(call, &p.Query, p, (*evaluation).actOnce)
	}
	plan := r.plan(call, &p.Query, p, func(e *evaluation) (txn.Effect, error) {
		if err := e.load(e.sources, e.folds); err != nil || e.Explaining() {
			return txn.Effect{}, err
		}
		stores := p.StoreOnShard(e.inputs, func() []byte { return []byte(scratch.Key(p.Slot)) })
		e.outcomes = append(e.outcomes, outcome{write: write{Stores: stores, slot: p.Slot}})
		return e.effect(false)
	})
	plan.Apart = func() txn.Plan { return r.bitopWith(call, query.NothingStays) }
	return plan
}

func (r *runner) count(call *client.Call) txn.Plan {
	q, err := query.PlanCount(call.Args)
	if err != nil {
		return txn.Refuse(err)
	}
	return r.plan(call, q, q, (*evaluation).actOnce)
}

func (r *runner) query(call *client.Call) txn.Plan {
	q, err := query.PlanQuery(call.Args)
	if err != nil {
		return txn.Refuse(err)
	}
	return r.plan(call, q, q, func(e *evaluation) (txn.Effect, error) { return e.act(true) })
}

func (r *runner) retention(call *client.Call) txn.Plan {
	p := query.PlanRetention(call.Args)
	return r.plan(call, &p.Query, p, func(e *evaluation) (txn.Effect, error) {
		if err := e.load(e.sources[:1], e.folds[:1]); err != nil {
			return txn.Effect{}, err
		}
		cohort, overlaps := e.inputs[0][0], make([]overlap, len(e.sources))
		for i, s := range e.sources {
			overlaps[i].cohort, s.feeds = cohort, append(s.feeds[:0], feed{&overlaps[i], 1})
		}
		err := e.load(e.sources[1:], e.folds[1:])
		if err == nil {
			err = e.compute(len(cohort), func() error {
				overlaps[0].count.Store(bitmap.Count(cohort))
				return nil
			})
		}
		reply := resp.AppendArray(nil, len(p.Order))
		for _, source := range p.Order {
			reply = resp.AppendInt(reply, overlaps[source].count.Load())
		}
		return txn.Answer(reply), err
	})
}

// overlap is a sink that counts the bits which one value shares with a cohort.
type overlap struct {
	cohort []byte
	count  atomic.Int64
}

func (*overlap) Begin(int) bool { return true }

func (o *overlap) WritePlane(_, at int, part []byte) {
	o.count.Add(bitmap.AndCount(o.cohort[min(at, len(o.cohort)):], part))
}

// plan makes the plan that runs evaluate, as often as it takes.
func (r *runner) plan(call *client.Call, q *query.Query, description describer, evaluate func(*evaluation) (txn.Effect, error)) txn.Plan {
	s := &statement{runner: r, call: call, query: q, description: description, evaluate: evaluate}
	plan, known := txn.Plan{Reads: q.Keys, Prepare: s.prepare}, 0
	r.cache.Known(call.Login.DB, q.Keys, func(_, size int) { known += size })
	plan.Slow = known >= slowBytes
	for i := range q.Actions {
		a := &q.Actions[i]
		if a.Page.IDs != nil {
			plan.Consults = append(plan.Consults, a.Page.IDs)
		}
		if a.Verb == query.Store && isSource(q, a.Destination) {
			plan.Guard = a.Destination
		}
	}
	return plan
}

func isSource(q *query.Query, key []byte) bool {
	return slices.ContainsFunc(q.Keys, func(source []byte) bool { return bytes.Equal(source, key) })
}
