package session

import (
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const errOvertaken = resp.Error("ERR the command did not run: it had to be sent again, " +
	"but a later command of this connection on the same key had already run")

// recovery is the state of a session whose requests have been turned down. It sends nothing until all that is in
// flight has come back, and then goes through its queue again from the start.
type recovery struct {
	recovering bool
	// backOff says to pause first.
	backOff bool
	// cautious allows one request in flight at a time, until one is answered. When a node starts to serve again in the
	// middle of a pipeline, the later commands overtake the earlier ones.
	cautious bool
	outage   *nodes.Outage
}

// turnedDown reports whether a request's reply, which is an error, says to send it again, and if so arranges that.
func (s *Session) turnedDown(r *request, early resp.Error) bool {
	refusal := nodes.FirstError(early, resp.Error(resp.Value(r.reply.Bytes()).Bytes()))
	redirect := nodes.ParseRedirect(refusal, r.addr)
	if redirect.Kind == nodes.NoRedirect {
		metrics.CountNodeError(string(refusal))
		if r.command.Script {
			s.host.Scripts.Failed(r.command, r.args, refusal, s.host.loop.Now)
		}
		if early != "" {
			r.setReply(resp.AppendError(nil, refusal))
		}
		return false
	}
	follow := func() {
		s.landed(r)
		s.follow(r, s.next(r, refusal))
	}
	switch {
	case r.onReplica:
		s.landed(r)
		s.replicaRefused(r, redirect.Kind)
	case r.command.Script && !r.turnedDown:
		s.checkScriptRefusal(r, follow)
	default:
		follow()
	}
	return true
}

// next asks the retry rule about a request that is not in flight.
func (s *Session) next(r *request, outcome error) nodes.Verdict {
	r.Late = s.host.loop.Now.Sub(r.arrived) >= s.host.Nodes.Timeout() || s.outage.At(r.addr)
	return nodes.Next(&r.Attempt, r.addr, outcome)
}

// follow does what the retry rule says.
func (s *Session) follow(r *request, verdict nodes.Verdict) {
	to := s.host.Nodes.Follow(verdict, r.command.Script)
	if verdict.Action < nodes.Fail {
		s.retry(r)
		if to.Addr != "" {
			r.detour = &detour{to, s.host.loop.Now}
		}
		if verdict.Action == nodes.ResendLater {
			s.backOff, s.cautious = true, true
		}
		return
	}
	if r.Late {
		s.noteOutage(r.addr, verdict.Cause)
	}
	r.ran = verdict.Action == nodes.FailUnknown
	err := verdict.Err(r.slot)
	if refused, ok := errors.AsType[*link.LoginError](err); ok {
		// Redis closes the connections of a user that is gone. The client can log in afresh.
		err, s.closing = refused.Reply, true
	}
	r.fail(err)
}

// retry has a request that is not in flight sent again.
func (s *Session) retry(r *request) {
	r.setReply(nil)
	r.state, r.resends, r.detour = waiting, true, nil
	s.recovering = true
	s.wake()
}

// recover starts the next round.
func (s *Session) recover() {
	s.failOvertaken()
	if s.host.engine.Gate.Obstructed() {
		s.giveWay()
	}
	if s.backOff && !s.paused {
		s.pause(nodes.RetryPause)
	}
	s.recovering, s.backOff, s.cursor = false, false, s.head
}

// failOvertaken fails each request that could now only take effect out of order.
func (s *Session) failOvertaken() {
	var behind []*request // the first request that was turned down, and those after it that matter
	ranLater := false
	for r := s.head; r != nil; r = r.next {
		if r.resends || r.ran && len(behind) > 0 {
			behind, ranLater = append(behind, r), ranLater || r.ran
		}
	}
	if !ranLater {
		return
	}
	wrote := map[uint64]bool{} // has each key that a later request touched
	for _, r := range slices.Backward(behind) {
		for _, hash := range r.keyHashes() {
			written, touched := wrote[hash]
			if r.ran {
				wrote[hash] = written || r.Write
			} else if written || touched && r.Write {
				r.fail(errOvertaken)
				break
			}
		}
	}
}
