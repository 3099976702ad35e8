package bitmap

import (
	"context"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

// explain returns the plan that one of the four commands would have now. It
// surveys the sources, and so needs the rights that the command does.
func (r *runner) explain(ctx context.Context, call *client.Call) (planner.Plan, error) {
	if err := r.permit(ctx, call); err != nil {
		return nil, err
	}
	plan, combines := planner.PlanBitmap(call.Args, staying(call))
	how := access{settings: call.Settings()}
	if call.Command.Write {
		how = storing(nil)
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
