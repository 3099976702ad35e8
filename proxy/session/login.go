package session

import (
	"context"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// recheckPatience is how long a command waits for a recheck. If no node answers that, none says what the ACL allows either.
const recheckPatience = time.Second

// recheck is a new try of a login whose link has ended. The proxy acts for a client by its user's name, which may since have
// been deleted and given to someone else. Only an open link shows that it has not, or else the password.
type recheck struct {
	done chan struct{}
	// refused is set before done is closed.
	refused bool
}

// holdLogin keeps links open for the client's present login, and then calls next.
func (s *Session) holdLogin(next func()) {
	if s.held != nil && (!s.client.LoggedIn || s.held.Login() != s.client.Login) {
		s.releaseLogin()
	}
	if s.held == nil && s.client.LoggedIn && !s.closed {
		s.held = s.host.links.Group(s.client.Login)
		s.held.Hold()
		s.awaitLinks(next)
		return
	}
	next()
}

func (s *Session) awaitLinks(next func()) {
	if s.held != nil && s.held.Opening() {
		s.host.loop.After(time.Millisecond, func() { s.awaitLinks(next) })
	} else {
		next()
	}
}

func (s *Session) releaseLogin() {
	if s.held != nil {
		s.held.Release()
	}
	s.held, s.recheck = nil, nil
}

// recheckLogin closes the clients that have a login now, if the nodes no longer take it.
func (h *Host) recheckLogin(login nodes.Login) {
	check := &recheck{done: make(chan struct{})}
	var sessions []*Session
	for s := range h.sessions {
		if s.held != nil && s.held.Login() == login && !s.revoked {
			s.recheck, sessions = check, append(sessions, s)
		}
	}
	if len(sessions) == 0 {
		return
	}
	h.helpers.Go(func() {
		_, err := h.Nodes.Authenticate(h.ctx, login.Identity.Credentials())
		for nodes.NotRun(err) && h.ctx.Err() == nil {
			_, err = h.Nodes.Authenticate(h.ctx, login.Identity.Credentials())
		}
		refusal, _ := errors.AsType[resp.Error](err)
		check.refused = refusal.Code() == "WRONGPASS" || refusal.Code() == "NOAUTH"
		close(check.done)
		h.loop.Post(func() {
			for _, s := range sessions {
				s.endRecheck(check)
			}
		})
	})
}

func (s *Session) endRecheck(check *recheck) {
	switch {
	case s.recheck != check: // a later one decides, or the client has logged in anew
	case check.refused:
		s.revoked, s.closing = true, true
		s.stopWaiting()
		s.wake()
	default:
		s.recheck = nil
	}
}

// awaitRecheck keeps a command's handler from running for a client that is about to be closed.
func (s *Session) awaitRecheck(t *task) {
	check, run := s.recheck, t.run
	if check == nil || t.call == nil {
		return
	}
	t.run = func(ctx context.Context) ([]byte, error) {
		select {
		case <-check.done:
			if check.refused {
				return nil, errGone
			}
		case <-time.After(recheckPatience):
		}
		return run(ctx)
	}
}
