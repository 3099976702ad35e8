package session

import (
	"context"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

var (
	errGone    = errors.New("the client has gone")
	errTooMany = resp.Error("ERR max number of clients reached")
	errNoRoom  = resp.Error("ERR the command does not fit in the proxy's memory just now, and did not run; see --memory")
)

// Session is one client's connection. It belongs to its host's loop, but for the methods of [client.Conn].
type Session struct {
	host   *Host
	socket *reactor.Socket
	client client.Client
	// links is the shared links of the client's login, and replicaLinks those that its last replica read used.
	links, replicaLinks *link.Group
	// pinned is the links that are kept open for its login. Unlike the client's own fields, no handler changes it.
	pinned  *link.Group
	recheck *recheck
	revoked bool // its login no longer holds

	input
	queue
	dispatcher
	modes
	accounts
	pushes pushes
	tx     *transaction
	task   *task
	// unjudged counts the tracked reads that wait for the ACL.
	unjudged int

	// gone tells handlers that the client is no longer waiting. It is made for the first one.
	gone    context.Context
	abandon context.CancelCauseFunc

	// loggedSplit is when its last command that was split by slot was logged as slow.
	loggedSplit time.Time

	runsNow   bool // the command being interpreted is neither refused nor queued
	scheduled bool
	ended     bool // the client sends no more, but what it has sent still runs
	deaf      bool // and it gets no more replies
	leaving   bool // the proxy is draining: close when idle
	closing   bool // take no further command, and close when the earlier ones are answered
	closed    bool
}

func (h *Host) start(socket *reactor.Socket, addr, localAddr string) {
	s := &Session{host: h, socket: socket}
	s.window, s.progress = firstWindow, h.loop.Now
	s.client.Conn, s.client.Addr, s.client.LocalAddr, s.client.Created = s, addr, localAddr, h.loop.Now
	s.client.Login.Proto, s.pushes.proto = resp.RESP2, resp.RESP2
	s.client.Update(func(d *client.Details) { d.User, d.Proto = "default", resp.RESP2 })
	s.client.LastActive.Store(h.loop.Now.Unix())
	s.client.Queued.Store(-1)
	if !h.Clients.Add(&s.client, h.MaxClients) {
		s.hangUp(errTooMany)
	}
	s.home = int(s.client.ID)
	h.sessions[s] = struct{}{}
	socket.Start(h.loop, s)
}

// Received takes bytes from the client. Whole commands are interpreted where they lie, without being buffered.
func (s *Session) Received(data []byte) {
	defer s.contain()
	if s.closing {
		return
	}
	if now := s.host.loop.Now; !s.socket.Blocked() {
		if now.Unix() != s.progress.Unix() {
			s.client.LastActive.Store(now.Unix())
		}
		s.progress = now
	}
	s.flooded = len(data) >= reactor.ReadSize
	for s.buffered() == 0 && len(data) > 0 && s.accepting() {
		size := s.parse(data)
		if size == 0 {
			break
		}
		data = data[size:]
	}
	s.keepInput(data)
	s.wake()
}

// Sent goes on with commands that waited for the client to read.
func (s *Session) Sent() {
	s.progress = s.host.loop.Now
	if s.buffered() > 0 || s.charged > 0 {
		s.wake()
	}
}

// Ended lets the commands that have arrived finish, except those that wait for something.
func (s *Session) Ended() {
	s.ended = true
	s.stopWaiting()
	s.wake()
}

// Failed is Ended for a client that takes no replies either. As on Redis, one may send writes and hang up.
func (s *Session) Failed(error) {
	s.deaf = true
	s.Ended()
}

// Kill closes the connection now.
func (s *Session) Kill() { s.host.loop.Post(s.close) }

// wake has Work called before the loop next writes.
func (s *Session) wake() {
	if !s.scheduled {
		s.scheduled = true
		s.host.loop.Schedule(s)
	}
}

// Work does all that the session can do without waiting.
func (s *Session) Work() {
	defer s.contain()
	for more := true; more && !s.closed; more = s.parseBuffered() {
		s.dispatch()
		s.deliver()
		s.startTask()
	}
	s.scheduled = false
	if s.closed {
		return
	}
	s.flush()
	s.settle()
	s.socket.Pause(!s.wantsInput())
	if s.head == nil && s.task == nil {
		s.idle()
	}
}

// contain keeps a fault in one session from ending the others. It must be deferred directly.
func (s *Session) contain() {
	if cause := recover(); cause != nil {
		s.evict(panics.Report(cause).Error())
	}
}

// idle is called when no command is under way.
func (s *Session) idle() {
	empty := s.buffered() == 0
	if empty {
		s.framer.Release()
		s.refused = nil
		s.rest()
	}
	betweenCommands := empty && s.tx == nil && s.client.Watch == nil
	switch done := s.closing || s.ended && (empty || s.starved) || s.leaving && betweenCommands; {
	case done && s.deaf:
		s.close()
	case done:
		s.closing = true
		s.socket.Finish()
	}
}

// hangUp answers with an error, and closes.
func (s *Session) hangUp(err error) {
	s.silent = false
	s.replyError(err)
	s.closing = true
	s.wake()
}

func (s *Session) leave() {
	s.leaving = true
	s.stopWaiting()
	s.wake()
}

// goneContext is a context for handlers, which ends at stopWaiting.
func (s *Session) goneContext() context.Context {
	if s.gone == nil {
		s.gone, s.abandon = context.WithCancelCause(s.host.ctx)
		if s.ended || s.leaving {
			s.stopWaiting()
		}
	}
	return s.gone
}

func (s *Session) stopWaiting() {
	if s.abandon != nil {
		s.abandon(errGone)
	}
}

// close ends the session now. Its requests on links stay there, and their replies are dropped.
func (s *Session) close() {
	if s.closed {
		return
	}
	s.closed, s.closing = true, true
	s.socket.Close()
	s.stopWaiting()
	s.releaseLogin()
	s.pushes.close()
	s.input, s.tx = input{}, nil
	for r := s.head; r != nil; r = r.next {
		r.reply.Reset()
		if r.state != sent || !r.Write {
			r.leave()
		}
	}
	s.private.Release()
	s.host.Memory.Refund(s.charged)
	s.charged = 0
	delete(s.host.sessions, s)
	s.host.Clients.Remove(&s.client)
	// A running handler has the client, and cleans up after itself.
	if s.task == nil || !s.task.running {
		s.resetClient()
	}
}

// pause keeps the session from sending for a while.
func (s *Session) pause(d time.Duration) {
	s.paused = true
	s.host.loop.After(d, func() {
		s.paused = false
		s.wake()
	})
}
