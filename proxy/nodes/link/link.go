// Package link carries the requests of one event loop's clients to the nodes, over shared, pipelined connections. It
// forwards bytes, and never sends anything twice.
package link

import (
	"errors"
	"fmt"
	"time"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const (
	// suspectAfter is the silence at which a node may be dead. New requests are then held back, so that they are known
	// not to have run and can go to its successor.
	suspectAfter = 250 * time.Millisecond
	// replicaTimeout is short, because the primary can serve the read instead.
	replicaTimeout = time.Second
	idleLife       = time.Minute
	// redialPause is how long a failed dial keeps its requests, so that a dead node is not dialled in a tight loop.
	redialPause = 10 * time.Millisecond
	// maxEarly bounds what is kept of an error in a prelude.
	maxEarly = 1 << 10
)

var (
	asking     = resp.AppendCommand(nil, resp.Command("ASKING"))
	errClosed  = errors.New("it closed the connection")
	errDeposed = errors.New("it does not answer, and a replica has taken over")
	errIdle    = errors.New("the link was idle")
	errUnasked = errors.New("it sent a reply that was not asked for")
	errSilent  = errors.New("it did not answer in time")
)

// Waiter is whoever has sent a request. It gets either its whole reply, or Lost after any part of it.
type Waiter interface {
	// Receive gets a piece of the reply, which is valid only during the call. early is the first error among the
	// replies to the request's preludes, if there was one.
	Receive(piece []byte, last bool, early resp.Error)
	// Lost gets a [nodes.LinkError] or a [nodes.LoginError].
	Lost(err error)
}

type exchange struct {
	waiter Waiter
	// preludes counts the replies to drop before the one that the waiter gets.
	preludes int
	// end is where the request ends in the link's stream. A node runs nothing that it has not read to the end.
	end int64
}

// Link is one connection to a node. It belongs to its loop.
type Link struct {
	// Reads counts reads for the link's user, who may reset it.
	Reads int

	group   *Group
	addr    string
	created time.Time
	// socket is nil until the node has accepted the login.
	socket *reactor.Socket
	closed bool

	// held has the requests that wait for the login, or for a silent node to speak.
	held    buffer.Queue
	suspect bool
	queued  int64 // bytes ever given to Send

	// pending[first:] are the unanswered requests, in the order written.
	pending []exchange
	first   int
	// heard is the last sign of life, or when the wait for one began.
	heard time.Time
	// writingFirst says that the oldest request has not left whole, so that taking more of it is a sign of life.
	writingFirst bool

	scanner resp.Scanner
	partial []byte // an unfinished length line
	early   []byte // the first error among the current request's preludes
	inEarly bool
}

// Addr is the node's address.
func (l *Link) Addr() string { return l.addr }

// ToReplica reports whether the link was made for reads from a replica.
func (l *Link) ToReplica() bool { return l.group.login.Replica }

// Ready reports whether a request would be written at once.
func (l *Link) Ready() bool { return l.socket != nil && !l.suspect }

// Suspect reports whether the node has been silent for too long.
func (l *Link) Suspect() bool { return l.suspect }

// Send queues a request of preludes+1 commands, with ASKING before it if wanted. wire must stay unchanged until the
// waiter has its result, which is never before Send returns.
func (l *Link) Send(waiter Waiter, wire []byte, preludes int, ask bool) {
	out := &l.held
	if l.Ready() {
		out = &l.socket.Out
		l.socket.Flush()
	}
	if ask {
		out.Append(asking)
		l.queued += int64(len(asking))
		preludes++
	}
	out.Attach(wire)
	l.queued += int64(len(wire))

	switch {
	case l.first == len(l.pending):
		l.pending, l.first = l.pending[:0], 0
		l.heard, l.writingFirst = l.group.pool.loop.Now, true
	case len(l.pending) == cap(l.pending) && l.first > len(l.pending)/2:
		kept := copy(l.pending, l.pending[l.first:])
		clear(l.pending[kept:])
		l.pending, l.first = l.pending[:kept], 0
	}
	l.pending = append(l.pending, exchange{waiter, preludes, l.queued})
}

// connect runs on a goroutine of its own.
func (l *Link) connect() {
	pool := l.group.pool
	var socket *reactor.Socket
	conn, err := pool.nodes.Connect(pool.ctx, l.addr, l.group.login, reactor.Wrap)
	if err == nil {
		socket, err = reactor.Detach(conn)
	}
	if err != nil {
		pool.loop.After(redialPause, func() { l.Failed(err) })
		return
	}
	posted := pool.loop.Post(func() {
		if l.closed {
			socket.Close()
			return
		}
		l.socket = socket
		delete(l.group.unreachable, l.addr)
		if socket.Start(pool.loop, l); !l.closed {
			l.revive()
		}
	})
	if !posted {
		socket.Close()
	}
}

func (l *Link) revive() {
	l.heard, l.suspect = l.group.pool.loop.Now, false
	if l.held.Len() > 0 {
		l.socket.Out.Take(&l.held)
		l.socket.Flush()
	}
}

// Received hands each reply to its waiter.
func (l *Link) Received(data []byte) {
	l.revive()
	if len(l.partial) > 0 {
		data, l.partial = append(l.partial, data...), nil
	}
	for len(data) > 0 {
		if l.first == len(l.pending) {
			l.Failed(errUnasked)
			return
		}
		oldest, starts := &l.pending[l.first], l.scanner.Idle()
		n, last, err := l.scanner.Scan(data)
		if last && oldest.preludes == 0 && oldest.end > l.socket.Taken {
			err = fmt.Errorf("it rejected a request half way: %q", data[:min(n, maxEarly)])
		}
		if err != nil {
			l.Failed(err)
			return
		}
		if oldest.preludes > 0 {
			l.inEarly = l.inEarly || starts && l.early == nil && resp.Kind(data[0]) == resp.SimpleError
			l.dropPrelude(oldest, data[:n], last)
		} else if n > 0 {
			l.deliver(oldest, data[:n], last)
		}
		if data = data[n:]; !last {
			l.partial = append(l.partial, data...)
			break
		}
	}
	l.writingFirst = l.first < len(l.pending) && l.pending[l.first].end > l.socket.Taken
}

func (l *Link) dropPrelude(oldest *exchange, piece []byte, last bool) {
	if l.inEarly {
		l.early = append(l.early, piece[:min(len(piece), maxEarly-len(l.early))]...)
	}
	if last {
		l.inEarly = false
		oldest.preludes--
	}
}

func (l *Link) deliver(oldest *exchange, piece []byte, last bool) {
	waiter := oldest.waiter
	var early resp.Error
	if last {
		oldest.waiter = nil
		l.first++
		if l.early != nil {
			early, l.early = resp.Error(resp.Value(l.early).Bytes()), nil
		}
	}
	waiter.Receive(piece, last, early)
}

// Sent notes that the node is taking a large request.
func (l *Link) Sent() {
	if l.writingFirst && l.first < len(l.pending) {
		l.writingFirst = l.pending[l.first].end > l.socket.Taken
		l.revive()
	}
}

// Ended fails the link.
func (l *Link) Ended() { l.Failed(errClosed) }

// Failed closes the link, and tells each waiter whether its request can have run.
func (l *Link) Failed(cause error) {
	if l.closed {
		return
	}
	l.closed = true
	l.group.forget(l)
	var taken int64
	if l.socket != nil {
		taken = l.socket.Taken
		l.socket.Abort()
	}
	l.held.Reset()

	lost := l.pending[l.first:]
	l.pending, l.first = nil, 0
	_, refused := errors.AsType[*nodes.LoginError](cause)
	l.group.pool.ended(l, !refused && !errors.Is(cause, errIdle))
	if l.group.holders > 0 {
		l.group.lostHeld(l, refused)
	}
	if len(lost) > 0 && !refused {
		l.group.pool.nodes.Suspect()
	}
	for _, e := range lost {
		if refused {
			e.waiter.Lost(cause)
		} else {
			e.waiter.Lost(&nodes.LinkError{Addr: l.addr, Sent: e.end <= taken, Err: cause})
		}
	}
}

// check ends a link that has been idle or silent for too long.
func (l *Link) check(now time.Time) {
	cluster, silence := l.group.pool.nodes, now.Sub(l.heard)
	switch {
	case l.first == len(l.pending):
		if l.group.holders > 0 {
			l.keepAlive(silence)
		} else if silence > idleLife {
			l.Failed(errIdle)
		}
	case silence > cluster.Timeout() || l.ToReplica() && !l.group.login.Patient && silence > replicaTimeout:
		l.Failed(errSilent)
	case cluster.Deposed(l.addr, l.heard):
		l.Failed(errDeposed)
	case silence > suspectAfter:
		l.suspect = true
		cluster.Suspect()
	}
}
