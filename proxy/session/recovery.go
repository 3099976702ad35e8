package session

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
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
	outage   *outage
}

// bounce reports whether a request's reply, which is an error, says to send it again, and if so arranges that.
func (s *Session) bounce(r *request, early resp.Error) bool {
	failure := nodes.Blame(early, resp.Error(resp.Value(r.reply.Bytes()).Bytes()))
	bounce := nodes.ParseBounce(failure, r.addr)
	if bounce.Kind == nodes.NoBounce {
		if early != "" {
			r.setReply(resp.AppendError(nil, failure))
		}
		return false
	}
	if r.command.Script && !r.onReplica && !r.turnedDown {
		s.checkScriptBounce(r, func() { s.follow(r, bounce, failure) })
	} else {
		s.follow(r, bounce, failure)
	}
	return true
}

// follow arranges the next try of a request that a node has turned down.
func (s *Session) follow(r *request, bounce nodes.Bounce, failure resp.Error) {
	s.landed(r)
	if r.onReplica {
		s.replicaRefused(r, bounce.Kind)
		return
	}
	detour := s.host.Nodes.Follow(bounce, r.command.Script)
	if r.hops++; bounce.Kind == nodes.Later || r.hops > nodes.EagerHops {
		s.retryLater(r, failure)
	} else {
		s.retry(r, failure)
	}
	r.detour, r.detoured = detour, s.host.loop.Now
}

// retry has a request that is not in flight sent again.
func (s *Session) retry(r *request, cause error) {
	r.setReply(nil)
	r.state, r.bounced, r.detour = waiting, cause, nodes.Target{}
	s.recovering = true
	s.wake()
}

// retryLater is retry after a pause, if the request has time left.
func (s *Session) retryLater(r *request, cause error) {
	if s.expired(r, cause) {
		r.fail(nodes.Unserved(r.slot, cause))
		return
	}
	s.retry(r, cause)
	s.backOff, s.cautious = true, true
}

// recover starts the next round.
func (s *Session) recover() {
	s.failOvertaken()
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
		if r.bounced != nil || r.ran && len(behind) > 0 {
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
				wrote[hash] = written || r.write
			} else if written || touched && r.write {
				r.fail(errOvertaken)
				break
			}
		}
	}
}
