package bitmap

import (
	"context"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

func (r *runner) reading(ctx context.Context, call *client.Call) access {
	return access{settings: call.Settings(), verdict: r.judge(ctx, call)}
}

// count is the client.Handler of BITSPAN.COUNT.
func (r *runner) count(ctx context.Context, call *client.Call) ([]byte, error) {
	plan, refusal := planner.PlanBitCount(call.Args)
	if refusal != "" {
		return nil, r.refuse(ctx, call, refusal)
	}
	w, q := r.newWorkspace(), &query{combines: plan.Combines}
	defer w.release()
	if err := r.compute(ctx, w, r.reading(ctx, call), q); err != nil {
		return nil, err
	} else if q.failure != nil {
		return nil, q.failure
	}
	return redcon.AppendInt(nil, bitmap.Op(plan.Op).Count(q.operands(&plan.Formula, nil))), nil
}

// overlap is a sink that counts the bits which one value shares with a cohort.
type overlap struct {
	cohort []byte
	count  atomic.Int64
}

func (*overlap) Begin(int) bool { return true }

func (o *overlap) Write(at int, part []byte) {
	o.count.Add(bitmap.AndCount(o.cohort[min(at, len(o.cohort)):], part))
}

// retention is the client.Handler of BITSPAN.RETENTION.
func (r *runner) retention(ctx context.Context, call *client.Call) (reply []byte, err error) {
	plan, how := planner.PlanRetention(call.Args), r.reading(ctx, call)
	if err := call.Grow(len(plan.Order) * sourceCost); err != nil {
		_ = how.verdict()
		return nil, err
	}
	w, q := r.newWorkspace(), &query{combines: []*planner.Combine{plan.Cohort}}
	defer w.release()
	err = r.persist(ctx, w, func() error {
		if err := r.attempt(ctx, w, how, []*query{q}); err != nil {
			return err
		} else if q.failure != nil {
			return q.failure
		}
		cohort := q.values[plan.Cohort][0]
		days, overlaps := newDays(plan, cohort)
		if err := r.surveyBy(ctx, how.settings, days.sources); err != nil {
			return err
		}
		days.choose(w, false)
		if err := r.gather(ctx, w, []*fold{days}, q.buffer()); err != nil {
			return err
		}
		size := bitmap.Count(cohort)
		reply = redcon.AppendArray(nil, len(plan.Order))
		for _, day := range plan.Order {
			if day < 0 {
				reply = redcon.AppendInt(reply, size)
			} else {
				reply = redcon.AppendInt(reply, overlaps[day].count.Load())
			}
		}
		return nil
	})
	return reply, err
}

// newDays makes a fold without an operator, in which each source has a sink of its own.
func newDays(plan *planner.Retention, cohort []byte) (*fold, []overlap) {
	days := newFold(plan.Days)
	overlaps := make([]overlap, len(days.sources))
	for i, s := range days.sources {
		overlaps[i].cohort = cohort
		s.feed(&overlaps[i])
	}
	return days, overlaps
}
