package session

import (
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// recheckPatience is how long a command waits for a recheck. If no node answers that, none says what the ACL allows either.
const recheckPatience = time.Second

// recheck is a new try of a login whose link has ended. The proxy acts for a client by its user's name, which may since have
// been deleted and given to someone else. Only an open link shows that it has not, or else the password.
type recheck struct{ began time.Time }

// pinLogin keeps links open for the client's present login, and then calls next.
func (s *Session) pinLogin(next func()) {
	if s.pinned != nil && (!s.client.LoggedIn || s.pinned.Login() != s.client.Login) {
		s.releaseLogin()
	}
	if s.pinned == nil && s.client.LoggedIn && !s.closed {
		s.pinned = s.host.engine.Sender.Links.Group(s.client.Login)
		s.pinned.Pin()
		s.ownLinks(s.client.Login).Pin()
		s.awaitLinks(next)
		return
	}
	next()
}

// ownLinks carry the steps of a client's plans. A busy node would run other clients' later commands before it has let a
// new link log in.
func (s *Session) ownLinks(login link.Login) *link.Group {
	return s.host.engine.Sender.Links.Group(login.Own())
}

func (s *Session) awaitLinks(next func()) {
	if s.pinned != nil && (s.pinned.Opening() || s.ownLinks(s.pinned.Login()).Opening()) {
		s.host.loop.After(time.Millisecond, func() { s.awaitLinks(next) })
	} else {
		next()
	}
}

func (s *Session) releaseLogin() {
	if s.pinned != nil {
		s.pinned.Unpin()
		s.ownLinks(s.pinned.Login()).Unpin()
	}
	s.pinned, s.recheck = nil, nil
}

// recheckLogin closes the clients that have a login now, if the nodes no longer take it.
func (h *Host) recheckLogin(login link.Login) {
	check := &recheck{h.loop.Now}
	var sessions []*Session
	for s := range h.sessions {
		if s.pinned != nil && s.pinned.Login() == login && !s.revoked {
			s.recheck, sessions = check, append(sessions, s)
		}
	}
	if len(sessions) == 0 {
		return
	}
	h.loop.After(recheckPatience, func() {
		for _, s := range sessions {
			s.wake()
		}
	})
	h.engine.Start(engine.Job{
		Plan: func(run *engine.Run) ([]byte, error) {
			for ; ; run.Renew() {
				if _, err := acl.Authenticate(run.Do, login.Identity.Credentials()); !nodes.NotRun(err) {
					return nil, err
				}
			}
		},
		Done: func(_ []byte, err error) {
			refusal, _ := errors.AsType[resp.Error](err)
			for _, s := range sessions {
				s.endRecheck(check, refusal.Code() == "WRONGPASS" || refusal.Code() == "NOAUTH")
			}
		},
	})
}

func (s *Session) endRecheck(check *recheck, refused bool) {
	if s.recheck != check { // a later one decides, or the client has logged in anew
		return
	}
	s.recheck = nil
	if refused {
		s.revoked, s.closing = true, true
		s.stopWaiting()
	}
	s.wake()
}

// rechecking keeps a plan from running for a client that may be about to be closed.
func (s *Session) rechecking() bool {
	return s.recheck != nil && s.host.loop.Now.Sub(s.recheck.began) < recheckPatience
}
