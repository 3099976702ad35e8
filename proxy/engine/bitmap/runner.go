// Package bitmap runs the plans of BITOP, BITSPAN.COUNT, BITSPAN.RETENTION and
// BITSPAN.SCAN. It makes none of their choices, which are the planner's.
//
// A plan surveys its sources, which brings the small ones and the sizes of the
// rest. It then reserves memory for its result, and combines the large ones as
// they come from the cache or the nodes. BITOP ends with one atomic write.
package bitmap

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/executor"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// Config is what a runner shares with the rest of the proxy.
type Config struct {
	Cluster *nodes.Cluster
	Budget  *memory.Budget
	Router  *replicas.Router
	Turns   *scratch.Turns
}

// runner runs bitmap commands. Any goroutine may use it.
type runner struct {
	Config
	cache *cache.Cache
}

// Register has the executor give the bitmap commands to a new runner. A proxy
// calls it once, since the runner owns the cache.
func Register(e *executor.Executor, config Config) {
	r := &runner{Config: config, cache: cache.New(config.Cluster, config.Budget)}
	for name, handler := range map[string]client.Handler{
		"bitop": r.bitop, "bitspan.count": r.count, "bitspan.retention": r.retention, "bitspan.scan": r.scan,
	} {
		e.Handle(name, handler)
		e.Describe(name, r.explain)
	}
	e.StageBitop(r.prepare)
}

// permit has Redis's ACL judge one of the four commands.
func (r *runner) permit(ctx context.Context, call *client.Call) error {
	if !call.Command.IsOwn() && call.Route.CrossSlot() {
		return r.Cluster.Judge(ctx, call.Client.Login, call.Args)
	}
	return r.Cluster.Permitted(ctx, call.Client.Login.Identity, call.Command.StandIns(call.Args, call.Route.Keys)...)
}

// judge starts permit, so that it runs beside the survey, and returns the way
// to wait for it. The caller must wait, since permit reads the call's arguments.
func (r *runner) judge(ctx context.Context, call *client.Call) (verdict func() error) {
	judged := make(chan error, 1)
	go func() { judged <- r.permit(ctx, call) }()
	return sync.OnceValue(func() error { return <-judged })
}

// refuse gives a refusal of the arguments, unless the ACL refuses first, as on Redis.
func (r *runner) refuse(ctx context.Context, call *client.Call, refusal planner.Refusal) error {
	if err := r.permit(ctx, call); err != nil {
		return err
	}
	return resp.Error(refusal)
}

// bitop is the client.Handler of a BITOP over several slots, or with an
// operator that the nodes lack.
func (r *runner) bitop(ctx context.Context, call *client.Call) ([]byte, error) {
	plan, refusal := planner.PlanBitop(call.Args, staying(call))
	if refusal != "" {
		return nil, r.refuse(ctx, call, refusal)
	}
	how := storing(r.judge(ctx, call))
	ctx, done, err := r.takeTurn(ctx, plan.Destination, call.Route.Keys)
	if err != nil {
		return nil, errors.Join(how.verdict(), err)
	}
	defer done()

	reply, err := r.run(ctx, plan, how, staying(call))
	if errors.Is(err, errSlotOpen) {
		// The slot's other keys may be on either node, so they are fetched too.
		plan, _ = planner.PlanBitop(call.Args, planner.DestinationStays)
		reply, err = r.run(ctx, plan, how, planner.DestinationStays)
	}
	return reply, err
}

func staying(call *client.Call) planner.Staying {
	if call.Route.CrossSlot() {
		return planner.DestinationStays
	}
	return planner.SlotStays
}

func (r *runner) run(ctx context.Context, plan *planner.Bitop, how access, staying planner.Staying) ([]byte, error) {
	w, q := r.newWorkspace(), &query{combines: plan.Combines}
	defer w.release()
	if err := r.compute(ctx, w, how, q); err != nil {
		return nil, err
	} else if q.failure != nil {
		return nil, q.failure
	}
	return r.store(ctx, plan, q, staying)
}

// patience is how long a plan waits for its turn before it checks on its shards.
const patience = time.Second

// takeTurn waits for the destination. A queue of plans for a frozen shard would
// wait out the timeout one after another, so one that has waited a while asks
// its shards for a sign of life. The returned context ends if there is none.
func (r *runner) takeTurn(ctx context.Context, destination []byte, keys [][]byte) (context.Context, func(), error) {
	ctx, cancel := context.WithCancelCause(ctx)
	checked := make(chan struct{})
	check := time.AfterFunc(patience, func() {
		defer close(checked)
		if err := r.reach(ctx, keys); err != nil {
			cancel(err)
		}
	})
	endTurn, err := r.Turns.Take(ctx, string(destination))
	if check.Stop() {
		close(checked)
	}
	stop := func() {
		cancel(nil)
		<-checked
	}
	if err != nil {
		stop()
		return nil, nil, err
	}
	return ctx, func() { endTurn(); stop() }, nil
}

func (r *runner) reach(ctx context.Context, keys [][]byte) error {
	m, asked := r.Cluster.Map(), map[int]bool{}
	var requests []nodes.Request
	for _, key := range keys {
		if slot := slotmap.Slot(key); !asked[m.Owner(slot)] {
			asked[m.Owner(slot)] = true
			requests = append(requests, nodes.Request{Slot: slot, Login: nodes.Own(resp.RESP3), Args: [][]byte{strlen, key}})
		}
	}
	for _, result := range r.Cluster.DoAll(ctx, requests) {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}
