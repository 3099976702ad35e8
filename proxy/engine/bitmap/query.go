package bitmap

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

const (
	// sourceCost is roughly what a plan's records take for each source.
	sourceCost = 512
	// linkCost is what a survey takes for each node: a link's buffers and its own.
	linkCost = 3 * cache.Small
	// fewestAttempts are made even if each takes longer than the timeout.
	fewestAttempts = 3
)

// access is how a command may read its sources.
type access struct {
	// settings say where reads go. A command that stores has those of no policy,
	// and reads primaries: a stale source would be stored for good.
	settings policy.Settings
	mayWrite bool
}

func storing() access {
	return access{settings: policy.Settings{From: policy.Primary}, mayWrite: true}
}

// query works out the Combines of one command.
type query struct {
	combines []*planner.Combine
	// floor is the least room to make for a source, which earlier attempts have shown.
	floor int

	folds []*fold
	// size is the room for a source, or 0 if the survey brought them all.
	size int
	// values stand for each Combine's sources, once all is done.
	values map[*planner.Combine][][]byte
	// failure is a sourceError.
	failure error
}

// compute runs the queries in one workspace, whose memory their values live in.
func (r *runner) compute(ctx context.Context, w *workspace, how access, queries ...*query) error {
	return r.persist(ctx, w, func() error { return r.attempt(ctx, w, how, queries) })
}

// persist makes attempts until one has had each of its values whole.
func (r *runner) persist(ctx context.Context, w *workspace, attempt func() error) error {
	var firstFailure time.Time
	for attempts := 1; ; attempts++ {
		err := attempt()
		torn, isTorn := errors.AsType[*tornError](err)
		if _, grown := errors.AsType[*grownError](err); !isTorn && !grown {
			return err
		}
		if w.release(); attempts == 1 {
			firstFailure = time.Now()
		}
		switch late := attempts >= fewestAttempts && time.Since(firstFailure) > r.Cluster.Timeout(); {
		case isTorn && (late || errors.Is(torn.cause, os.ErrDeadlineExceeded)):
			return nodes.TimedOut(torn.slot, err)
		case late:
			return nodes.TimedOut(planner.NoSlot, err)
		case isTorn:
			r.Cluster.Suspect()
			if err := nodes.Pause(ctx); err != nil {
				return err
			}
		}
	}
}

func (r *runner) attempt(ctx context.Context, w *workspace, how access, queries []*query) error {
	if err := r.surveyAll(ctx, w, how, queries); err != nil {
		return err
	}
	var need int64
	for _, q := range queries {
		need += q.need(r.links())
	}
	if need > 0 {
		if err := w.reserve(ctx, need); err != nil {
			return err
		}
	}
	for _, q := range queries {
		if q.failure != nil {
			continue
		}
		if err := q.absorb(r.finish(ctx, w, how, q)); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) links() int { return min(len(r.Cluster.Map().Shards()), maxLinks) }

func (r *runner) surveyAll(ctx context.Context, w *workspace, how access, queries []*query) error {
	need := int64(r.links()) * linkCost
	for _, q := range queries {
		for _, c := range q.combines {
			need += int64(len(c.Sources))*sourceCost + int64(bitmap.Op(c.Op).Planes())*cache.Small
		}
	}
	if err := w.admit(ctx, need); err != nil {
		return err
	}
	for _, q := range queries {
		q.folds, q.size, q.failure = nil, 0, nil
		var sources []*source
		for _, c := range q.combines {
			f := newFold(c)
			f.accumulate(w.smallPlanes(f.op.Planes()))
			q.folds, sources = append(q.folds, f), append(sources, f.sources...)
		}
		if err := q.absorb(r.surveyBy(ctx, how.settings, sources)); err != nil {
			return err
		}
		for _, s := range sources {
			if !s.inline && q.failure == nil {
				q.size = max(q.size, s.size, q.floor, cache.Small+1)
			}
		}
	}
	return nil
}

// surveyBy surveys sources on the nodes that the settings choose.
func (r *runner) surveyBy(ctx context.Context, settings policy.Settings, sources []*source) error {
	if err := r.route(ctx, settings, sources); err != nil {
		return err
	}
	return r.survey(ctx, sources)
}

// route sends each shard's sources to one replica, if the settings choose one.
func (r *runner) route(ctx context.Context, settings policy.Settings, sources []*source) error {
	if settings.From == policy.Primary {
		return nil
	}
	m, shards := r.Cluster.Map(), map[int][]*source{}
	for _, s := range sources {
		shards[m.Owner(s.slot)] = append(shards[m.Owner(s.slot)], s)
	}
	delete(shards, -1)
	for shard, group := range shards {
		hashes := make([]uint64, len(group))
		for i, s := range group {
			hashes[i] = replicas.Hash(s.Key)
		}
		addr, replica, err := r.Router.Await(ctx, m, shard, hashes, settings)
		if err != nil {
			return err
		}
		for _, s := range group {
			s.at.Node = cache.Node{Addr: addr, Replica: replica}
		}
	}
	return nil
}

// absorb keeps an error that is the query's own, and returns any other.
func (q *query) absorb(err error) error {
	if _, own := errors.AsType[sourceError](err); own {
		q.failure = err
		return nil
	}
	if grown, ok := errors.AsType[*grownError](err); ok {
		// A source that outgrows its room twice is still growing, and gets room to.
		q.floor = max(q.floor, grown.length+min(q.floor, grown.length)/8)
	}
	return err
}

// buffer is the size of a link's buffer. It holds a stripe, or any value that the planes do.
func (q *query) buffer() int {
	return min(bitmap.Stripe, int(memory.Footprint(max(q.size, cache.Small))))
}

func (q *query) need(links int) (need int64) {
	if q.size == 0 {
		return 0
	}
	for _, f := range q.folds {
		need += int64(f.op.Planes()) * memory.Footprint(q.size)
	}
	return need + int64(links*q.buffer())
}

func (r *runner) finish(ctx context.Context, w *workspace, how access, q *query) error {
	if q.size > 0 {
		defer w.releaseCache()
		for _, f := range q.folds {
			planes, err := w.planes(f.op.Planes(), q.size)
			if err != nil {
				return err
			}
			f.accumulate(planes)
			f.choose(w, how.mayWrite)
			f.draftCombination(w)
		}
		if err := r.gather(ctx, w, q.folds, q.buffer()); err != nil {
			return err
		}
	}
	q.values = make(map[*planner.Combine][][]byte, len(q.folds))
	for _, f := range q.folds {
		q.values[f.plan] = f.total.Finish()
	}
	return nil
}

// operands gives the formula's operands as values. local is that of any key that stays on its shard.
func (q *query) operands(formula *planner.Formula, local []byte) (values [][]byte) {
	for _, operand := range formula.Operands {
		if operand.Combine == nil {
			values = append(values, local)
		}
		values = append(values, q.values[operand.Combine]...)
	}
	return values
}
