package reactor

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bitspan/bitspan/internal/buffer"
)

// farewellFor bounds the wait for a peer to close its side, after everything has been written to it.
const farewellFor = time.Second

// Handler is the owner of a socket. The loop calls it.
type Handler interface {
	// Received gets bytes that are valid only during the call.
	Received(data []byte)
	// Ended says that the peer will send nothing more. It may still be reading.
	Ended()
	// Sent says that bytes have left Out, or that Blocked has changed.
	Sent()
	// Failed says that the socket has closed, other than by its owner's Close or Abort.
	Failed(err error)
}

// Socket is a connection that a loop owns.
type Socket struct {
	// Out is what is to be written. Append to it, then call Flush.
	Out buffer.Queue
	// Taken counts the bytes that have left Out. No others can have reached the peer.
	Taken int64

	loop    *Loop
	handler Handler
	fd      int
	secure  *secure

	watched                 interest
	paused, ended, blocked  bool
	due, lingers, listed    bool
	finishing, shut, closed bool
}

// Start hands the socket to a loop, whose goroutine must be the caller. It reports a failure to the handler.
func (s *Socket) Start(loop *Loop, handler Handler) {
	s.loop, s.handler = loop, handler
	if s.fd >= len(loop.sockets) {
		loop.sockets = append(loop.sockets, make([]*Socket, s.fd+1-len(loop.sockets))...)
	}
	loop.sockets[s.fd] = s
	s.watch()
	if s.secure != nil && !s.closed {
		s.decrypt(nil) // the handshake may have read past its own end
	}
}

// Flush writes Out at the end of this turn, and goes on whenever the peer has room.
func (s *Socket) Flush() {
	s.lingers = false
	if !s.due && !s.blocked {
		s.due = true
		s.loop.unflushed = append(s.loop.unflushed, s)
	}
}

// FlushSoon is Flush within about lingerFor. It saves a system call when more is about to be appended.
func (s *Socket) FlushSoon() {
	s.lingers = true
	if s.listed {
		return
	}
	if len(s.loop.lingering) == 0 {
		s.loop.lingerUntil = s.loop.Now.Add(lingerFor)
	}
	s.listed = true
	s.loop.lingering = append(s.loop.lingering, s)
}

// Blocked reports whether the peer has no room for the rest of Out.
func (s *Socket) Blocked() bool { return s.blocked }

// Pause stops or resumes reading.
func (s *Socket) Pause(paused bool) {
	if s.paused != paused {
		s.paused = paused
		s.watch()
	}
}

// Finish writes Out, ends the stream, and then closes the socket and calls Failed with io.EOF. It drops what the peer
// still sends, because closing with bytes unread would reset the connection and destroy replies on their way.
func (s *Socket) Finish() {
	s.finishing = true
	s.Pause(false)
	s.Flush()
}

// Abort closes the socket, and has the kernel drop what it has not delivered yet.
func (s *Socket) Abort() {
	if !s.closed {
		_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		s.Close()
	}
}

// Close closes the socket now, and drops Out. It may be called before Start, and more than once.
func (s *Socket) Close() {
	if s.closed {
		return
	}
	s.closed = true
	if s.loop != nil {
		s.watch()
		s.loop.sockets[s.fd] = nil
	}
	_ = unix.Close(s.fd)
	s.Out.Reset()
}

func (s *Socket) fail(err error) {
	if !s.closed {
		s.Close()
		s.handler.Failed(err)
	}
}

func (s *Socket) watch() {
	var want interest
	if !s.closed && !s.paused && !s.ended {
		want |= readable
	}
	if !s.closed && s.blocked {
		want |= writable
	}
	if was := s.watched; want != was {
		s.watched = want
		if err := s.loop.poller.watch(s.fd, was, want); err != nil {
			s.fail(err)
		}
	}
}

func (s *Socket) handle(ready interest) {
	ready &= s.watched
	if ready&readable != 0 {
		s.read()
	}
	if ready&writable != 0 {
		s.write()
	}
}

func wouldBlock(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

func (s *Socket) read() {
	n, err := receive(s.fd, s.loop.received)
	s.loop.behind = s.loop.behind || n == ReadSize
	switch {
	case err != nil:
		if !wouldBlock(err) {
			s.fail(err)
		}
	case n == 0:
		s.end()
	case s.finishing:
	case s.secure != nil:
		s.decrypt(s.loop.received[:n])
	default:
		s.handler.Received(s.loop.received[:n])
	}
}

func (s *Socket) end() {
	s.ended = true
	s.watch()
	if s.shut {
		s.fail(io.EOF)
	} else if !s.closed && !s.finishing {
		s.handler.Ended()
	}
}

func (s *Socket) write() {
	s.due = false
	if s.closed {
		return
	}
	before, wasBlocked := s.Taken, s.blocked
	done, err := s.writeAll()
	if err != nil && !wouldBlock(err) {
		s.fail(err)
		return
	}
	s.blocked = !done
	if s.blocked != wasBlocked {
		s.watch()
	}
	switch {
	case s.closed:
	case done && s.finishing:
		s.shutDown()
	case s.Taken > before || s.blocked != wasBlocked:
		s.handler.Sent()
	}
}

// writeAll writes until nothing is left or the kernel takes no more.
func (s *Socket) writeAll() (done bool, err error) {
	for {
		wire := &s.Out
		if s.secure != nil {
			if wire, err = s.encrypt(); err != nil {
				return false, err
			}
		}
		if wire.Len() == 0 {
			return true, nil
		}
		pieces := wire.Pieces(s.loop.pieces)
		n, err := send(s.fd, pieces)
		all := len(pieces) < maxPieces
		clear(pieces)
		if err != nil {
			return false, err
		}
		wire.Discard(n)
		if s.secure == nil {
			s.Taken += int64(n)
		}
		if all && wire.Len() > 0 {
			return false, nil
		}
	}
}

func (s *Socket) shutDown() {
	if s.ended {
		s.fail(io.EOF)
	} else if !s.shut {
		s.shut = true
		_ = unix.Shutdown(s.fd, unix.SHUT_WR) // if it fails, so does the next read
		s.loop.After(farewellFor, func() { s.fail(io.EOF) })
	}
}
