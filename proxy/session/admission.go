package session

import (
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/hold"
)

// admission is a request's leave to touch its keys, while no transaction holds them. A request that is sent again
// keeps it, except in giveWay. If it alone asked anew, it could wait for a transaction that waits for a later request of its session.
type admission struct {
	// entered says that the gate counts it in its slot. Otherwise it has claim, which the parts of a command share.
	claim             *hold.Hold
	admitted, entered bool
}

// admit reports whether the request may be sent now. If not, its gate opens when it may.
func (s *Session) admit(r *request) bool {
	gate := s.host.engine.Gate
	if r.scatter == nil {
		r.admitted = true
		if r.slot == planner.NoSlot || r.command.Class == planner.ClassPubSub {
			return true
		}
		r.entered = gate.Enter(r.slot)
		return r.entered || s.claim(r, []*request{r})
	}
	// The parts are admitted together, or they could see one half of a transaction each.
	parts, free := r.scatter.parts, true
	for _, part := range parts {
		part.admitted = true
		part.entered = free && gate.Enter(part.slot)
		free = part.entered
	}
	if free {
		return true
	}
	for _, part := range parts {
		part.leave()
	}
	return s.claim(r, parts)
}

// claim is admit for requests whose slots a hold touches.
func (s *Session) claim(first *request, parts []*request) bool {
	var claims []hold.Claim
	for _, r := range parts {
		if r.tx == nil {
			args := r.args()
			claims = appendClaims(claims, r.command, args, r.command.Route(args, nil))
			continue
		}
		for _, call := range r.tx.calls {
			claims = appendClaims(claims, call.Command, call.Args, call.Route)
		}
	}
	open := first.gate()
	claim, granted := s.host.engine.Gate.Acquire(claims, s.deadline(first.arrived), open)
	for _, r := range parts {
		r.claim = claim
	}
	if granted {
		first.gates--
	}
	return granted
}

func appendClaims(claims []hold.Claim, command *planner.Command, args resp.Args, route planner.Route) []hold.Claim {
	switch {
	case route.Slot == planner.NoSlot || command.Class == planner.ClassPubSub:
		return claims
	case command.Script && command.Write:
		return append(claims, hold.Claim{Scope: hold.WholeSlot, Slot: route.Slot, Mode: hold.Put})
	case command.Script:
		return append(claims, hold.Claim{Scope: hold.WholeSlot, Slot: route.Slot, Mode: hold.Get})
	}
	written := command.WrittenKeys(args, route.Keys)
	for _, key := range written {
		claims = append(claims, hold.Claim{Key: key, Slot: route.Slot, Mode: hold.Put})
	}
	for i := 0; len(written) < len(route.Keys) && i < len(route.Keys); i++ {
		claims = append(claims, hold.Claim{Key: route.Keys[i], Slot: route.Slot, Mode: hold.Get})
	}
	return claims
}

// leave ends the admission of a request that has its reply, or will never be sent again. It may be called again.
func (r *request) leave() {
	switch {
	case r.entered:
		r.session.host.engine.Gate.Leave(r.slot)
	case r.claim == nil:
	case r.scatter != nil && r.scatter.left > 1 && !r.session.closed:
		// Another part may be waiting for a shard that is down.
		for _, key := range r.command.Route(r.args(), nil).Keys {
			r.claim.ReleaseKey(key)
		}
	default:
		r.claim.Release()
	}
	r.entered, r.claim = false, nil
}

// giveWay has all of a session's requests ask for admission anew. None may be in flight.
func (s *Session) giveWay() {
	for r := s.head; r != nil; r = r.next {
		if r.state != waiting || !r.admitted {
			continue
		}
		if r.claim != nil {
			if r.claim.Waiting() {
				r.gates--
			}
			r.claim.Release()
			r.claim = nil
		}
		r.leave()
		r.admitted = false
		if r.scatter != nil && r.scatter.left < len(r.scatter.parts) {
			r.fail(errCutOff)
		}
	}
}
