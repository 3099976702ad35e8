// Package script runs a script in the proxy, as one statement of a transaction. It never decides which scripts do.
//
// Each of the script's commands claims its keys, and runs by its own plan (command.go). Before the first write the
// transaction is decided, with the script as its rest. Each write then stores its reply, and the replies before it, in a
// journal (journal.go). So whoever recovers the transaction can replay the script up to its last write, and carry on.
package script

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// longestRun bounds a script with its waits for the nodes, which its limit on computing leaves out.
const longestRun = time.Minute

var errTooLong = fmt.Errorf("the script was stopped at bitspan's limit on a whole run (%v); do less in one call, "+
	"or give its keys one {tag} so that it runs on a node", longestRun)

const errUnkillable = resp.Error("UNKILLABLE Sorry the script already executed write commands against the dataset. " +
	"You can either wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.")

// Runner runs scripts. Any goroutine may use it.
type Runner struct {
	// Compile gives the script that a call runs, from its source or its library's. It is called on a goroutine.
	Compile func(ctx context.Context, call *client.Call, source []byte) (*lua.Script, error)
	// Memory bounds what a script holds, and also the replies that wait for its next write.
	Memory int
	Logger *slog.Logger

	// running is at most one, since the holds of all such scripts conflict.
	running atomic.Pointer[execution]
}

// Plan gives the plan of a call. script has been compiled from source. strayed is called if the call's keys
// share a tag's slot, and the script uses another.
func (r *Runner) Plan(run *engine.Run, call *client.Call, script *lua.Script, source Source, strayed func()) (txn.Plan, error) {
	if _, _, err := keysAndArgs(call); err != nil {
		return txn.Refuse(err), nil
	}
	first := state{
		id: rand.Text(), seed: mathrand.Int32(), source: source, user: call.Login.Identity.Name(),
		oneSlot: call.Settings().Transactions == policy.Refuse,
	}
	if first.oneSlot && call.Route.CrossSlot() {
		return txn.Refuse(errRefused), nil
	}
	err := run.CheckUnrestricted()
	first.restricted = errors.Is(err, acl.ErrRestricted)
	if err != nil && !first.restricted {
		return txn.Plan{}, err
	}
	current := first
	return txn.Plan{Grows: true, Stored: current.encode, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		if a.Explaining() {
			a.Note(planner.Step{Text: "Run in the proxy " + a.Show(call.Args), Slot: planner.NoSlot})
			return txn.Answer(nil), nil
		}
		current = first
		e := r.newExecution(a, call, &current, a.Caller)
		if len(call.Route.Keys) > 0 && slotmap.HasTag(call.Route.Keys[0]) && !call.Route.CrossSlot() {
			e.strayed = strayed
		}
		return e.run(script, lua.Limits{Memory: r.Memory}, longestRun)
	}}, nil
}

// Revive gives the plan that carries on with a script, from its plan's Stored.
func (r *Runner) Revive(call *client.Call, stored resp.Args) txn.Plan {
	s, whole := decodeState(stored)
	if _, _, err := keysAndArgs(call); err != nil || !whole || !call.Command.Write {
		return txn.Known(txn.Answer(nil))
	}
	return txn.Plan{Grows: true, Stored: s.encode, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		// The ACL is asked about the user by name, and all runs as the proxy's own.
		caller := a.Caller
		caller.Identity = link.Identity{User: s.user}
		e := r.newExecution(a, call, s, caller)
		var script *lua.Script
		err := e.journal.resume()
		if err == nil {
			err = a.Work(func(ctx context.Context) error {
				text, err := s.source.text()
				if err == nil {
					script, err = r.Compile(ctx, call, text)
				}
				return err
			})
		}
		if err != nil {
			r.Logger.Warn("an interrupted script cannot go on", "error", err, "retried", txn.MayPass(err))
			return e.end(nil, err)
		}
		// The limits are wider, so that the replay is not stopped short of where the first run got to.
		return e.run(script, lua.Limits{Memory: max(r.Memory, lua.DefaultMemory), Time: 2 * lua.DefaultTime}, 2*longestRun)
	}}
}

// keysAndArgs gives a call's KEYS and ARGV, or Redis's error for a bad count.
func keysAndArgs(call *client.Call) (keys, args [][]byte, err error) {
	rest := call.Args[3:]
	switch count, valid := resp.ParseInt(call.Args[2]); {
	case !valid && call.Command.Takes == planner.TakesFunction:
		return nil, nil, resp.Error("ERR Bad number of keys provided")
	case !valid:
		return nil, nil, client.ErrNotInteger
	case count > int64(len(rest)):
		return nil, nil, resp.Error("ERR Number of keys can't be greater than number of args")
	case count < 0:
		return nil, nil, resp.Error("ERR Number of keys can't be negative")
	default:
		return rest[:count], rest[count:], nil
	}
}

// Kill stops the script, or the function, that runs in this proxy. It gives the reply, or nil if none runs.
func (r *Runner) Kill(function bool) []byte {
	e := r.find(function)
	if e == nil {
		return nil
	}
	e.killing.Lock()
	defer e.killing.Unlock()
	if e.unkillable {
		return resp.AppendError(nil, errUnkillable)
	}
	e.cancel(lua.ErrKilled)
	return resp.OK
}

// Busy reports whether Kill would find anything.
func (r *Runner) Busy(function bool) bool { return r.find(function) != nil }

func (r *Runner) find(function bool) *execution {
	if e := r.running.Load(); e != nil && (e.call.Command.Takes == planner.TakesFunction) == function {
		return e
	}
	return nil
}

// execution is one run of a script.
type execution struct {
	*txn.Attempt
	*state
	runner *Runner
	call   *client.Call
	// caller is whom the ACL judges, in the database that the script has selected.
	caller  link.Login
	flags   lua.Flags
	journal journal
	// slot is the only one that it may use, if the policy says so and it has used one.
	slot int
	// strayed, if not nil, is called for a key in another slot.
	strayed func()
	// messages wait for the script's end.
	messages []*client.Call

	ctx    context.Context
	cancel context.CancelCauseFunc
	// killing guards unkillable, so that a script is either killed or gets to write.
	killing    sync.Mutex
	unkillable bool
}

func (r *Runner) newExecution(a *txn.Attempt, call *client.Call, s *state, caller link.Login) *execution {
	e := &execution{Attempt: a, state: s, runner: r, call: call, caller: caller, slot: call.Route.Slot, unkillable: s.begun()}
	e.journal = journal{
		run: a, state: s, login: a.Own(), most: min(r.Memory, int(a.Limits().Bulk/2)), listed: map[int]bool{}, written: map[int]bool{},
	}
	e.journal.touch(call.Route.Keys)
	return e
}

func (e *execution) run(script *lua.Script, limits lua.Limits, longest time.Duration) (txn.Effect, error) {
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	defer e.cancel(nil)
	defer time.AfterFunc(longest, func() { e.cancel(errTooLong) }).Stop()
	e.runner.running.Store(e)
	defer e.runner.running.CompareAndSwap(e, nil)
	e.flags = script.Flags
	e.journal.unneeded = e.readOnly()
	keys, args, _ := keysAndArgs(e.call)
	deadline := e.Deadline
	reply, err := e.drive(script, lua.Call{
		Keys: keys, Args: args, Proto: e.call.Login.Proto, ReadOnly: !e.call.Command.Write, Seed: e.seed, Limits: limits,
		Log: func(level int, message string) {
			levels := [...]slog.Level{slog.LevelDebug, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn}
			e.runner.Logger.Log(e.ctx, levels[level], "a script logs", "script", script.Name, "text", message)
		},
	})
	if err != nil && !e.begun() {
		e.Deadline = deadline // or a script that starts again and again would never run out of time
	}
	return e.end(reply, err)
}

// end gives the effect of a script that has its reply, or has been stopped by err.
func (e *execution) end(reply []byte, err error) (txn.Effect, error) {
	if _, undecided := errors.AsType[undecidedError](err); err == nil || !undecided && !txn.MayPass(err) {
		if err != nil {
			reply = resp.AppendError(nil, err)
		}
		_, err = e.publish(endField, e.messages)
	}
	if undecided, ok := errors.AsType[undecidedError](err); ok {
		err = undecided.error
	}
	return txn.Effect{Parts: e.journal.removal(), Reply: func([][]resp.Value) []byte { return reply }}, err
}

// undecidedError is the failure of Decide, which has released the hold.
type undecidedError struct{ error }

func (e *execution) readOnly() bool { return !e.call.Command.Write || e.flags&lua.NoWrites != 0 }

// decide is due before the first write. From then on the script cannot be killed.
func (e *execution) decide(write *planner.Command) error {
	e.killing.Lock()
	killed := errors.Is(context.Cause(e.ctx), lua.ErrKilled)
	e.unkillable = !killed
	e.killing.Unlock()
	if killed {
		return fmt.Errorf("%w", lua.ErrKilled) // wrapped, since a command's own error could be caught
	}
	defer e.as(e.call.Login)()
	// As on Redis, a script with a shebang needs room even to delete.
	return e.journal.decide(e.flags&lua.AllowOOM != 0 || e.flags&lua.Undeclared != 0 && !write.DenyOOM)
}

// commandsPerTurn is how many commands that need no node may follow each other before the event loop gets a turn.
const commandsPerTurn = 64

// drive runs the script as a coroutine of the plan. That is on the event loop, until it has computed for a while: it then
// goes on on a goroutine, up to its next command.
func (e *execution) drive(script *lua.Script, call lua.Call) (reply resp.Value, err error) {
	next, stop := iter.Pull(func(yield func(func()) bool) {
		call.Busy = func() { yield(nil) }
		reply, err = script.Run(e.ctx, host{e, yield}, call)
	})
	defer stop()
	turn := e.Now()
	command, running := next()
	for count := 1; running; count++ {
		var failure error
		switch {
		case command == nil:
			failure = e.Work(func(ctx context.Context) error {
				defer context.AfterFunc(ctx, func() { e.cancel(nodes.ErrStopping) })()
				command, running = next()
				return nil
			})
		case count%commandsPerTurn != 0:
			command()
			command, running = next()
		case e.Now().Equal(turn):
			failure = e.Await(func(wake func()) { wake() })
		default:
			turn = e.Now()
		}
		if failure != nil {
			e.cancel(failure)
			stop()
			return nil, failure
		}
	}
	return reply, err
}

// host is an execution as its script sees it. The script's coroutine may take no steps, so it yields each command to drive.
type host struct {
	e     *execution
	yield func(func()) bool
}

func (h host) Call(args resp.Args, proto resp.Proto, discarded bool) (reply resp.Value, err error) {
	if !h.yield(func() { reply, err = h.e.command(args, proto, discarded) }) {
		return nil, nodes.ErrStopping
	}
	return reply, err
}

func (h host) Allowed(args resp.Args) (allowed bool, err error) {
	if !h.yield(func() { allowed, err = h.e.allowed(args) }) {
		return false, nodes.ErrStopping
	}
	return allowed, err
}
