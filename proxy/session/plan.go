package session

import (
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// newCall copies the command that is being interpreted.
func (s *Session) newCall(table *planner.Table, command *planner.Command, frame *resp.Request) *client.Call {
	args := s.own(frame)
	return &client.Call{
		Client: &s.client, Login: s.client.Login, Command: command, Args: args, Route: command.Route(args, nil), Table: table,
		Policy: s.host.Router.Policy(),
	}
}

func callSize(call *client.Call) int {
	return resp.CommandSize(call.Args) + argCost*len(call.Args) + keyCost*len(call.Route.Keys)
}

// hand has the engine run a command. tx is the transaction of an EXEC.
func (s *Session) hand(call *client.Call, tx *transaction) {
	size, pipelines := callSize(call), s.client.Watch == nil || tx == nil
	if tx != nil {
		size = tx.bytes
	}
	for each := range call.All {
		c := each.Command
		pipelines = pipelines && each.UsesKeys() && each.Route.Kind != planner.Local && !c.Script && (each.InTransaction || !c.Blocking)
	}
	if !pipelines || s.client.Tracking.Mode != client.TrackingOff || s.host.Waiters.AwaitedBy(call) != nil {
		call.Gone = s.goneContext()
		for _, queued := range call.Queued {
			queued.Gone = call.Gone
		}
		s.await(&task{call: call, tx: tx, bytes: size, blocking: call.Command.Blocking, plan: s.planOf(call)})
		return
	}
	r := s.enqueue(call.Command)
	r.plan, r.tx, r.slot = call, tx, planner.NoSlot
	r.addSize(size)
	for each := range call.All {
		r.Write = r.Write || each.Command.Write
	}
}

// planOf gives the plan of a command that is a task.
func (s *Session) planOf(call *client.Call) engine.Plan {
	arm := s.trackCall(call)
	return func(run *engine.Run) ([]byte, error) {
		if err := arm(run); err != nil {
			return nil, err
		}
		s.followReaders(run, call)
		reply, err := s.runCall(run, call)
		if err == nil {
			s.host.Waiters.AfterPush(run, s.host.Waiters.AwaitedBy(call))
			s.awaitInvalidations(run, call)
		}
		return reply, err
	}
}

func (s *Session) runCall(run *engine.Run, call *client.Call) ([]byte, error) {
	began := run.Now()
	reply, err := s.host.Run(run, call)
	s.host.activity.Ran(call, run.Now().Sub(began))
	s.stampCall(call, err)
	return reply, err
}

// startPlan is send for a plan.
func (s *Session) startPlan(r *request) bool {
	if s.rechecking() {
		return false
	}
	if s.revoked {
		r.fail(client.ErrNoAuth)
		return true
	}
	if s.inFlight+s.plans > 0 {
		s.guardEarlier(r)
		if s.mustWait(r) {
			return false
		}
		s.hazards.add(r)
	}
	r.state = sent
	s.plans++
	call := r.plan
	s.host.engine.Start(engine.Job{
		Caller: call.Login, Deadline: s.deadline(r.arrived), Outage: s.outage,
		Plan: func(run *engine.Run) ([]byte, error) { return s.runCall(run, call) },
		Done: r.finishPlan,
	})
	return true
}

// guardEarlier counts all that is under way among the hazards. A client that waits for each reply never needs that.
func (s *Session) guardEarlier(r *request) {
	if s.hazards.counted == s.inFlight+s.plans {
		return
	}
	for earlier := s.head; earlier != nil; earlier = earlier.next {
		if earlier != r && earlier.state == sent && !earlier.guarded && !earlier.ran {
			s.hazards.add(earlier)
		}
	}
}

func (r *request) finishPlan(reply []byte, err error) {
	s := r.session
	if s.closed {
		return
	}
	s.plans--
	if r.guarded {
		s.hazards.remove(r)
	}
	if err != nil {
		s.noteFailure(err, r.arrived, r.plan.Login)
		reply = resp.AppendError(nil, err)
	}
	r.reply.Attach(reply)
	s.heldBytes += len(reply)
	s.adaptWindow(len(reply))
	r.finish()
	s.wake()
}

// noteFailure draws the consequences of a plan's error for the client's further commands.
func (s *Session) noteFailure(err error, arrived time.Time, login link.Login) {
	if s.host.loop.Now.Sub(arrived) >= s.host.Nodes.Timeout() {
		s.noteOutage("", err)
	}
	refused, _ := errors.AsType[*link.LoginError](err)
	if errors.Is(err, panics.Err) || refused != nil && refused.Login.Identity == login.Identity {
		s.closing = true
	}
}
