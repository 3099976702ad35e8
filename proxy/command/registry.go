// Package command says what each command means that is more than forwarding. Its Registry is the one way to run one,
// and asks the ACL first unless the command's row in the planner's table says otherwise. The packages below it have the
// handlers.
package command

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/metrics"
)

// Registry has the handlers and the plans. Fill it before the first Run; any loop may use it after that.
type Registry struct {
	txn.Runner
	// Annotate gives further lines for the explanation of a command.
	Annotate func(*client.Call) []string
}

// NewRegistry makes a registry that has transactions, their plans and BITSPAN.EXPLAIN.
func NewRegistry() *Registry {
	r := &Registry{Runner: txn.Runner{Planners: txn.Planners()}}
	r.Handlers = map[string]engine.Handler{"exec": r.Exec, "watch": txn.StartWatch, "unwatch": txn.Unwatch, "bitspan.explain": r.explain}
	return r
}

// Handle adds handlers, by the names of their commands.
func (r *Registry) Handle(handlers map[string]engine.Handler) { maps.Copy(r.Handlers, handlers) }

// Plan adds the plans of commands that have keys. A handler of the same name takes precedence outside transactions.
func (r *Registry) Plan(planners map[string]txn.Planner) { maps.Copy(r.Planners, planners) }

// Run is the handler of every command.
func (r *Registry) Run(run *engine.Run, call *client.Call) (reply []byte, err error) {
	beside := true
	for each := range call.All {
		// A queued handler may have effects of its own, for which the answer has to be there.
		beside = beside && (each.UsesKeys() && each.InTransaction || each == call && each.Command.ACL != planner.ACLFirst)
	}
	if beside {
		run.CheckBeside(call.StandIns()...)
	} else if err := run.Check(call.StandIns()...); err != nil {
		return nil, err
	}
	reply, err = r.runAllowed(run, call)
	if call.Route.Kind == planner.Planned && call.UsesKeys() || len(call.Queued) > 0 {
		count(cmp.Or(err, resp.Value(reply).Err()))
	}
	return reply, err
}

func count(failure error) {
	if failure == nil {
		goodPlans.Inc()
		return
	}
	failedPlans.Inc()
	if reply, replied := failure.(resp.Error); replied { //nolint:errorlint // one that is wrapped is a failure of the proxy's own
		metrics.CountNodeError(string(reply))
	}
}

var goodPlans, failedPlans = metrics.Plans.WithLabelValues("ok"), metrics.Plans.WithLabelValues("error")

func (r *Registry) runAllowed(run *engine.Run, call *client.Call) ([]byte, error) {
	if handler := r.Handlers[call.Command.Name]; handler != nil {
		return handler(run, call)
	}
	if !call.UsesKeys() && !call.Command.Unchecked && !call.Command.Script {
		return nil, fmt.Errorf("bitspan does not run %s", call.Command.Title())
	}
	return r.Command(run, call)
}
