// Package txn runs commands and transactions over several slots so that they take effect at one instant. A lone
// command is a transaction of one statement.
//
// Each statement has a Plan: it first reads what it needs, and then has an Effect, which is commands for some slots.
// The transaction holds the keys (layout.go), prepares its statements, and sends all their effects together (run.go).
package txn

import (
	"context"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// Planner gives the plan of a command that no node can run as it is.
type Planner func(*client.Call) Plan

// Plan is how one statement runs. The keys that it writes are those that its command declares as written.
type Plan struct {
	// Reads are the keys that Prepare reads. No client of any proxy writes them until the effect is over. The effect may
	// touch the command's other keys, and those that it writes.
	Reads [][]byte
	// Consults are keys that Prepare or the effect reads, where it does not matter if others write them meanwhile. They are
	// kept only from an Exclusive transaction, and from one that is being committed.
	Consults [][]byte
	// Prepare works out the effect, and changes nothing. It may be called again. Its error ends the transaction, so a
	// command's own error, such as WRONGTYPE, is an Effect.
	Prepare func(*Attempt) (Effect, error)

	// WritesOne says that the effect writes at most one of the keys that the command declares as written.
	WritesOne bool
	// Slow asks for Attempt.Exclusive from the start.
	Slow bool
	// Apart, if not nil, gives the plan for when a migration keeps the effect's keys on two nodes. Only a lone command
	// uses it; a transaction waits for the migration.
	Apart func() Plan
	// Guard, if not nil, is a key that Prepare reads and the effect replaces. If a client that goes straight to the node
	// changes it in between, the command starts again.
	Guard []byte

	// Allow, if not nil, asks the ACL what the command's arguments do not show, before the transaction starts. An error
	// reply is the statement's own.
	Allow func(*engine.Run) error
	// Grows lets Prepare claim further keys, with [Attempt.Claim]. Such transactions run one at a time.
	Grows bool
	// Stored is not nil for a script, whose Prepare also writes, once it has called [Attempt.Decide]. It gives what
	// [Scripts.Revive] needs to carry on from there.
	Stored func() resp.Args
}

// Effect is what a statement adds to its transaction.
type Effect struct {
	// Parts run in order, and several may be for one slot. For a script's command, those that write run inside a script
	// on their node, which can run an EVAL but no EVALSHA.
	Parts []hold.Part
	// Stream, if not nil, is a quicker way to do what the only part does, and gives its replies. A lone command may call it
	// in place of sending that part, as a [nodes.Request]'s Stream.
	Stream func(context.Context, nodes.Place) ([]resp.Value, error)
	// Reply makes the statement's reply from those to the parts' commands.
	Reply func(replies [][]resp.Value) []byte
	// Release, if not nil, is called when the parts' bytes are no longer needed.
	Release func()
}

// Answer is the effect of a statement that has nothing to send.
func Answer(reply []byte) Effect { return Effect{Reply: func([][]resp.Value) []byte { return reply }} }

// Fail is the effect of a statement that fails by itself.
func Fail(err error) Effect { return Answer(resp.AppendError(nil, err)) }

// Known is the plan of a statement whose effect depends on no read.
func Known(effect Effect) Plan {
	return Plan{Prepare: func(*Attempt) (Effect, error) { return effect, nil }}
}

// Refuse is the plan of a statement that fails by itself, whatever its keys hold.
func Refuse(err error) Plan { return Known(Fail(err)) }

// Last is the effect of commands for one slot, whose reply is that to the last.
func Last(slot int, write bool, commands ...resp.Args) Effect {
	return Effect{Parts: []hold.Part{{Slot: slot, Commands: commands, Write: write}}, Reply: lastReply}
}

func lastReply(replies [][]resp.Value) []byte { return replies[0][len(replies[0])-1] }

// UnlessFailed is the Reply of commands whose outcome is known unless one of them fails.
func UnlessFailed(reply []byte) func([][]resp.Value) []byte {
	return func(replies [][]resp.Value) []byte {
		if failure := resp.FirstError(replies...); failure != nil {
			return failure
		}
		return reply
	}
}

// OwnFailure turns an error reply into the statement's effect, so that the rest of its transaction goes on.
func OwnFailure(effect Effect, err error) (Effect, error) {
	if failure := resp.OwnReply(err); failure != "" {
		return Fail(failure), nil
	}
	return effect, err
}

// Attempt is one try at a transaction, under its hold.
type Attempt struct {
	*engine.Run
	// Exclusive says that the keys which the transaction writes are kept from every other client. That costs concurrency,
	// and lets a slow plan give its sources back early.
	Exclusive bool
	// MayRestart says that nothing has been written yet.
	MayRestart bool

	transaction *transaction
	// uses counts how often the transaction names each key.
	uses map[string]int
}

// DoneFunc gives a function which says that Prepare has read a key for the last time, so that others may write it if the
// attempt is Exclusive. Any goroutine may call it until Prepare returns.
func (a *Attempt) DoneFunc() func(key []byte) {
	uses, release := a.releasable(), a.KeyReleaser()
	return func(key []byte) {
		if uses[string(key)] == 1 {
			release(key)
		}
	}
}

func (a *Attempt) releasable() map[string]int {
	if a.Exclusive && a.uses == nil && !a.transaction.grows { // a script may need any key again
		a.uses = a.transaction.uses()
	}
	return a.uses
}

// Restart is an error by which Prepare has the transaction give up its hold and start again, as Exclusive. It is
// allowed only while MayRestart.
type Restart struct {
	// Wait, if not nil, is called while nothing is held. It is the place to wait for memory.
	Wait func(*engine.Run) error
}

func (Restart) Error() string { return "the command has to start again" }
