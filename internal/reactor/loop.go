// Package reactor runs event loops over non-blocking sockets, with or without TLS. It knows nothing of Redis.
//
// One goroutine runs a loop, and owns its sockets and whatever their handlers touch. Each turn it reads every ready
// socket once, lets the handlers work, and only then writes, so that one system call carries many clients' commands.
package reactor

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// ReadSize is the most that one read takes from a socket.
	ReadSize = 256 << 10
	// lingerFor is how long FlushSoon may hold bytes back.
	lingerFor = 5 * time.Millisecond
	maxEvents = 256
	maxPieces = 64
)

// poller waits for sockets. It is level-triggered.
type poller interface {
	// watch replaces what is waited for on a descriptor.
	watch(fd int, was, now interest) error
	// wait appends the ready descriptors to events. A negative timeout is none.
	wait(events []event, timeoutMillis int) ([]event, error)
	close()
}

type interest uint8

const (
	readable interest = 1 << iota
	writable
)

// event reports an error or a hang-up as readiness for both, since the next read or write says which it is.
type event struct {
	fd    int
	ready interest
}

// Worker is something that has work to do once a turn's reads are over.
type Worker interface{ Work() }

// Loop is an event loop. Only Post may be called from another goroutine.
type Loop struct {
	// Now is the time at which this turn began.
	Now time.Time
	// Pace is told of the clients' commands by their handlers.
	Pace Pace

	poller  poller
	sockets []*Socket // by descriptor
	stopped bool
	// behind says that this turn has left bytes or events in the kernel.
	behind bool
	// served counts the sockets that this turn has read or written.
	served int

	workers     []Worker
	unflushed   []*Socket
	lingering   []*Socket
	lingerUntil time.Time

	// Scratch space for one socket at a time.
	received, plaintext []byte
	pieces              [][]byte

	// A byte on the pipe wakes a loop that is asleep, so that it looks at its inbox.
	wakeRead, wakeWrite int
	mu                  sync.Mutex
	inbox               []func()
	asleep, ended       bool
}

// New makes a loop. Run starts it.
func New() (*Loop, error) {
	p, err := newPoller()
	if err != nil {
		return nil, err
	}
	return newLoop(p)
}

func newLoop(p poller) (*Loop, error) {
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		p.close()
		return nil, os.NewSyscallError("pipe", err)
	}
	unix.CloseOnExec(pipe[0])
	unix.CloseOnExec(pipe[1])
	l := &Loop{
		Now: time.Now(), poller: p, wakeRead: pipe[0], wakeWrite: pipe[1],
		received: make([]byte, ReadSize), pieces: make([][]byte, 0, maxPieces),
	}
	if err := p.watch(l.wakeRead, 0, readable); err != nil {
		l.end()
		return nil, err
	}
	return l, nil
}

// Post has the loop call f, and reports whether it will: a loop that has ended calls nothing.
func (l *Loop) Post(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return false
	}
	l.inbox = append(l.inbox, f)
	if l.asleep {
		l.asleep = false
		_, _ = unix.Write(l.wakeWrite, []byte{0}) // the pipe is open, and holds a few bytes at most
	}
	return true
}

// After has the loop call f after a while.
func (l *Loop) After(d time.Duration, f func()) { time.AfterFunc(d, func() { l.Post(f) }) }

// Every has the loop call f again and again.
func (l *Loop) Every(interval time.Duration, f func()) {
	l.After(interval, func() {
		f()
		l.Every(interval, f)
	})
}

// Schedule has the loop call w in this turn, before it writes.
func (l *Loop) Schedule(w Worker) { l.workers = append(l.workers, w) }

// Stop makes Run close every socket and return, at the end of this turn.
func (l *Loop) Stop() { l.stopped = true }

// Run turns the loop until Stop.
func (l *Loop) Run() error {
	defer l.end()
	events := make([]event, 0, maxEvents)
	for !l.stopped {
		l.keepPace()
		timeout := -1
		if len(l.lingering) > 0 {
			timeout = int(l.lingerUntil.Sub(l.Now)/time.Millisecond) + 1
		}
		if !l.fallAsleep() {
			timeout = 0
		}
		var err error
		if events, err = l.poller.wait(events[:0], timeout); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("waiting for sockets: %w", err)
		}
		l.Now, l.served, l.behind = time.Now(), len(events), len(events) >= maxEvents
		l.Pace.advance(l.Now)
		l.mu.Lock()
		l.asleep = false
		l.mu.Unlock()
		for _, e := range events {
			if e.fd == l.wakeRead {
				_, _ = unix.Read(l.wakeRead, l.received)
			} else if socket := l.sockets[e.fd]; socket != nil {
				socket.handle(e.ready)
			}
		}
		// After the events, so that none of them can be taken for a new socket with an old descriptor.
		l.callPosted(false)
		l.finishTurn()
	}
	return nil
}

// fallAsleep reports whether the inbox is empty, and if so has the next Post wake the loop.
func (l *Loop) fallAsleep() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asleep = len(l.inbox) == 0
	return l.asleep
}

func (l *Loop) callPosted(last bool) {
	l.mu.Lock()
	inbox := l.inbox
	l.inbox, l.ended = nil, last
	l.mu.Unlock()
	for _, f := range inbox {
		f()
	}
}

func (l *Loop) finishTurn() {
	if len(l.lingering) > 0 && !l.Now.Before(l.lingerUntil) {
		drain(&l.lingering, func(s *Socket) {
			s.listed = false
			if s.lingers {
				s.Flush()
			}
		})
	}
	for len(l.workers)+len(l.unflushed) > 0 {
		drain(&l.workers, Worker.Work)
		l.served += len(l.unflushed)
		drain(&l.unflushed, (*Socket).write)
	}
}

// drain empties a list that f may add to.
func drain[T any](list *[]T, f func(T)) {
	for i := 0; i < len(*list); i++ {
		f((*list)[i])
	}
	clear(*list)
	*list = (*list)[:0]
}

func (l *Loop) end() {
	l.callPosted(true)
	for _, socket := range l.sockets {
		if socket != nil {
			socket.fail(errStopped)
		}
	}
	l.poller.close()
	_ = unix.Close(l.wakeRead)
	_ = unix.Close(l.wakeWrite)
}

var errStopped = errors.New("the proxy is stopping")
