package session

import (
	"bytes"
	"cmp"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// split is a command that runs as one request for each slot. They stand together in the session's queue.
type split struct {
	merge planner.Merge
	keys  int
	// positions says, for each part, which of the command's keys it has.
	positions [][]int
	// left counts the parts that are not done.
	left int
	// refusal keeps all the parts from being sent.
	refusal error
	// unknown is the error of a part that may have run, which is the one to report.
	unknown error
}

func (s *Session) splitUp(command *planner.Command, route planner.Route, frame resp.Request, rules *policy.Policy) {
	if !s.room(2 * len(frame.Wire)) {
		s.replyError(errNoRoom)
		return
	}
	plan := planner.SplitBySlot(command, frame.Args)
	whole := &split{merge: plan.Merge, keys: plan.Keys, positions: make([][]int, len(plan.Parts)), left: len(plan.Parts)}
	reading := s.readingFor(command, route.Keys, rules)
	var first *request
	for i, part := range plan.Parts {
		r := s.enqueue(command)
		r.split, r.slot, r.write, r.reading = whole, part.Slot, command.Write, reading
		r.carry(resp.AppendCommand(r.space(wireSize(part.Args)), part.Args))
		if len(part.Keys) > 1 {
			r.hashKeys(part.Keys)
		}
		if whole.positions[i] = part.Positions; i == 0 {
			first = r
		}
	}
	s.commands -= len(plan.Parts) - 1

	if command.Write {
		// The ACL may allow some of the keys only, and Redis would then write none.
		s.consult(first.gate(), s.client.Login, first.slot, bytes.Clone(frame.Wire), nodes.Verdict)
	}
	if s.client.Tracking.Mode != client.TrackingOff {
		s.track(first, command, frame.Args, route.Keys)
	}
}

// wireSize is enough room for a command.
func wireSize(args [][]byte) int {
	const framing = len("$4294967296\r\n\r\n")
	size := framing
	for _, arg := range args {
		size += framing + len(arg)
	}
	return size
}

// merge delivers a split command, whose parts are all done and at the head of the queue.
func (s *Session) merge(whole *split) {
	var (
		sum      int64
		failures []error
	)
	parts := make([]*request, len(whole.positions))
	for i, r := 0, s.head; i < len(parts); i, r = i+1, r.next {
		parts[i] = r
		s.heldBytes -= r.reply.Len()
		switch resp.Kind(r.reply.Front()[0]) {
		case resp.SimpleError:
			failures = append(failures, resp.Value(r.reply.Bytes()).Err())
		case resp.Integer:
			sum += resp.Value(r.reply.Bytes()).Int()
		}
	}

	var line [24]byte
	switch out := &s.socket.Out; {
	case parts[0].silent:
	case len(failures) > 0:
		out.Append(resp.AppendError(nil, whole.failure(parts[0].command, failures[0], len(failures))))
	case whole.merge == planner.MergeSum:
		out.Append(redcon.AppendInt(line[:0], sum))
	case whole.merge == planner.MergeOK:
		out.Append(okReply)
	default:
		out.Append(resp.AppendHeader(line[:0], resp.Array, whole.keys))
		whole.interleave(out, parts)
	}
	s.commands += len(parts) - 1
	for _, r := range parts {
		r.reply.Reset()
		s.pop()
	}
}

// interleave moves the elements of the parts' arrays to out, in the order of the command's keys.
func (whole *split) interleave(out *buffer.Queue, parts []*request) {
	owners := make([]*buffer.Queue, whole.keys)
	var line [24]byte
	for i, r := range parts {
		r.reply.Discard(len(resp.AppendHeader(line[:0], resp.Array, len(whole.positions[i]))))
		for _, position := range whole.positions[i] {
			owners[position] = &r.reply
		}
	}
	for _, from := range owners {
		moveValue(out, from)
	}
}

// moveValue moves the first value, which has come whole. It frees from's memory as it goes.
func moveValue(out, from *buffer.Queue) {
	var scanner resp.Scanner
	for piece := from.Front(); len(piece) > 0; {
		n, last, _ := scanner.Scan(piece)
		out.Append(piece[:n])
		if from.Discard(n); last {
			return
		}
		if n < len(piece) {
			piece = from.Join()
		} else {
			piece = from.Front()
		}
	}
}

// failure is the reply when some parts have failed, and first is the error of the first.
func (whole *split) failure(command *planner.Command, first error, failed int) error {
	cause, parts := cmp.Or(whole.unknown, first), len(whole.positions)
	if !command.Write || failed == parts {
		return cause
	}
	return nodes.Failure(nodes.PartRan, cause, "%s ran for the keys of %d of its %d slots; of the rest: %v", command.Title(), parts-failed, parts, cause)
}
