package session

import (
	"sync"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/resp"
)

// pushes is the messages for a client that no command asked for.
type pushes struct {
	// Other goroutines add to these.
	mu                      sync.Mutex
	proto                   resp.Proto
	messages, invalidations buffer.Queue
	early                   []invalidation
	earlyBytes              int
	posted, overflowed      bool
	closed                  bool

	// These belong to the loop.
	afterReply buffer.Queue // invalidations that wait for a handler's reply
	unread     int          // at least the bytes of messages that the client has not taken
}

// Push sends a message.
func (s *Session) Push(frame []byte) { s.offer(&s.pushes.messages, frame) }

// Invalidate sends a message that must not pass the reply of a running handler.
func (s *Session) Invalidate(frame []byte) { s.offer(&s.pushes.invalidations, frame) }

func (s *Session) offer(to *buffer.Queue, frame []byte) {
	p := &s.pushes
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	p.overflowed = p.overflowed || to.Len()+len(frame) > maxPushed
	if !p.overflowed {
		if kind := resp.Kind(frame[0]); kind == resp.Array || kind == resp.Push {
			var line [8]byte
			to.Append(p.proto.AppendPush(line[:0], 0)[:1])
			frame = frame[1:]
		}
		to.Append(frame)
	}
	s.postPushes()
}

// postPushes needs the lock.
func (s *Session) postPushes() {
	if p := &s.pushes; !p.posted {
		p.posted = true
		s.host.loop.Post(func() { s.takePushes(0) })
	}
}

// takePushes queues the messages that have been offered. Later ones are encoded for proto, unless that is 0.
func (s *Session) takePushes(proto resp.Proto) {
	p := &s.pushes
	var due buffer.Queue
	p.mu.Lock()
	size, overflowed := p.messages.Len()+p.invalidations.Len()+p.earlyBytes, p.overflowed
	early := p.early
	p.early, p.earlyBytes = nil, 0
	due.Take(&p.messages)
	if s.task != nil && s.task.running && !s.task.blocking {
		p.afterReply.Take(&p.invalidations)
	} else {
		due.Take(&p.invalidations)
	}
	p.posted = false
	if proto != 0 {
		p.proto = proto
	}
	p.mu.Unlock()
	if s.closed || size == 0 && !overflowed {
		return
	}

	earlier := min(p.unread, s.socket.Out.Len()+s.heldBytes+p.afterReply.Len())
	p.unread = earlier + size
	if overflowed || p.unread > maxPushed || earlier > 0 && !s.room(size) {
		s.evict("it does not keep up with its messages")
		return
	}
	for _, news := range early {
		s.place(news)
	}
	if s.head == nil {
		s.socket.Out.Take(&due)
	} else if due.Len() > 0 {
		r := s.enqueue(nil)
		r.silent = false
		s.heldBytes += due.Len()
		r.reply.Take(&due)
		r.finish()
	}
	due.Release()
	s.wake()
}

func (p *pushes) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.early = true, nil
	p.messages.Release()
	p.invalidations.Release()
	p.afterReply.Release()
}
