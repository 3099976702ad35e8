package session

import (
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
)

const (
	// lendFrom is the size from which a request takes over the buffer that it arrived in.
	lendFrom = 64 << 10
	// trustFactor is how many times the bytes that have come a client may announce, and have room made for at once.
	trustFactor = 8
	// slack is room for the options that follow a large value.
	slack = 16 << 10
)

// input is the client's bytes that have not been interpreted: those of front from at on, and then backlog.
type input struct {
	framer  resp.Framer
	front   *buffer.Chunk
	at      int
	backlog buffer.Queue
	// lent says that front has gone to the command that is being interpreted.
	lent bool
	// starved says that the next command has not arrived whole.
	starved bool
	// flooded says that the last read left more in the kernel.
	flooded bool
}

func (in *input) together() []byte {
	if in.front == nil {
		return nil
	}
	return in.front.B[in.at:]
}

func (in *input) buffered() int { return len(in.together()) + in.backlog.Len() }

func (in *input) keepInput(data []byte) {
	if len(data) == 0 {
		return
	}
	in.starved = false
	if in.front != nil && in.backlog.Len() == 0 && len(data) <= cap(in.front.B)-len(in.front.B) {
		in.front.B = append(in.front.B, data...)
	} else {
		in.backlog.Append(data)
	}
}

// parseBuffered interprets buffered commands for as long as the session takes them, and reports whether it took any.
func (s *Session) parseBuffered() (took bool) {
	for s.buffered() > 0 && !s.starved && s.accepting() {
		size := s.parse(s.together())
		switch {
		case size > 0:
			s.consume(size)
			took = true
		case !s.accepting():
			return true
		case s.backlog.Len() == 0:
			s.starved = true
		case !s.extend():
			s.hangUp(errNoRoom)
			return true
		}
	}
	return took
}

// parse interprets the command at the start of data. It returns its size, or 0 if it has to be offered again.
func (s *Session) parse(data []byte) int {
	limits := s.host.Nodes.Limits()
	frame, size, err := s.framer.Next(data, resp.Limits{
		Bulk: limits.Bulk, Request: limits.Request, Args: s.host.Memory.Capacity() / argCost, Guest: !s.client.LoggedIn,
	})
	switch {
	case err != nil && !s.client.LoggedIn && s.refused == nil:
		// It may have broken only the limits of a guest, and need no password.
		s.framer = resp.Framer{}
		s.logInGuest()
		return 0
	case err != nil:
		if !s.client.LoggedIn && !errors.Is(s.refused, client.ErrNoAuth) {
			err = s.refused
		}
		s.hangUp(err)
		return 0
	case len(frame.Args) > 0 && !s.interpret(&frame):
		return 0
	default:
		return size
	}
}

func (in *input) consume(size int) {
	in.at += size
	rest, old := in.together(), in.front
	if !in.lent && len(rest) > 0 {
		return
	}
	in.front, in.at = nil, 0
	if len(rest) > 0 {
		in.front = buffer.Get(len(rest))
		in.front.B = append(in.front.B, rest...)
	}
	if !in.lent {
		old.Free()
	}
	in.lent = false
}

// extend moves the backlog's first bytes to the front, and reports whether there was memory for that. Room follows the
// bytes that have come, and not the length that they announce.
func (s *Session) extend() bool {
	have, piece := s.together(), s.backlog.Front()
	if s.front == nil || len(piece) > cap(s.front.B)-len(s.front.B) {
		size := len(have) + max(len(piece), min(len(have), len(have)/4+(16<<20)))
		if need := s.framer.Need(); need > size && need <= trustFactor*s.buffered() {
			size = need + slack
		}
		if !s.room(size) {
			return false
		}
		larger := buffer.Get(size)
		larger.B = append(larger.B, have...)
		s.front.Free()
		s.front, s.at = larger, 0
	}
	s.front.B = append(s.front.B, piece...)
	s.backlog.Discard(len(piece))
	return true
}

// lend gives away the buffer that the command being interpreted lies in, if it fills most of it. Otherwise it is nil.
func (in *input) lend(wire []byte) *buffer.Chunk {
	have := in.together()
	if len(wire) < lendFrom || len(have) == 0 || &have[0] != &wire[0] || len(in.front.B) > 2*len(wire) {
		return nil
	}
	in.lent = true
	return in.front
}

// own gives the arguments of the command being interpreted, in memory that the garbage collector looks after.
func (in *input) own(frame *resp.Request) resp.Args {
	// A transaction keeps its commands, and is charged for their bytes alone.
	if size := len(frame.Wire); in.front != nil && cap(in.front.B) <= size+size/16+slack && in.lend(frame.Wire) != nil {
		return slices.Clone(frame.Args)
	}
	args, all := make(resp.Args, len(frame.Args)), make([]byte, 0, len(frame.Wire))
	for i, arg := range frame.Args {
		all = append(all, arg...)
		args[i] = all[len(all)-len(arg) : len(all) : len(all)]
	}
	return args
}

// reframe finds the arguments in a request that has been accepted before.
func reframe(framer *resp.Framer, wire []byte) resp.Request {
	size := int64(len(wire))
	frame, _, _ := framer.Next(wire, resp.Limits{Bulk: size, Request: size})
	return frame
}
