// Package bitmap runs the plans of BITOP, BITSPAN.COUNT, BITSPAN.RETENTION and
// BITSPAN.SCAN. It makes none of their choices, which are the planner's.
//
// A plan surveys its sources, which brings the small ones and the sizes of the
// rest. It then reserves memory for its result, and combines the large ones as
// they come from the cache or the nodes. BITOP ends with one atomic write.
package bitmap

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

// Config is what a runner shares with the rest of the proxy.
type Config struct {
	Cluster *nodes.Cluster
	Budget  *memory.Budget
	Router  *replicas.Router
}

// runner runs bitmap commands. Any goroutine may use it.
type runner struct {
	Config
	cache *cache.Cache
}

// Planners gives the package's plans, by command. A proxy calls it once, since they share one cache.
func Planners(config Config) map[string]txn.Planner {
	r := &runner{Config: config, cache: cache.New(config.Cluster, config.Budget)}
	return map[string]txn.Planner{
		"bitop": r.bitop, "bitspan.count": r.reading(r.count), "bitspan.retention": r.reading(r.retention), "bitspan.scan": r.reading(r.scan),
	}
}

// reading plans a command that stores nothing.
func (r *runner) reading(answer func(context.Context, *client.Call, *memory.Account) ([]byte, error)) txn.Planner {
	return func(call *client.Call) txn.Plan {
		return txn.Plan{Reads: call.Route.Keys, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
			if a.Explaining() {
				return r.explain(a, call, planner.SlotStays)
			}
			var reply []byte
			err := a.Work(func(ctx context.Context) (err error) {
				reply, err = answer(ctx, call, a.Memory)
				return err
			})
			return orFailure(txn.Answer(reply), err)
		}}
	}
}

// orFailure makes an effect of an error that is the command's own.
func orFailure(effect txn.Effect, err error) (txn.Effect, error) {
	_, ofSource := errors.AsType[sourceError](err)
	if _, replied := err.(resp.Error); replied || ofSource { //nolint:errorlint // the proxy's own failures wrap a reply
		return txn.Fail(err), nil
	}
	return effect, err
}

// bitop plans a BITOP over several slots, or with an operator that the nodes lack.
func (r *runner) bitop(call *client.Call) txn.Plan {
	if call.InTransaction || !call.Route.CrossSlot() {
		return r.storing(call, planner.SlotStays)
	}
	return r.storing(call, planner.DestinationStays)
}

func (r *runner) storing(call *client.Call, staying planner.Staying) txn.Plan {
	bitop, refusal := planner.PlanBitop(call.Args, staying)
	if refusal != "" {
		return txn.Refuse(resp.Error(refusal))
	}
	plan := txn.Plan{Slow: true, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		if a.Explaining() {
			return r.explain(a, call, staying)
		}
		return orFailure(r.prepare(a, bitop))
	}}
	for _, combine := range bitop.Combines {
		for _, source := range combine.Sources {
			plan.Reads = append(plan.Reads, source.Key)
			if bytes.Equal(source.Key, bitop.Destination) {
				plan.Guard = source.Key
			}
		}
	}
	if staying != planner.NothingStays {
		plan.Apart = func() txn.Plan { return r.storing(call, planner.NothingStays) }
	}
	return plan
}

func (r *runner) prepare(a *txn.Attempt, plan *planner.Bitop) (txn.Effect, error) {
	var (
		w, q  = r.newWorkspace(), &query{combines: plan.Combines}
		store write
	)
	err := a.Work(func(ctx context.Context) (err error) {
		if err = cmp.Or(r.compute(ctx, w, storing(), q), q.failure); err == nil {
			store, err = r.upload(ctx, plan.Slot, newWrite(plan, q))
		}
		return err
	})
	if err != nil {
		w.release()
		return txn.Effect{}, err
	}
	for _, combine := range plan.Combines {
		for _, source := range combine.Sources {
			a.Done(source.Key)
		}
	}
	storedBytes.Add(float64(store.size()))
	effect := txn.Last(plan.Slot, true, store.Commands...)
	effect.Reply = func(replies [][]resp.Value) []byte {
		store.uploads = nil // its commands have removed them
		return store.reply(replies[0])
	}
	effect.Release = func() {
		w.release()
		if store.uploads != nil {
			go r.discard(context.Background(), store)
		}
	}
	return effect, nil
}
