package session

import (
	"context"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
)

var (
	errPanic    = nodes.Failure(nodes.Unknown, nil, "internal error in the proxy, so the command may or may not have run; see its log")
	errTooLarge = resp.Error("ERR the command needs more memory than the proxy has; see --memory")
)

// task is work for a session that may wait, and so runs on a goroutine. It starts when the session's earlier commands
// have been answered, and later ones wait for it. While it runs it owns the session's client.
type task struct {
	run func(context.Context) (reply []byte, err error)
	// then, if not nil, is called on the loop afterwards.
	then func()
	// call is the command that it runs, if any.
	call    *client.Call
	bytes   int
	arrived time.Time

	running, blocking, silent bool
	// grown is the memory that the handler has asked for.
	grown atomic.Int64
}

// newCall copies the command that is being interpreted.
func (s *Session) newCall(table *planner.Table, command *planner.Command, frame resp.Request) *client.Call {
	args := s.own(frame).Args
	return &client.Call{Client: &s.client, Command: command, Args: args, Route: command.Route(args, nil), Table: table}
}

// hand gives a command to its handler.
func (s *Session) hand(call *client.Call) {
	s.await(&task{call: call, bytes: wireSize(call.Args), blocking: call.Command.Blocking, run: s.handler(call)})
}

func (s *Session) handler(call *client.Call) func(context.Context) ([]byte, error) {
	arm := s.trackCall(call)
	return func(ctx context.Context) ([]byte, error) {
		if err := arm(ctx); err != nil {
			return nil, err
		}
		reply, err := s.host.Run(ctx, call)
		stampCall(s.host.Router, call, err)
		if err == nil {
			s.awaitInvalidations(ctx, call)
		}
		return reply, err
	}
}

// prepare finds something out that the next command depends on. It gives no reply.
func (s *Session) prepare(find func(context.Context), then func()) {
	s.await(&task{then: then, run: func(ctx context.Context) ([]byte, error) {
		find(ctx)
		return nil, nil
	}})
}

// admit tries the login of a client that has sent no AUTH.
func (s *Session) admit() {
	var err error
	s.prepare(func(ctx context.Context) { err = s.host.Admit(ctx, &s.client) }, func() { s.refused = err })
}

func (s *Session) await(t *task) {
	t.silent, t.arrived = s.silent, s.host.loop.Now
	s.task = t
	s.wireBytes += t.bytes
}

func (s *Session) startTask() {
	t, host := s.task, s.host
	if t == nil || t.running || s.head != nil {
		return
	}
	t.running = true
	s.failIfSilent(t)
	s.awaitRecheck(t)
	if t.call != nil {
		grow := func(n int) error {
			if t.grown.Load()+int64(n) > host.Memory.Capacity() {
				return errTooLarge
			}
			if !host.Memory.Charge(int64(n)) {
				return nodes.ErrNoRoom
			}
			t.grown.Add(int64(n))
			return nil
		}
		for _, call := range append([]*client.Call{t.call}, t.call.Queued...) {
			call.Policy, call.Gone, call.Grow = host.Router.Policy(), s.goneContext(), grow
		}
	}
	login := s.client.Login
	host.helpers.Go(func() {
		reply, err := s.runTask(t)
		finish := func() { s.finishTask(login, reply, err) }
		if !host.loop.Post(func() { s.holdLogin(finish) }) {
			s.client.Reset()
		}
	})
}

// runTask keeps a fault in one handler from ending every client's connection.
func (s *Session) runTask(t *task) (reply []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.host.Logger.Error("a command's handler panicked", "cause", cause, "stack", string(debug.Stack()))
			reply, err, s.client.Quit = nil, errPanic, true
		}
	}()
	return t.run(s.host.ctx)
}

func (s *Session) finishTask(before nodes.Login, reply []byte, err error) {
	t := s.task
	s.host.Memory.Refund(t.grown.Load())
	if s.closed {
		if s.client.Dirty() {
			s.host.helpers.Go(s.client.Reset)
		}
		return
	}
	s.takePushes(s.client.Login.Proto) // those that the handler made come before its reply
	if s.closed {
		s.host.helpers.Go(s.client.Reset)
		return
	}
	s.task = nil
	s.wireBytes -= t.bytes
	if err != nil && !t.blocking && s.host.loop.Now.Sub(t.arrived) >= s.host.Nodes.Timeout() {
		s.noteSilence(err)
	}
	if t.call != nil {
		s.host.commands.Answered(t.call.Command.Class, s.host.loop.Now.Sub(t.arrived))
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
	if refused, ok := errors.AsType[*nodes.LoginError](err); s.client.Quit || ok && refused.Login.Identity == before.Identity {
		s.closing = true
	}
	if t.then != nil {
		t.then()
	}
	s.wake()
}
