package session

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

const (
	errExecAbort = resp.Error("EXECABORT Transaction discarded because of previous errors.")
	// rightsLife is how long a session goes by what it has learnt of its user's rights.
	rightsLife = 2 * time.Second
	// rightsPatience is how long a session waits to learn them.
	rightsPatience = 250 * time.Millisecond
	// callOverhead is about what a queued command costs beyond its bytes.
	callOverhead = 384
)

var queuedReply = resp.AppendString(nil, "QUEUED")

// transaction is the commands since MULTI. They stay in the proxy until EXEC, when it is known where they go.
type transaction struct {
	calls []*client.Call
	bytes int
	// doomed says that a command was refused.
	doomed bool
	// publishes says that it has a PUBLISH, which must run on the subscribers' node.
	publishes bool
}

// rights is what a session knows of its user's ACL. It decides only whether the ACL is asked beforehand: the nodes
// judge every command again when it runs.
type rights struct {
	checked      time.Time
	unrestricted bool
	// unknown says that no node answered in time.
	unknown bool
	// noMulti is the ACL's refusal of MULTI.
	noMulti error
	// noReplicas says that the user may not send READONLY.
	noReplicas bool
}

func endsQueueing(command *planner.Command) bool {
	switch command.Verb {
	case planner.VerbExec, planner.VerbDiscard, planner.VerbMulti, planner.VerbWatch, planner.VerbQuit, planner.VerbReset:
		return true
	default:
		return false
	}
}

func (tx *transaction) commands() []resp.Args {
	commands := make([]resp.Args, len(tx.calls))
	for i, call := range tx.calls {
		commands[i] = call.Args
	}
	return commands
}

// multi opens a transaction unless the ACL is known to forbid it: any other failure would let the commands behind it run
// one by one. It reports false if MULTI has to be offered again.
func (s *Session) multi() bool {
	switch {
	case s.tx != nil:
		s.replyError(errors.New("MULTI calls can not be nested"))
	case s.rightsAreOld():
		s.checkRights()
		return false
	case s.rights.noMulti != nil:
		s.replyError(s.rights.noMulti)
		s.rights.checked = time.Time{}
	default:
		s.tx = &transaction{}
		s.client.Queued.Store(0)
		s.replyWith(resp.OK)
		if s.rights.unknown {
			// A node that refused MULTI would run the commands one by one too, so EXEC waits for the ACL's answer.
			r := s.enqueue(nil)
			r.tx, r.silent = s.tx, true
			s.check(r.gate(), resp.Command("MULTI"))
		}
	}
	return true
}

func (s *Session) rightsAreOld() bool { return s.host.loop.Now.Sub(s.rights.checked) > rightsLife }

func (s *Session) checkRights() {
	found, caller := rights{unknown: true}, s.client.Login
	s.prepare(func(run *engine.Run) {
		_ = run.Await(func(wake func()) { // it fails only when the proxy stops
			impatience := time.AfterFunc(rightsPatience, wake)
			conclude := func(err error) {
				refusal, _ := errors.AsType[resp.Error](err)
				found.unknown = err != nil && refusal.Code() != "NOPERM"
				if !found.unknown {
					found.noMulti = err
				}
				impatience.Stop()
				wake()
			}
			s.check(func(err error) {
				found.unrestricted = err == nil
				if errors.Is(err, acl.ErrRestricted) {
					s.host.engine.ACL.Check(caller, []resp.Args{resp.Command("MULTI")}, nil, conclude)
				} else {
					conclude(err)
				}
			})
		})
	}, func() {
		s.rights = found
		s.rights.checked = s.host.loop.Now
	})
}

func (s *Session) queueCall(table *planner.Table, command *planner.Command, frame *resp.Request, kind planner.Kind) {
	size := len(frame.Wire) + callOverhead
	// A node counts a transaction's commands together, and closes the link when they pass its limit.
	if limit := s.host.Nodes.Limits().Request; int64(s.tx.bytes+size) > limit {
		s.refuse(command, fmt.Errorf("a transaction may have at most %d bytes, the nodes' client-query-buffer-limit", limit))
		return
	}
	if !s.room(size) {
		s.refuse(command, errNoRoom)
		return
	}
	call := s.newCall(table, command, frame)
	call.InTransaction, call.Route.Kind = true, kind
	s.tx.calls = append(s.tx.calls, call)
	s.tx.publishes = s.tx.publishes || command.Class == planner.ClassPubSub && call.Route.Slot == planner.NoSlot
	s.tx.bytes += size
	s.wireBytes += size
	s.client.Queued.Add(1)
	if s.rights.unrestricted || command.NoAuth || command.IsOwn() && command.ACL == planner.ACLByHandler {
		s.replyWith(queuedReply)
		return
	}
	r := s.enqueue(nil)
	r.tx = s.tx
	r.setReply(queuedReply)
	s.check(r.gate(), command.AppendStandIns(nil, call.Args, call.Route.Keys)...)
}

// check asks the ACL about some of the client's commands, as [acl.Checker.Check] does.
func (s *Session) check(done func(error), commands ...resp.Args) {
	s.host.engine.ACL.Check(s.client.Login, commands, s.outage, done)
}

func (s *Session) endTransaction() *transaction {
	tx := s.tx
	if tx != nil {
		s.wireBytes -= tx.bytes
		s.tx = nil
		s.client.Queued.Store(-1)
	}
	return tx
}

// discard ends the transaction and any WATCH, and answers with reply.
func (s *Session) discard(reply []byte) {
	s.endTransaction()
	s.client.Unwatch()
	s.replyWith(reply)
}

func (s *Session) exec(table *planner.Table, command *planner.Command, frame *resp.Request) {
	if s.tx == nil {
		s.replyError(errors.New("EXEC without MULTI"))
		return
	}
	tx := s.endTransaction()
	s.recordQueued(tx)
	// On a shared link, the bytes that follow a transaction count towards that limit too.
	small := int64(tx.bytes) < s.host.Nodes.Limits().Request/4
	if slot, one := tx.oneSlot(); one && small && s.client.Watch == nil {
		s.forwardTransaction(command, tx, slot)
		return
	}
	call := s.newCall(table, command, frame)
	call.Queued = tx.calls
	s.hand(call, tx)
}

// oneSlot reports whether a node can run the transaction as it is, on a shared link.
func (tx *transaction) oneSlot() (slot int, one bool) {
	slot = planner.NoSlot
	for _, call := range tx.calls {
		route := call.Route
		if route.Kind != planner.Forward || route.Slot != planner.NoSlot && slot != planner.NoSlot && route.Slot != slot {
			return 0, false
		}
		slot = max(slot, route.Slot)
	}
	return slot, slot == planner.NoSlot || !tx.publishes
}

// forwardTransaction sends MULTI, the commands and EXEC as one request, so that no other client's come between.
func (s *Session) forwardTransaction(exec *planner.Command, tx *transaction, slot int) {
	r := s.enqueue(exec)
	r.tx, r.slot = tx, slot
	r.addSize(tx.bytes)
	var awaited [][]byte
	for _, call := range tx.calls {
		r.Write = r.Write || call.Command.Write
		r.opaque = r.opaque || call.Command.Write && call.Command.Script
		r.hashKeys(call.Route.Keys)
		s.track(r, call.Command, call.Args, call.Route.Keys)
		awaited = append(awaited, s.host.Waiters.Awaited(call.Command, call.Args, call.Route.Keys)...)
	}
	s.serveWaiters(r, awaited)
	// One key, however often it is named, cannot get TRYAGAIN.
	r.manyKeys = slices.ContainsFunc(r.hashes, func(hash uint64) bool { return hash != r.hashes[0] })
}
