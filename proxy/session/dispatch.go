package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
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
// on one link. The exceptions are kept in hazards: a read on a replica, a command that may get TRYAGAIN, and a plan.
type dispatcher struct {
	inFlight int
	course   course
	hazards  hazards
	// keyed counts the requests in flight that have keys.
	keyed int
	// plans counts the plans under way, which are not in flight.
	plans int
	// home picks the shard for commands without keys.
	home   int
	paused bool
	paced  reactor.Mark
	// private has that link.
	private *link.Private
	recovery
}

// course is all that decides which link a slot's requests take.
type course struct {
	view   *slotmap.Map
	rules  *policy.Policy
	detour string
	// alone is the request that has a link of its own, if any.
	alone *request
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
	if r.refusal != nil || r.wire == nil || r.scatter != nil {
		if s.settled(r) {
			return true
		}
		if r.plan != nil {
			return s.startPlan(r)
		}
	}
	if r.detour != nil && s.host.loop.Now.Sub(r.detour.since) > detourLife {
		r.detour = nil
	}
	now := course{view: s.host.Nodes.Map(), rules: s.host.Router.Policy(), detour: r.place().Addr}
	if r.Alone() {
		now.alone = r
	}
	if s.plans > 0 {
		s.guardEarlier(r)
	}
	changes := now != s.course
	if s.inFlight > 0 && (changes || s.cautious) || s.inFlight+s.plans > 0 && s.mustWait(r) {
		return false
	}
	if changes { // copying it for each command shows in a profile
		s.course = now
	}
	if !r.admitted && !s.admit(r) {
		return false
	}
	to := s.linkFor(r)
	if to == nil {
		return r.state == done
	}
	if refusal := s.outage.Refusal(to.Addr()); refusal != nil {
		r.fail(nodes.TimedOut(planner.NoSlot, refusal))
		return true
	}
	r.state, r.addr = sent, to.Addr()
	s.inFlight++
	s.host.loop.Pace.Count(&s.paced)
	if r.slot != planner.NoSlot {
		s.keyed++
	}
	if r.manyKeys || r.onReplica || r.Write && now.rules.UsesReplicas() || s.plans > 0 {
		s.hazards.add(r)
	}
	if r.command.ReadOnly {
		to.Reads++
	}
	if r.command.Script && r.Hops > 0 && !r.onReplica {
		s.precedeScript(r, to)
	}
	if how := (link.Sending{Waiter: r, Asking: r.place().Asking}); r.tx != nil {
		to.SendMulti(how, r.tx.commands())
	} else {
		to.Send(how, r.wire)
	}
	return true
}

// settled answers a request that is not to be sent after all, and reports whether this is one.
func (s *Session) settled(r *request) bool {
	if r.scatter != nil {
		if r.refusal != nil {
			r.scatter.refusal = r.refusal
		}
		r.refusal = r.scatter.refusal
	}
	switch {
	case r.command == nil: // a QUEUED that waited for the ACL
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
	// The parts of a read are admitted together, and an earlier plan that has yet to claim their keys would then wait for them.
	if r.scatter != nil && !r.admitted && s.plans > 0 {
		return slices.ContainsFunc(r.scatter.parts, s.hazards.block)
	}
	// A PUBLISH usually announces the writes before it, which are on other links.
	return r.slot == planner.NoSlot && r.Write && r.plan == nil && s.keyed+s.plans > 0 || s.hazards.block(r)
}

// linkFor is the link that a request takes. It is nil if the request has been failed or has to wait.
func (s *Session) linkFor(r *request) *link.Link {
	view := s.course.view
	r.onReplica = false
	if r.Alone() && view.Owner(max(r.slot, 0)) >= 0 {
		return s.privateLink(cmp.Or(r.place().Addr, view.Primary(max(r.slot, 0))))
	}
	if r.detour != nil {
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
	s.follow(r, s.next(r, nodes.ErrNoOwner))
	return nil
}

// privateLink is nil while the session waits for one.
func (s *Session) privateLink(addr string) *link.Link {
	if s.private == nil {
		s.private = s.host.engine.Sender.Links.Private(s.client.Login)
	}
	to := s.private.To(addr, func() bool {
		s.paused = false
		s.wake()
		return !s.closed
	})
	s.paused = to == nil
	return to
}

func (s *Session) group() *link.Group {
	if !s.links.Current() {
		s.links = s.host.engine.Sender.Links.Group(s.client.Login)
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
	s.inFlight--
	if s.private != nil {
		s.private.Release()
		s.private = nil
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
