package session

import (
	"errors"
	"fmt"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// maxRedirect is a size that no redirect exceeds.
	maxRedirect = 1 << 10
	// flushAt is the size from which replies are written without waiting for the rest of their batch.
	flushAt = 32 << 10
)

// Receive takes a piece of the request's reply from its link. Nothing reaches the client before the reply is whole, so
// that a link which breaks half way costs it no more than that command, unless it is a write's and there is no room for it.
func (r *request) Receive(piece []byte, last bool, early resp.Error) {
	s := r.session
	if s.closed {
		if last {
			r.stamp(s.host.Router.Wrote)
			r.leave()
		}
		return
	}
	whole := last && r.reply.Len() == 0 && r.dropped == 0
	if r.passed > 0 || whole && r.mayPass(piece) {
		r.pass(piece, last)
		return
	}
	if whole && len(piece) <= shortReply && r.isFinal(piece) {
		r.shortLen = uint8(copy(r.short[:], piece))
		s.answered(r, len(piece))
		return
	}

	// A write's reply is kept in any case, since it may be the only copy of what the write has removed.
	switch fits := r.dropped == 0 && (len(piece) <= maxRedirect || s.room(len(piece))); {
	case !fits && !r.Write:
		r.dropped += r.reply.Len() + len(piece)
		r.setReply(nil)
	case !fits && r.reply.Len() > 0 && r.mayPass(r.reply.Front()):
		r.passed = r.reply.Len()
		s.heldBytes -= r.passed
		s.socket.Out.Take(&r.reply)
		r.pass(piece, last)
		return
	default:
		r.reply.Append(piece)
		s.heldBytes += len(piece)
		if !fits {
			s.settle()
		}
	}
	switch {
	case !last:
	case r.dropped > 0:
		s.droppedReply(r)
	case resp.Kind(r.reply.Front()[0]) == resp.SimpleError && r.reply.Len() <= maxRedirect && s.turnedDown(r, early):
	case r.onReplica:
		s.checkReplicaReply(r)
	default:
		s.answered(r, r.reply.Len())
	}
}

// mayPass reports whether a reply that begins so can go straight to the client.
func (r *request) mayPass(start []byte) bool { return r == r.session.head && r.isFinal(start) }

// isFinal reports whether a reply that begins so goes to the client as it is, with nothing to check or wait for but its turn.
func (r *request) isFinal(start []byte) bool {
	return resp.Kind(start[0]) != resp.SimpleError && r.scatter == nil && !r.onReplica && !r.silent && !r.session.ordersInvalidations()
}

func (r *request) pass(piece []byte, last bool) {
	s := r.session
	s.socket.Out.Append(piece)
	r.passed += len(piece)
	if last {
		s.answered(r, r.passed)
	} else {
		s.wake()
	}
}

func (s *Session) answered(r *request, size int) {
	s.landed(r)
	r.stamp(s.host.Router.Wrote)
	r.leave()
	r.ran, s.cautious = true, false
	s.finishInOrder(r)
	s.adaptWindow(size)
}

// droppedReply deals with a read's reply that there was no memory for. It waits for others to give some back.
func (s *Session) droppedReply(r *request) {
	size := r.dropped
	r.dropped = 0
	err := fmt.Errorf("its reply of %d bytes does not fit in the proxy's memory; see --memory", size)
	if int64(size) > s.host.Memory.Capacity() {
		r.setReply(resp.AppendError(nil, fmt.Errorf("the command ran, but %w", err)))
		s.answered(r, size)
		return
	}
	s.landed(r)
	s.adaptWindow(size)
	s.follow(r, s.next(r, nodes.Again(err)))
}

// Lost deals with a request whose link has failed.
func (r *request) Lost(err error) {
	s := r.session
	if broken, ok := errors.AsType[*link.Error](err); ok && broken.Sent {
		r.stamp(s.host.Router.MayHaveWritten)
	}
	if r.passed > 0 && !s.closed {
		s.evict("a node's link broke in the middle of its reply")
	}
	if s.closed {
		r.leave()
		return
	}
	s.landed(r)
	r.dropped = 0
	if r.slot == planner.NoSlot && s.inFlight == s.keyed {
		s.home++
	}
	if r.onReplica {
		_, refused := errors.AsType[*link.LoginError](err)
		s.replicaLost(r, refused)
	} else {
		s.follow(r, s.next(r, err))
	}
}

// deliver moves the replies that are due to the socket.
func (s *Session) deliver() {
	for r := s.head; r != nil && r.state == done; r = s.head {
		if r.scatter != nil && r.scatter.left > 0 {
			return
		}
		s.delivered = r.arrived
		if r.command != nil {
			took := s.host.loop.Now.Sub(r.arrived)
			s.host.commands.Answered(r.command.Class, took)
			if r.failed() || !s.host.activity.TryAnswered(r.command, took) {
				s.recordAnswer(r, took)
			}
		} else if r.failed() {
			s.host.Activity.CountError(r.reply.Front())
		}
		if r.scatter != nil {
			s.merge(r.scatter)
			continue
		}
		s.heldBytes -= r.reply.Len()
		switch {
		case r.silent:
			r.reply.Reset()
		case r.shortLen > 0:
			s.socket.Out.Append(r.short[:r.shortLen])
		case r.reply.Len() > 0:
			s.socket.Out.Take(&r.reply)
		}
		s.pop()
	}
}

// flush writes the replies. Those to one batch of commands come from several shards, and are written together.
func (s *Session) flush() {
	switch unwritten := s.socket.Out.Len(); {
	case unwritten == 0:
	case s.deaf:
		s.socket.Out.Reset()
	case unwritten < flushAt && s.task != nil && s.task.keepsReplies && s.task.running:
	case unwritten < flushAt && s.head != nil && s.head.arrived.Equal(s.delivered):
		s.socket.FlushSoon()
	default:
		s.socket.Flush()
	}
}
