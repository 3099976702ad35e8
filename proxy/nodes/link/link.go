// Package link is the connections to the nodes: those that an event loop shares among its clients or lends to one
// (Link), those for large values (Stream), and those for messages (Push). It never sends anything twice.
package link

import (
	"errors"
	"fmt"
	"time"

	"github.com/bitspan/bitspan/internal/buffer"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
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
	// maxEarly bounds what is kept of an error that is skipped.
	maxEarly = 1 << 10
)

var (
	errClosed  = errors.New("it closed the connection")
	errDeposed = errors.New("it does not answer, and a replica has taken over")
	errIdle    = errors.New("the link was idle")
	errUnasked = errors.New("it sent a reply that was not asked for")
)

// Waiter is whoever has sent a request. It gets either its whole reply, or Lost after any part of it.
type Waiter interface {
	// Receive gets a piece of the reply, which is valid only during the call. early is the first error among the
	// replies that come before its own, if there was one.
	Receive(piece []byte, last bool, early resp.Error)
	// Lost gets an [Error] or a [LoginError].
	Lost(err error)
}

type exchange struct {
	waiter Waiter
	// skipReplies counts the replies to drop before the one that the waiter gets.
	skipReplies int
	// end is where the request ends in the link's stream. A node runs nothing that it has not read to the end.
	end int64
}

// Link is one connection to a node. It belongs to its loop.
type Link struct {
	// Reads counts reads for the link's user, who may reset it.
	Reads int

	pool  *Pool
	login Login
	// group is nil for a private link.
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
	// spoke is when the node last sent anything, and answered says that it has since the link was last lent.
	spoke    time.Time
	answered bool
	// writingFirst says that the oldest request has not left whole, so that taking more of it is a sign of life.
	writingFirst bool

	scanner resp.Scanner
	partial []byte // an unfinished length line
	early   []byte // the first error among the replies that are skipped
	inEarly bool
	// listener is nil unless the link takes messages.
	listener *listener
}

// Addr is the node's address.
func (l *Link) Addr() string { return l.addr }

// ToReplica reports whether the link was made for reads from a replica.
func (l *Link) ToReplica() bool { return l.login.Replica }

// Ready reports whether a request would be written at once.
func (l *Link) Ready() bool { return l.socket != nil && !l.suspect }

// Suspect reports whether the node has been silent for too long.
func (l *Link) Suspect() bool { return l.suspect }

// Busy reports whether a request awaits its reply.
func (l *Link) Busy() bool { return l.first < len(l.pending) }

// Announced is the bytes that are yet to come of the string that is being received.
func (l *Link) Announced() int { return l.scanner.Announced() }

// Written is the number of bytes that have left.
func (l *Link) Written() int64 {
	if l.socket == nil {
		return 0
	}
	return l.socket.Taken
}

// Silence is how long a request has waited for a sign of life.
func (l *Link) Silence() time.Duration { return l.pool.loop.Now.Sub(l.heard) }

// AnsweredWithin reports whether the node has lately sent anything.
func (l *Link) AnsweredWithin(d time.Duration) bool { return l.pool.loop.Now.Sub(l.spoke) < d }

// connect runs on a goroutine of its own. Requests that were queued before the proxy was cut off must not go out after it
// has come back, so it fails if there have been further losses.
func (l *Link) connect(losses uint64) {
	pool := l.pool
	var socket *reactor.Socket
	conn, err := pool.dialer.connect(pool.ctx, l.addr, l.login, reactor.Wrap)
	if err == nil && pool.dialer.losses(l.addr, l.login) != losses {
		_ = conn.Close()
		err = errLostPlace
	}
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
		l.socket, l.spoke = socket, pool.loop.Now
		if l.group != nil {
			delete(l.group.unreachable, l.addr)
		}
		socket.Start(pool.loop, l)
		if !l.closed {
			l.revive()
		}
	})
	if !posted {
		socket.Close()
	}
}

func (l *Link) revive() {
	l.heard, l.suspect = l.pool.loop.Now, false
	if l.held.Len() > 0 {
		l.socket.Out.Take(&l.held)
		l.socket.Flush()
	}
}

// Received hands each reply to its waiter.
func (l *Link) Received(data []byte) {
	l.spoke, l.answered = l.pool.loop.Now, true
	l.revive()
	if len(l.partial) > 0 {
		data, l.partial = append(l.partial, data...), nil
	}
	for len(data) > 0 {
		starts := l.scanner.Idle()
		n, last, err := l.scanner.Scan(data)
		switch {
		case err != nil:
			l.Failed(err)
		case l.listener != nil:
			l.hear(data[:n], last)
		case !l.Busy():
			l.Failed(errUnasked)
		case l.pending[l.first].skipReplies > 0:
			l.inEarly = l.inEarly || starts && l.early == nil && resp.Kind(data[0]) == resp.SimpleError
			l.skipReply(&l.pending[l.first], data[:n], last)
		case last && l.pending[l.first].end > l.socket.Taken:
			l.Failed(fmt.Errorf("it rejected a request half way: %q", data[:min(n, maxEarly)]))
		case n > 0:
			l.deliver(&l.pending[l.first], data[:n], last)
		}
		if l.closed {
			return
		}
		data = data[n:]
		if !last {
			l.partial = append(l.partial, data...)
			break
		}
	}
	l.writingFirst = l.Busy() && l.pending[l.first].end > l.socket.Taken
}

func (l *Link) skipReply(oldest *exchange, piece []byte, last bool) {
	if l.inEarly {
		l.early = append(l.early, piece[:min(len(piece), maxEarly-len(l.early))]...)
	}
	if last {
		l.inEarly = false
		oldest.skipReplies--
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
	if l.writingFirst && l.Busy() {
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
	l.pool.forget(l)
	var taken int64
	if l.socket != nil {
		taken = l.socket.Taken
		l.socket.Abort()
	}
	l.held.Reset()

	lost := l.pending[l.first:]
	l.pending, l.first = nil, 0
	_, refused := errors.AsType[*LoginError](cause)
	l.pool.Ended(l, !refused && !errors.Is(cause, errIdle) && !errors.Is(cause, errTakenBack))
	if l.pinned() {
		l.group.lostPinned(l, refused)
	}
	if len(lost) > 0 && !refused && !errors.Is(cause, errIdle) {
		l.pool.dialer.topology.Suspect()
	}
	for _, e := range lost {
		if refused {
			e.waiter.Lost(cause)
		} else {
			e.waiter.Lost(&Error{Addr: l.addr, Sent: e.end <= taken, Err: cause})
		}
	}
}

// check ends a link that has been idle or silent for too long.
func (l *Link) check(now time.Time) {
	dialer, silence := l.pool.dialer, now.Sub(l.heard)
	switch {
	case !l.Busy():
		if l.pinned() {
			l.keepAlive(silence)
		} else if silence > idleLife {
			l.Failed(errIdle)
		}
	case silence > dialer.Timeout() || l.ToReplica() && !l.login.Patient && silence > replicaTimeout:
		l.Failed(ErrSilent)
	case dialer.Deposed(l.addr, l.heard):
		l.Failed(errDeposed)
	case silence > suspectAfter:
		l.suspect = true
		dialer.topology.Suspect()
	}
}
