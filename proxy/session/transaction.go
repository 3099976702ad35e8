package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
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

var (
	queuedReply = redcon.AppendString(nil, "QUEUED")
	multiWire   = resp.AppendCommand(nil, resp.Command("MULTI"))
	execWire    = resp.AppendCommand(nil, resp.Command("EXEC"))
)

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
	return slices.Contains([]string{"exec", "discard", "multi", "watch", "quit", "reset"}, command.Name)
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
		s.replyWith(okReply)
		if s.rights.unknown {
			// A node that refused MULTI would run the commands one by one too, so EXEC waits for the ACL's answer.
			r := s.enqueue(nil)
			r.tx, r.silent = s.tx, true
			s.dryRun(r.gate(), planner.NoSlot, resp.Command("MULTI"))
		}
	}
	return true
}

func (s *Session) rightsAreOld() bool { return s.host.loop.Now.Sub(s.rights.checked) > rightsLife }

func (s *Session) checkRights() {
	cluster := s.host.Nodes
	var found rights
	s.prepare(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, rightsPatience)
		defer cancel()
		caller := s.client.Login.Identity
		var err error
		if found.unrestricted, err = cluster.Unrestricted(ctx, caller); !found.unrestricted && err == nil {
			err = cluster.Permitted(ctx, caller, resp.Command("MULTI"))
		}
		if refusal, _ := errors.AsType[resp.Error](err); refusal.Code() == "NOPERM" {
			found.noMulti = err
		} else {
			found.unknown = err != nil
		}
	}, func() {
		found.checked = s.host.loop.Now
		s.rights = found
	})
}

func (s *Session) queueCall(table *planner.Table, command *planner.Command, frame resp.Request) {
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
	call.InTransaction = true
	s.tx.calls = append(s.tx.calls, call)
	s.tx.publishes = s.tx.publishes || command.Class == planner.ClassPubSub && call.Route.Slot == planner.NoSlot
	s.tx.bytes += size
	s.wireBytes += size
	s.client.Queued.Add(1)
	if s.rights.unrestricted || command.NoAuth || command.IsOwn() {
		s.replyWith(queuedReply)
		return
	}
	r := s.enqueue(nil)
	r.tx = s.tx
	r.setReply(queuedReply)
	s.dryRun(r.gate(), call.Route.Slot, call.Args)
}

// dryRun consults the ACL about one of the client's commands.
func (s *Session) dryRun(open func(error), slot int, args [][]byte) {
	question := resp.AppendCommand(nil, nodes.DryRun(s.client.Login.Identity, args))
	s.consult(open, nodes.Own(resp.RESP2), slot, question, nodes.DryRunVerdict)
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
	if s.client.Watch == nil {
		s.replyWith(reply)
		return
	}
	s.await(&task{run: func(context.Context) ([]byte, error) {
		s.client.Unwatch()
		return reply, nil
	}})
}

func (s *Session) exec(table *planner.Table, command *planner.Command, frame resp.Request) {
	if s.tx == nil {
		s.replyError(errors.New("EXEC without MULTI"))
		return
	}
	tx := s.endTransaction()
	// On a shared link, the bytes that follow a transaction count towards that limit too.
	small := int64(tx.bytes) < s.host.Nodes.Limits().Request/4
	if slot, one := tx.oneSlot(); one && small && s.client.Watch == nil {
		s.forwardTransaction(command, tx, slot)
		return
	}
	call := s.newCall(table, command, frame)
	call.Queued = tx.calls
	run := s.handler(call)
	s.await(&task{call: call, bytes: tx.bytes, run: func(ctx context.Context) ([]byte, error) {
		defer s.client.Unwatch()
		if tx.doomed { // final only now, when every QUEUED has been judged
			return nil, errExecAbort
		}
		return run(ctx)
	}})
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
	r.tx, r.slot, r.preludes = tx, slot, 1+len(tx.calls)
	size := len(multiWire) + len(execWire)
	for _, call := range tx.calls {
		size += wireSize(call.Args)
	}
	wire := append(r.space(size), multiWire...)
	for _, call := range tx.calls {
		wire = resp.AppendCommand(wire, call.Args)
		r.write = r.write || call.Command.Write
		r.opaque = r.opaque || call.Command.Write && call.Command.Script
		r.hashKeys(call.Route.Keys)
		s.track(r, call.Command, call.Args, call.Route.Keys)
		s.followReaders(r, call.Command, call.Route.Keys)
	}
	r.carry(append(wire, execWire...))
	tx.calls = nil
	// One key, however often it is named, cannot get TRYAGAIN.
	r.manyKeys = slices.ContainsFunc(r.hashes, func(hash uint64) bool { return hash != r.hashes[0] })
}
