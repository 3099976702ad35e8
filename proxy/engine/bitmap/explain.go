package bitmap

import (
	"context"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

// explain notes the reads that one of the four commands would choose now.
func (r *runner) explain(a *txn.Attempt, call *client.Call, staying planner.Staying) (txn.Effect, error) {
	var plan planner.Plan
	err := a.Work(func(ctx context.Context) (err error) {
		plan, err = r.chooseReads(ctx, call, staying)
		return err
	})
	if err != nil {
		return txn.Effect{}, err
	}
	a.Note(plan.Describe())
	return txn.Answer(nil), nil
}

func (r *runner) chooseReads(ctx context.Context, call *client.Call, staying planner.Staying) (planner.Plan, error) {
	plan, combines := planner.PlanBitmap(call.Args, staying)
	how := access{settings: call.Settings()}
	if call.Command.Write {
		how = storing()
	}
	w := r.newWorkspace()
	defer w.release()
	for _, combine := range combines {
		f := newFold(combine)
		for _, s := range f.sources {
			s.feed(&overlap{})
		}
		if err := r.surveyBy(ctx, how.settings, f.sources); err != nil {
			return nil, err
		}
		f.choose(w, how.mayWrite)
	}
	return plan, nil
}
