package session

import (
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// task is a plan that has the session's client to itself. It starts when the earlier commands have been answered, and
// later ones wait for it.
type task struct {
	plan engine.Plan
	// then, if not nil, is called afterwards.
	then func()
	// call is the command that it runs, if any, and tx the transaction of an EXEC.
	call    *client.Call
	tx      *transaction
	bytes   int
	arrived time.Time

	running, blocking, silent bool
	// keepsReplies says that the earlier replies are not written until it is over.
	keepsReplies bool
}

// prepare finds something out that the next command depends on. It gives no reply.
func (s *Session) prepare(find func(*engine.Run), then func()) {
	s.await(&task{then: then, plan: func(run *engine.Run) ([]byte, error) {
		find(run)
		return nil, nil
	}})
}

// logInGuest tries the login of a client that has sent no AUTH.
func (s *Session) logInGuest() {
	var err error
	s.prepare(func(run *engine.Run) { err = s.host.Admit(run, &s.client) }, func() { s.refused = err })
}

func (s *Session) await(t *task) {
	t.silent, t.arrived = s.silent, s.host.loop.Now
	s.task = t
	s.wireBytes += t.bytes
}

func (s *Session) startTask() {
	t := s.task
	if t == nil || t.running || s.head != nil || t.call != nil && s.rechecking() {
		return
	}
	t.running = true
	login := s.client.Login
	done := func(reply []byte, err error) { s.pinLogin(func() { s.finishTask(login, reply, err) }) }
	switch {
	case s.revoked:
		done(nil, errGone)
	case t.tx != nil && t.tx.doomed: // final only now, when every QUEUED has been judged
		done(nil, errExecAbort)
	default:
		s.host.engine.Start(engine.Job{Plan: t.plan, Caller: login, Deadline: s.deadline(t.arrived), Outage: s.outage, Done: done})
	}
}

func (s *Session) finishTask(before link.Login, reply []byte, err error) {
	t := s.task
	if t.tx != nil {
		s.client.Unwatch()
	}
	if !s.closed {
		s.takePushes(s.client.Login.Proto) // those that the handler made come before its reply
	}
	if s.closed {
		s.resetClient()
		return
	}
	s.task = nil
	s.wireBytes -= t.bytes
	if err != nil && (!t.blocking || nodes.SilentNode(err) != "") {
		s.noteFailure(err, t.arrived, before)
	}
	if t.call != nil {
		s.host.commands.Answered(t.call.Command.Class, s.host.loop.Now.Sub(t.arrived))
		s.recordTask(t.call, s.host.loop.Now.Sub(t.arrived), reply, err)
	}
	switch {
	case errors.Is(err, errGone):
		s.closing = true
	case t.silent:
	case err != nil:
		s.socket.Out.Append(resp.AppendError(nil, err))
	default:
		s.socket.Out.Attach(reply)
	}
	s.socket.Out.Take(&s.pushes.afterReply)
	if s.client.Login != before {
		s.links, s.rights = nil, rights{}
	}
	s.closing = s.closing || s.client.Quit || errors.Is(err, panics.Err)
	if t.then != nil {
		t.then()
	}
	s.wake()
}

// resetClient undoes what handlers have set up for a client that has gone.
func (s *Session) resetClient() {
	s.client.Unwatch()
	if s.client.Dirty() {
		s.host.helpers.Go(s.client.Reset)
	}
}
