package txn

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

// Scripts plans the scripts that run in the proxy: those whose route is [planner.Planned].
type Scripts interface {
	// Plan gives a script's plan. earlier are the calls before it in its transaction, one of which may load it.
	Plan(run *engine.Run, call *client.Call, earlier []*client.Call) (Plan, error)
	// Revive gives the plan that carries on from a [Plan.Stored].
	Revive(call *client.Call, stored resp.Args) Plan
	// Explain sets the kind of a script's route, and says why it is so.
	Explain(run *engine.Run, call *client.Call) (string, error)
}

// storedScript starts a statement of a transaction's rest that is a script in the proxy. The home slot follows, its
// command as one word, and then its [Plan.Stored]. This is a stored format.
const storedScript = "bitspan.script"

func (t *transaction) encodeRest(statements []statement) []byte {
	rest := resp.AppendArray(nil, len(statements))
	for _, s := range statements {
		args := s.Args
		switch {
		case s.plan.Stored != nil:
			args = slices.Clone(args)
			if s.Command.Takes == planner.TakesSource {
				args[1] = nil // Stored has it
			}
			args = resp.Command(storedScript, t.homeSlot, resp.AppendCommand(nil, args), s.plan.Stored())
		case s.inProxy() || s.denied: // recovery must not run what has been refused
			args = resp.Command("PING")
		}
		rest = resp.AppendCommand(rest, args)
	}
	return rest
}

// arrange plans the scripts, and lays the statements out.
//
// A transaction that is committed runs as the proxy's own user. What the ACL judges only as it runs must not get more
// rights by that, so a restricted caller's script moves to the proxy, which asks about each of its commands.
func (t *transaction) arrange() error {
	if err := t.allow(); err != nil {
		return err
	}
	if err := t.planScripts((*statement).inProxy); err != nil {
		return err
	}
	t.layout = arrange(t.statements, t.watch != nil)
	if !t.committed || !slices.ContainsFunc(t.statements, func(s statement) bool { return s.asCaller() }) {
		return nil
	}
	if err := t.CheckUnrestricted(); !errors.Is(err, acl.ErrRestricted) {
		return err
	}
	if i := slices.IndexFunc(t.statements, func(s statement) bool { return s.asCaller() && !s.Command.Script }); i >= 0 {
		return resp.Error(fmt.Sprintf("CROSSSLOT this transaction writes to several slots, and so runs as the proxy's own user, "+
			"but the ACL can judge its %s only as it runs; give the keys one {tag}, or use a user with ~* &* +@all", t.statements[i].Command.Title()))
	}
	err := t.planScripts((*statement).asCaller)
	t.layout = arrange(t.statements, t.watch != nil)
	return err
}

func (t *transaction) allow() error {
	for i := range t.statements {
		s := &t.statements[i]
		if s.plan.Allow == nil {
			continue
		}
		err := s.plan.Allow(t.Run)
		s.denied = resp.OwnReply(err) != ""
		if s.denied {
			s.plan = Refuse(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *transaction) planScripts(which func(*statement) bool) (err error) {
	var earlier []*client.Call
	for i := 0; i < len(t.statements) && err == nil; i++ {
		if s := &t.statements[i]; s.Command.Early {
			earlier = append(earlier, s.Call)
		} else if which(s) {
			s.Route.Kind = planner.Planned
			s.plan, err = t.runner.Scripts.Plan(t.Run, s.Call, earlier)
		}
	}
	return err
}

// Decide stores all that is left of the transaction, from the script that is being prepared on. Whatever
// becomes of the proxy, that will then run. The script may write from here on, and call it again to store more.
// It fails if the shard of one of the slots, which the script is likely to write, takes no writes.
func (a *Attempt) Decide(slots []int, atMaxmemory bool) error {
	t := a.transaction
	parts, m := []hold.Part{{Slot: t.homeSlot, Write: true}}, t.Map()
	for _, slot := range slots {
		if !slices.ContainsFunc(parts, func(p hold.Part) bool { return m.Owner(p.Slot) == m.Owner(slot) }) {
			parts = append(parts, hold.Part{Slot: slot, Write: true})
		}
	}
	_, err := t.Commit(&hold.Transaction{
		Parts: parts, Proto: t.Caller.Proto, DB: t.Caller.DB, AtMaxmemory: atMaxmemory, Grows: true,
		Rest: t.encodeRest(slices.Concat(t.stages[t.reached-1 : t.lastWriting+1]...)),
	})
	if err == nil || nodes.MayHaveRun(err) {
		t.markWritten()
	}
	return t.asReply(err)
}

// PlanOf gives the plan of a script's command that has keys, and the attempt to prepare it with.
func (a *Attempt) PlanOf(call *client.Call) (Plan, *Attempt) {
	return a.transaction.runner.statement(call, 0).plan, &Attempt{Run: a.Run, Exclusive: true, transaction: a.transaction}
}

// Handle runs a script's command that is about no key of its own.
func (a *Attempt) Handle(call *client.Call) ([]byte, error) {
	return a.transaction.runner.handle(a.Run, call)
}
