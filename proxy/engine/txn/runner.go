package txn

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// Runner runs transactions. The ACL must have allowed all their commands.
type Runner struct {
	// Planners and Handlers are by the name of a command. A handler runs a command that is about no key of its own.
	Planners map[string]Planner
	Handlers map[string]engine.Handler
	Scripts  Scripts
}

// Planners gives the plans of this package, by command.
func Planners() map[string]Planner {
	planners := map[string]Planner{
		"mget": scatter, "del": scatter, "unlink": scatter, "exists": scatter, "touch": scatter, "json.mget": scatter,
		"mset": mset, "msetnx": msetnx, "msetex": msetex,
		"rename": rename(false), "renamenx": rename(true), "smove": smove,
		"lmove": lmove, "blmove": lmove, "rpoplpush": lmove, "brpoplpush": lmove,
		"lmpop": listPop.plan, "zmpop": zsetPop.plan, "xread": readStreams, "xreadgroup": readStreams,
	}
	for name, form := range BlockingPops {
		planners[name] = form.plan
	}
	return planners
}

// Command runs one command that has keys. A blocking one tries once.
func (r *Runner) Command(run *engine.Run, call *client.Call) ([]byte, error) {
	t := &transaction{Attempt: Attempt{Run: run}, runner: r, replies: make([][]byte, 1)}
	t.statements = []statement{r.statement(call, 0)}
	if err := t.execute(); err != nil {
		return nil, err
	}
	return t.replies[0], nil
}

// Exec is the handler of EXEC.
func (r *Runner) Exec(run *engine.Run, exec *client.Call) ([]byte, error) {
	t := &transaction{Attempt: Attempt{Run: run}, runner: r, queued: true, replies: make([][]byte, len(exec.Queued))}
	t.watch, _ = exec.Client.Watch.(*Watch)
	after := r.enlist(t, exec.Queued)
	// Messages go before the keys are released, so that those of two transactions come in the order of their writes.
	after = slices.DeleteFunc(after, func(i int) bool {
		call := exec.Queued[i]
		publishes := call.Command.Class == planner.ClassPubSub && call.Command.Write && !run.Explaining()
		if publishes {
			t.messages = append(t.messages, message{max(call.Route.Slot, planner.PublishSlot), func() { t.replies[i] = r.answer(run, call) }})
		}
		return publishes
	})
	err := t.execute()
	if errors.Is(err, errTripped) {
		return run.Caller.Proto.AppendNullArray(nil), nil
	}
	if run.Explaining() && (err == nil || errors.Is(err, engine.ErrExplained)) {
		for _, i := range append(t.unexplained(), after...) {
			run.Note(planner.Step{Text: "Then " + run.Show(exec.Queued[i].Args), Slot: planner.NoSlot})
		}
		return nil, engine.ErrExplained
	}
	if err != nil {
		return nil, err
	}
	for _, i := range after {
		t.replies[i] = r.answer(run, exec.Queued[i])
	}
	return resp.AppendElems(nil, t.replies), nil
}

// Resume runs the rest of a transaction whose first stage was decided, under the hold that the plan has.
func (r *Runner) Resume(run *engine.Run, table *planner.Table, rest []byte) error {
	owner := &client.Client{Login: run.Caller}
	var calls []*client.Call
	revived, home := map[*client.Call]Plan{}, int64(0)
	for _, command := range resp.Value(rest).Elems() {
		args := command.Strings()
		call := &client.Call{Client: owner, Login: owner.Login, Table: table, Policy: policy.Default(), InTransaction: true}
		var stored resp.Args
		if len(args) > 3 && string(args[0]) == storedScript {
			home, _ = resp.ParseInt(args[1])
			args, stored = resp.Value(args[2]).Strings(), args[3:]
		}
		// If the nodes no longer have a command, it fails as it would inside EXEC.
		c, refusal := table.Lookup(args)
		if refusal != "" {
			continue
		}
		call.Command, call.Args, call.Route = c, args, c.Route(args, nil)
		calls = append(calls, call)
		if stored != nil {
			call.Route.Kind = planner.Planned
			revived[call] = r.Scripts.Revive(call, stored)
		}
	}
	t := &transaction{Attempt: Attempt{Run: run, Exclusive: true}, runner: r, queued: true, wrote: true, replies: make([][]byte, len(calls))}
	r.enlist(t, calls)
	for i := range t.statements {
		if plan, ok := revived[t.statements[i].Call]; ok {
			t.statements[i].plan = plan
		}
	}
	t.layout, t.transaction = arrange(t.statements, false), t
	t.homeSlot = int(uint64(home) % slotmap.Slots)
	t.committed, t.split, t.lastWriting = true, false, len(t.stages)-1
	return t.runStages()
}

// enlist gives a transaction its statements. It returns the indexes of the calls that run after it: those about the
// connection or the server, and messages, which must not arrive before the writes that they announce.
func (r *Runner) enlist(t *transaction, calls []*client.Call) (after []int) {
	t.statements = make([]statement, 0, len(calls))
	for i, call := range calls {
		switch c := call.Command; {
		case c.AllKeys || c.Early:
			t.statements = append(t.statements, statement{Call: call, index: i, direct: true, plan: Plan{Prepare: r.direct(call)}})
		case call.UsesKeys() || c.Script && call.Route.Kind == planner.Planned:
			t.statements = append(t.statements, r.statement(call, i))
		default:
			after = append(after, i)
		}
	}
	return after
}

func (r *Runner) statement(call *client.Call, index int) statement {
	s := statement{Call: call, index: index, written: call.Command.WrittenKeys(call.Args, call.Route.Keys)}
	switch plan := r.Planners[call.Command.Name]; {
	case s.inProxy():
		s.plan = Known(Answer(nil)) // until transaction.arrange has read the script
	case call.Route.Kind == planner.Forward || !call.Route.CrossSlot() && (plan == nil || call.Command.Unchecked):
		s.plan = asItIs(call)
	case plan != nil:
		s.plan = plan(call)
	default:
		s.plan = Refuse(fmt.Errorf("bitspan does not run %s across slots", call.Command.Title()))
	}
	return s
}

// asItIs is the plan of a command whose keys share a slot.
func asItIs(call *client.Call) Plan {
	c, keys := call.Command, call.Route.Keys
	return Known(Last(max(call.Route.Slot, 0), len(c.WrittenKeys(call.Args, keys)) > 0, checked(c, keys, call.Args)...))
}

// checked puts an EXISTS before a command that a node would run without having its keys, so that both are redirected.
func checked(c *planner.Command, keys [][]byte, args resp.Args) []resp.Args {
	if c.Unchecked && len(keys) > 0 {
		return []resp.Args{append(resp.Args{existsWord}, keys...), args}
	}
	return []resp.Args{args}
}

func (r *Runner) direct(call *client.Call) func(*Attempt) (Effect, error) {
	return func(a *Attempt) (Effect, error) {
		if a.Explaining() {
			a.Note(planner.Step{Text: "Broadcast " + a.Show(call.Args), Slot: planner.NoSlot, Notes: []string{"shard=all"}})
			return Answer(nil), nil
		}
		reply, err := r.handle(a.Run, call)
		return OwnFailure(Answer(reply), err)
	}
}

// answer is handle for a command whose transaction has taken effect. It gets its chance however long that took.
func (r *Runner) answer(run *engine.Run, call *client.Call) []byte {
	run.Renew()
	reply, err := r.handle(run, call)
	if err != nil {
		return resp.AppendError(nil, err)
	}
	return reply
}

// handle runs a queued command that has no part in the stages.
func (r *Runner) handle(run *engine.Run, call *client.Call) ([]byte, error) {
	c := call.Command
	if call.Route.Kind == planner.Forward {
		request := nodes.Request{Target: nodes.To(nodes.AnyNode), Login: run.Caller, Multi: []resp.Args{call.Args}, Write: c.Write}
		if slot := call.Route.Slot; slot != planner.NoSlot {
			request.Target = nodes.Slot(slot)
		} else if c.Write { // from any other node a message takes the cluster bus, where later ones can pass it
			request.Target = nodes.Slot(planner.PublishSlot)
		}
		reply, err := run.Do(request)
		if elems := reply.Elems(); len(elems) == 1 {
			reply = elems[0]
		}
		return reply, err
	}
	if handler := r.Handlers[c.Name]; handler != nil && (call.Route.Kind != planner.Local || c.Class != planner.ClassPubSub) {
		return handler(run, call)
	}
	return nil, fmt.Errorf("bitspan does not run %s inside a transaction", c.Title())
}

// HoldAll runs a command that is about all keys so that it sees no part of a transaction, and tears none.
func HoldAll(run *engine.Run, mode hold.Mode) error {
	if run.Holding() { // inside a transaction
		return nil
	}
	claims := []hold.Claim{{Scope: hold.Keyspace, Mode: mode}}
	if err := run.Reach(claims); err != nil {
		return err
	}
	return run.Acquire(claims)
}
