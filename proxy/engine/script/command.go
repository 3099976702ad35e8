package script

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

//go:embed flush.lua
var flushScript []byte

// messageCost is about what a message takes while it waits, beyond its bytes.
const messageCost = 512

// usualDatabases is how many one Redis has.
const usualDatabases = 16

// keyless are the classes whose commands have handlers, and no plans.
var keyless = []planner.Class{planner.ClassKeyspace, planner.ClassPubSub, planner.ClassConnection, planner.ClassServer}

const errRefused = resp.Error("CROSSSLOT this script uses several slots, and the policy has crossSlot.transactions: Refuse; " +
	"give its keys one {tag}, or set that to Atomic")

func (e *execution) lookup(args resp.Args) (*planner.Command, error) {
	switch c, refusal := e.call.Table.Lookup(args); {
	case c == nil || c.IsOwn():
		return nil, lua.UnknownCommand
	case refusal != "":
		return nil, lua.WrongArity
	default:
		return c, nil
	}
}

// command is redis.call.
func (e *execution) command(args resp.Args, proto resp.Proto, discarded bool) (resp.Value, error) {
	c, err := e.lookup(args)
	switch {
	case err != nil:
		return nil, err
	case c.NoScript:
		return nil, lua.NotInScripts
	case c.Write && e.readOnly():
		return nil, lua.NotReadOnly
	}
	call := *e.call
	call.Command, call.Args, call.Route, call.InTransaction, call.Login = c, args, c.Route(args, nil), true, e.caller
	call.Login.Proto = proto
	if e.strayed != nil && call.UsesKeys() && call.Route.Slot != e.slot {
		e.strayed()
	}
	if e.oneSlot && (c.AllKeys || call.UsesKeys()) {
		if e.slot == planner.NoSlot {
			e.slot = call.Route.Slot
		}
		if call.Route.Slot == planner.NoSlot || call.Route.Slot != e.slot {
			return nil, errRefused
		}
	}
	reply, err := e.journalled(func() ([]byte, error) { return e.perform(&call, discarded) })
	if err != nil || reply.Err() != nil {
		return reply, err
	}
	// A replay skips perform, so what a command changes in the execution itself is done here.
	switch {
	case c.Verb == planner.VerbSelect:
		db, _ := resp.ParseInt(args[1])
		e.caller.DB = int(db)
	case publishes(c) && discarded:
		e.messages = append(e.messages, &call)
		err = e.Memory.Grow(resp.CommandSize(args) + messageCost)
	case publishes(c):
		e.messages = nil
	}
	return reply, err
}

// allowed is redis.acl_check_cmd.
func (e *execution) allowed(args resp.Args) (bool, error) {
	if _, err := e.lookup(args); err != nil {
		return false, err
	}
	reply, err := e.journalled(func() ([]byte, error) { return resp.OK, e.check(args) })
	return reply.Err() == nil, err
}

// journalled gives a command's reply: from the journal, or else from perform, whose error replies are replies.
func (e *execution) journalled(perform func() ([]byte, error)) (resp.Value, error) {
	if reply := e.journal.replayed(); reply != nil {
		return reply, nil
	}
	e.Renew()
	held := e.Memory.Held()
	reply, err := perform()
	e.Memory.ShrinkTo(held)
	if resp.OwnReply(err) != "" {
		reply, err = resp.AppendError(nil, err), nil
	}
	if err == nil && resp.Value(reply).Code() == "BUSY" {
		err = hold.ErrStalled
	}
	if err == nil {
		e.journal.record(reply)
	}
	return reply, err
}

// as has the plan's steps go by a login, until restore is called.
func (e *execution) as(login link.Login) (restore func()) {
	was := e.Caller
	e.Caller = login
	return func() { e.Caller = was }
}

func (e *execution) check(commands ...resp.Args) error {
	if !e.restricted {
		return nil
	}
	defer e.as(e.caller)()
	err := e.Check(commands...)
	if _, refused := errors.AsType[resp.Error](err); err != nil && !refused && !txn.MayPass(err) {
		return resp.Error("NOPERM " + err.Error()) // as when the user has been deleted
	}
	return err
}

func publishes(c *planner.Command) bool { return c.Class == planner.ClassPubSub && c.Write }

func (e *execution) perform(call *client.Call, discarded bool) ([]byte, error) {
	c := call.Command
	if call.Route.Kind == planner.Refused {
		return nil, resp.Error(call.Route.Refusal)
	}
	if err := e.check(c.AppendStandIns(nil, call.Args, call.Route.Keys)...); err != nil {
		return nil, err
	}
	switch {
	case slices.ContainsFunc(call.Route.Keys, slotmap.Reserved):
		return nil, client.ErrReserved
	case c.AsCaller && e.restricted:
		return nil, resp.Error(fmt.Sprintf("ERR the ACL can judge %s only as a node runs it; give the script's keys one {tag}, "+
			"or use a user with ~* &* +@all", c.Title()))
	case c.Verb == planner.VerbSelect:
		db, refusal := client.ParseDatabase(call.Args[1], e.Limits().Databases)
		if db > 0 && db < usualDatabases && e.Limits().Databases == 1 {
			// This is no reply, so the script cannot catch it and go on in database 0.
			return nil, fmt.Errorf("DB index is out of range: the script stops at SELECT %d, because this cluster has only database 0", db)
		}
		return resp.OK, refusal
	case publishes(c) && discarded:
		return resp.AppendInt(nil, 0), nil
	case publishes(c):
		return e.publishNow(call)
	case c.AllKeys && c.Write:
		return e.flush(call)
	case c.AllKeys:
		return e.readAll(call)
	case slices.Contains(keyless, c.Class):
		return e.handle(call)
	default:
		return e.runPlan(call)
	}
}

func (e *execution) handle(call *client.Call) ([]byte, error) {
	defer e.as(call.Login.Own())()
	return e.Handle(call)
}

// runPlan runs a command that has keys.
func (e *execution) runPlan(call *client.Call) ([]byte, error) {
	// A script often writes what it has read, and each growth of the hold costs a round between the proxies.
	mode := hold.Exclusive
	if e.readOnly() {
		mode = hold.Read
	}
	claims := make([]hold.Claim, len(call.Route.Keys))
	for i, key := range call.Route.Keys {
		claims[i] = hold.Claim{Key: key, Slot: slotmap.Slot(key), Mode: mode}
		if call.Command.Unlisted {
			claims[i].Key, claims[i].Scope = nil, hold.WholeSlot
		}
	}
	if err := e.Claim(claims...); err != nil {
		return nil, err
	}
	e.journal.touch(call.Route.Keys)

	defer e.as(call.Login)()
	plan, attempt := e.PlanOf(call)
	if plan.Allow != nil && e.restricted {
		if err := plan.Allow(e.Run); err != nil {
			return nil, err
		}
	}
	if call.Command.Write {
		// The sources of a command that gathers may be large, and need no record: its effect is one part, which has either
		// not run or has its reply stored. Only its question whether the destination exists must get the same answer again.
		e.Through = e.journal.recordReads(call.Command.Class == planner.ClassGather && !plan.Grows)
	}
	effect, err := plan.Prepare(attempt)
	e.Through = nil
	if err != nil {
		return nil, err
	}
	return effect.Run(func(parts []hold.Part) ([][]resp.Value, error) {
		if slices.ContainsFunc(parts, func(p hold.Part) bool { return p.Write }) {
			return e.write(call, e.journal.field(), parts)
		}
		return e.read(call, parts)
	})
}

func (e *execution) read(call *client.Call, parts []hold.Part) ([][]resp.Value, error) {
	requests := make([]nodes.Request, len(parts))
	for i, part := range parts {
		requests[i] = nodes.Request{Target: nodes.Slot(part.Slot), Login: call.Login.Own(), Multi: part.Commands, Separable: e.Patience > 0}
		if len(part.Commands) == 1 && !call.Command.Blocking {
			requests[i].Args, requests[i].Multi = part.Commands[0], nil
		}
	}
	replies := make([][]resp.Value, len(parts))
	for i, result := range e.Send(requests...) {
		switch {
		case result.Err != nil:
			return nil, result.Err
		case requests[i].Args != nil:
			replies[i] = []resp.Value{result.Reply}
		case result.Reply.Err() != nil:
			return nil, nodes.WithoutExecAbort(resp.Error(result.Reply.Bytes()))
		default:
			replies[i] = result.Reply.Elems()
		}
	}
	return replies, nil
}

func (e *execution) write(call *client.Call, field string, parts []hold.Part) ([][]resp.Value, error) {
	for _, part := range parts {
		e.journal.touchSlot(part.Slot)
	}
	if !e.begun() {
		if err := e.decide(call.Command); err != nil {
			return nil, err
		}
	}
	return e.journal.write(field, parts, call.Login)
}

// readAll runs a command that reads all keys.
func (e *execution) readAll(call *client.Call) ([]byte, error) {
	if err := e.Claim(hold.Claim{Scope: hold.Keyspace, Mode: hold.Read}); err != nil {
		return nil, err
	}
	for _, slot := range e.journal.slots() {
		e.Journal = append(e.Journal, e.journal.key(slot))
	}
	defer func() { e.Journal = nil }()
	return e.handle(call)
}

// flush runs a command that deletes all keys. The journal goes with them, so it first moves into the transaction's record.
func (e *execution) flush(call *client.Call) ([]byte, error) {
	if err := e.Claim(hold.Claim{Scope: hold.Keyspace, Mode: hold.Exclusive}); err != nil {
		return nil, err
	}
	if _, err := e.journal.readBack(); err != nil {
		return nil, err
	}
	if err := e.decide(call.Command); err != nil {
		return nil, err
	}
	sparing := *call
	sparing.Args = resp.Command("EVAL", flushScript, 0, scratch.Pending(e.Home()), call.Login.DB, call.Args)
	return e.handle(&sparing)
}

// publishNow sends a message whose count the script wants. A receiver must not find a key as it is before the script's
// end, and which keys the script will write is not known, so it has to hold them all.
func (e *execution) publishNow(call *client.Call) ([]byte, error) {
	if err := e.Claim(hold.Claim{Scope: hold.Keyspace, Mode: hold.Exclusive}); err != nil {
		return nil, err
	}
	return e.publish(e.journal.field(), append(e.messages, call))
}

// publish sends messages, each once, on the node of its subscribers, and gives the last one's reply.
func (e *execution) publish(field string, messages []*client.Call) ([]byte, error) {
	if len(messages) == 0 {
		return nil, nil
	}
	var (
		effect = txn.Effect{Reply: func(replies [][]resp.Value) []byte { return replies[len(replies)-1][0] }}
		claims []hold.Claim
	)
	for _, message := range messages {
		slot := message.Route.Slot
		if slot == planner.NoSlot {
			slot = planner.PublishSlot
		}
		effect.Parts = append(effect.Parts, hold.Part{Slot: slot, Commands: []resp.Args{message.Args}, Write: true})
		// Recovery looks in the slots of the hold.
		claims = append(claims, hold.Claim{Key: []byte(e.journal.key(slot)), Slot: slot, Mode: hold.Exclusive})
	}
	e.Renew()
	if err := e.Claim(claims...); err != nil {
		return nil, err
	}
	return effect.Run(func(parts []hold.Part) ([][]resp.Value, error) { return e.write(messages[0], field, parts) })
}
