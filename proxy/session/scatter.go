package session

import (
	"slices"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// scatter is a read that runs as one request for each slot. They stand together in the session's queue.
type scatter struct {
	split planner.Parts
	parts []*request
	// left counts the parts that are not done.
	left int
	// refusal keeps all the parts from being sent.
	refusal error
	// firstAddr is the node that answered first, and mark the gate's at that time.
	firstAddr string
	mark      uint64
}

var errCutOff = nodes.Failure(nodes.NothingRan, nil, "the command did not run: the proxy lost its links between the reads of its keys")

// finished counts a part that is done.
func (whole *scatter) finished(r *request) {
	gate := r.session.host.engine.Gate
	if whole.left == len(whole.parts) {
		whole.firstAddr, whole.mark = r.addr, gate.Mark()
	}
	whole.left--
	if whole.left == 0 && gate.CutOffSince(whole.mark, whole.firstAddr) {
		r.setReply(resp.AppendError(nil, errCutOff))
	}
}

func (s *Session) scatter(command *planner.Command, route planner.Route, frame *resp.Request, rules *policy.Policy) {
	if !s.room(2*len(frame.Wire) + keyCost*len(route.Keys)) {
		s.replyError(errNoRoom)
		return
	}
	split := planner.SplitBySlot(command, frame.Args)
	whole := &scatter{split: split, parts: make([]*request, len(split.Parts)), left: len(split.Parts)}
	for i, part := range split.Parts {
		r := s.enqueue(command)
		r.scatter, r.slot = whole, part.Slot
		r.setWire(resp.AppendCommand(r.space(resp.CommandSize(part.Args)), part.Args))
		r.addSize(keyCost * len(part.Keys))
		if len(part.Keys) > 1 {
			r.hashKeys(part.Keys)
		}
		// They point into the client's input.
		whole.parts[i], split.Parts[i].Args, split.Parts[i].Keys = r, nil, nil
	}
	s.offerReplicas(command, route.Keys, rules, whole.parts...)
	s.commands -= len(split.Parts) - 1
	if s.client.Tracking.Mode != client.TrackingOff {
		s.track(whole.parts[0], command, frame.Args, route.Keys)
	}
}

// merge delivers a scattered command, whose parts are all done and at the head of the queue.
func (s *Session) merge(whole *scatter) {
	for _, r := range whole.parts {
		s.heldBytes -= r.reply.Len()
	}
	failed := slices.IndexFunc(whole.parts, (*request).failed)
	if failed > 0 { // the first part has been recorded
		s.host.activity.Failed(whole.parts[failed].command, whole.parts[failed].reply.Front())
	}
	switch {
	case whole.parts[0].silent:
	case failed >= 0:
		s.socket.Out.Take(&whole.parts[failed].reply)
	default:
		engine.Merge(&s.socket.Out, whole.split, func(part int) *buffer.Queue { return &whole.parts[part].reply })
	}
	s.commands += len(whole.parts) - 1
	for _, r := range whole.parts {
		r.reply.Reset()
		s.pop()
	}
}
