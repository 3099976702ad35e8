package bitop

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
	plan, combines, refusal := planOf(call)
	if refusal != "" {
		return refusal, nil
	}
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

func planOf(call *client.Call) (_ planner.Plan, _ []*planner.Combine, refusal planner.Refusal) {
	switch call.Command.Name {
	case "bitop":
		plan, refusal := planner.PlanBitop(call.Args, staying(call))
		if refusal != "" {
			return nil, nil, refusal
		}
		return plan, plan.Combines, ""
	case "bitspan.count":
		plan, refusal := planner.PlanBitCount(call.Args)
		if refusal != "" {
			return nil, nil, refusal
		}
		return plan, plan.Combines, ""
	case "bitspan.retention":
		plan := planner.PlanRetention(call.Args)
		return plan, []*planner.Combine{plan.Cohort, plan.Days}, ""
	default:
		plan, refusal := planner.PlanBitScan(call.Args)
		return plan, nil, refusal
	}
}
