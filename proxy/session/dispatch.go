package session

import (
	"time"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// detourLife is how long an ASK is believed. The slot may have moved on since, so after that the owner is asked again.
const detourLife = 100 * time.Millisecond

// dispatcher sends a session's requests in order.
//
// A link keeps the order of what is written to it. All requests in flight share one course, so those for one slot are
// on one link. The exceptions, a read on a replica and a command that may get TRYAGAIN, are kept in hazards.
type dispatcher struct {
	inFlight int
	course   course
	hazards  hazards
	// keyed counts the requests in flight that have keys.
	keyed int
	// home picks the shard for commands without keys.
	home   int
	paused bool
	recovery
}

// course is all that decides which link a slot's requests take.
type course struct {
	view   *slotmap.Map
	rules  *policy.Policy
	detour string
}

// dispatch sends requests until one has to wait.
func (s *Session) dispatch() {
	for {
		if s.recovering && s.inFlight == 0 {
			s.recover()
		}
		switch r := s.cursor; {
		case r == nil || s.recovering || s.paused:
			return
		case r.state != waiting || s.send(r):
			s.cursor = r.next
		case !s.recovering: // send starts a recovery if the slot has no owner
			return
		}
	}
}

// send reports whether the request is on its way, or answered.
func (s *Session) send(r *request) bool {
	if r.gates > 0 {
		return false
	}
	if r.refusal != nil || r.wire == nil || r.split != nil || r.tx != nil {
		if s.settled(r) {
			return true
		}
	}
	if r.detour.Addr != "" && s.host.loop.Now.Sub(r.detoured) > detourLife {
		r.detour = nodes.Target{}
	}
	now := course{s.host.Nodes.Map(), s.host.Router.Policy(), r.detour.Addr}
	if s.inFlight == 0 {
		s.course = now
	} else if now != s.course || s.cautious || s.mustWait(r) {
		return false
	}

	to := s.linkFor(r)
	switch {
	case to == nil:
		return r.state == done
	case s.outage.silences(to.Addr()):
		r.fail(s.outage.refusal(r.slot))
		return true
	}
	r.state, r.addr = sent, to.Addr()
	if s.inFlight++; s.inFlight == 1 {
		s.host.loop.Waiting++
	}
	if r.slot != planner.NoSlot {
		s.keyed++
	}
	if r.manyKeys || r.onReplica || r.write && now.rules.UsesReplicas() {
		s.hazards.add(r)
	}
	if r.command.ReadOnly {
		to.Reads++
	}
	if r.command.Script && r.hops > 0 && !r.onReplica {
		s.precedeScript(r, to)
	}
	to.Send(r, r.wire, r.preludes, r.detour.Asking)
	return true
}

// settled answers a request that is not to be sent after all, and reports whether this is one.
func (s *Session) settled(r *request) bool {
	if r.split != nil {
		if r.refusal != nil {
			r.split.refusal = r.refusal
		}
		r.refusal = r.split.refusal
	}
	switch {
	case r.wire == nil: // a QUEUED that waited for the ACL
		if r.refusal != nil {
			r.tx.doomed = true
			r.fail(r.refusal)
		} else {
			r.finish()
		}
	case r.tx != nil && r.tx.doomed:
		r.fail(errExecAbort)
	case r.refusal != nil:
		r.fail(r.refusal)
	default:
		return false
	}
	return true
}

// mustWait reports whether a request has to wait for some that are in flight.
func (s *Session) mustWait(r *request) bool {
	// A PUBLISH usually announces the writes before it, which are on other links.
	return r.slot == planner.NoSlot && r.write && s.keyed > 0 || s.hazards.block(r)
}

// linkFor is the link that a request takes. It is nil if the request has been failed or has to wait.
func (s *Session) linkFor(r *request) *link.Link {
	view := s.course.view
	r.onReplica = false
	if r.detour.Addr != "" {
		return s.group().To(r.detour.Addr)
	}
	slot := r.slot
	if slot == planner.NoSlot && (r.command.Class == planner.ClassPubSub || r.tx != nil && r.tx.publishes) {
		slot = planner.PublishSlot
	}
	if slot == planner.NoSlot {
		if to := s.homeLink(view); to != nil {
			return to
		}
	} else if shard := view.Owner(slot); shard >= 0 {
		if r.mayUse {
			return s.linkForRead(r, shard)
		}
		return s.group().Primary(view, shard)
	}
	s.host.Nodes.Suspect()
	s.retryLater(r, nodes.ErrNoOwner)
	return nil
}

func (s *Session) group() *link.Group {
	if !s.links.Current() {
		s.links = s.host.links.Group(s.client.Login)
	}
	return s.links
}

// homeLink is the link for commands without keys. It stays the same while any is in flight, to keep their order.
func (s *Session) homeLink(view *slotmap.Map) *link.Link {
	var to *link.Link
	for range view.Shards() {
		shard := s.home % len(view.Shards())
		to = s.group().Primary(view, shard)
		if s.inFlight > s.keyed || !to.Suspect() && !view.Shards()[shard].Primary.Failing {
			break
		}
		s.home++
	}
	return to
}

// landed takes a request out of flight.
func (s *Session) landed(r *request) {
	if s.inFlight--; s.inFlight == 0 {
		s.host.loop.Waiting--
	}
	if r.slot != planner.NoSlot {
		s.keyed--
	}
	if r.guarded {
		s.hazards.remove(r)
	}
	s.wake()
}

// rest forgets what mattered only while the client was busy.
func (s *Session) rest() {
	s.hazards.shrink()
	if !s.flooded {
		s.outage = nil
	}
}
