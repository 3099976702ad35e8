package session

import (
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

// serveWaiters orders a forwarded write among the blocked commands that wait for some of its keys: it goes after the
// stream readers that have arrived, and its reply and the client's next command go after the waiters have been served.
func (s *Session) serveWaiters(r *request, keys [][]byte) {
	if keys == nil {
		return
	}
	var open func(error)
	if s.host.Waiters.BeforePush(keys, func() { s.host.loop.Post(func() { open(nil) }) }) {
		open = r.gate()
	}
	s.prepare(func(run *engine.Run) {
		if s.outage == nil { // or the write has found its node down
			s.host.Waiters.AfterPush(run, keys)
		}
	}, nil)
	s.task.keepsReplies = true
}

// followReaders is the first half of serveWaiters, for a plan.
func (s *Session) followReaders(run *engine.Run, call *client.Call) {
	if keys := s.host.Waiters.AwaitedBy(call); keys != nil {
		_ = run.Await(func(wake func()) { // it fails only with the plan's further steps
			if !s.host.Waiters.BeforePush(keys, wake) {
				wake()
			}
		})
	}
}
