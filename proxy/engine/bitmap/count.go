package bitmap

import (
	"context"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

// count answers BITSPAN.COUNT.
func (r *runner) count(ctx context.Context, call *client.Call, account *memory.Account) ([]byte, error) {
	plan, refusal := planner.PlanBitCount(call.Args)
	if refusal != "" {
		return nil, resp.Error(refusal)
	}
	w, q := r.newWorkspace(), &query{combines: plan.Combines}
	defer w.release()
	if err := r.compute(ctx, w, access{settings: call.Settings()}, q); err != nil {
		return nil, err
	} else if q.failure != nil {
		return nil, q.failure
	}
	return resp.AppendInt(nil, bitmap.Op(plan.Op).Count(q.operands(&plan.Formula, nil))), nil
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

// retention answers BITSPAN.RETENTION.
func (r *runner) retention(ctx context.Context, call *client.Call, account *memory.Account) (reply []byte, err error) {
	plan, how := planner.PlanRetention(call.Args), access{settings: call.Settings()}
	if err := account.Grow(len(plan.Order) * sourceCost); err != nil {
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
		reply = resp.AppendArray(nil, len(plan.Order))
		for _, day := range plan.Order {
			if day < 0 {
				reply = resp.AppendInt(reply, size)
			} else {
				reply = resp.AppendInt(reply, overlaps[day].count.Load())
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
