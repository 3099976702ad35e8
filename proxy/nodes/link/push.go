package link

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
)

// ErrNoMemory ends a link on which a message came that there is no room for.
var ErrNoMemory = errors.New("the proxy has no memory for a message")

// pushOverhead is about the memory of a Push's buffers and goroutines.
const pushOverhead = 40 << 10

// Push is a RESP3 link on which a node sends messages unasked. It never interprets them, and never reconnects. Any
// goroutine may use it.
type Push struct {
	conn    *Stream
	timeout time.Duration

	// writing keeps batches whole, and in the order of awaiting.
	writing sync.Mutex

	mu       sync.Mutex
	awaiting []*batch
	// failure is set before ended is closed.
	failure error
	ended   chan struct{}
}

// OpenPush makes a link, which needs Listen. Of the login only Identity and Name count.
func (d *Dialer) OpenPush(ctx context.Context, addr string, login Login) (*Push, error) {
	conn, err := d.Open(ctx, addr, Login{Identity: login.Identity, Name: login.Name, Proto: resp.RESP3, Keyless: true})
	if err != nil {
		return nil, err
	}
	conn.stream.endless = true
	return &Push{conn: conn, timeout: d.Timeout(), ended: make(chan struct{})}, nil
}

// Listen gives each message to receive, in order, until the link ends, and returns the reason. A message that came
// before a reply has been received by the time Do returns that reply.
func (l *Push) Listen(budget *memory.Budget, receive func(message resp.Value)) error {
	budget.ForceCharge(pushOverhead)
	defer budget.Refund(pushOverhead)
	var charged int64
	grow := func(n int) error {
		const uncounted = 16 << 10
		if n > uncounted {
			if !budget.Charge(int64(n)) {
				return ErrNoMemory
			}
			charged += int64(n)
		}
		return nil
	}
	for {
		value, err := l.conn.Value(grow)
		if err == nil {
			err = l.take(value, receive)
		}
		if err != nil {
			l.failure = l.conn.Fail(err)
			close(l.ended)
		}
		if charged > 0 {
			budget.Refund(charged)
			charged = 0
		}
		if err != nil {
			return err
		}
	}
}

func (l *Push) take(value resp.Value, receive func(message resp.Value)) (err error) {
	defer panics.Catch(&err)
	return distribute(value, receive, l)
}

func (l *Push) oldestBatch() *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.awaiting) == 0 {
		return nil
	}
	return l.awaiting[0]
}

func (l *Push) finishOldest() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaiting[0].Receive(nil, true, "")
	l.awaiting = slices.Delete(l.awaiting, 0, 1)
}

// Do sends commands and gives the replies that are no messages. Its error is an [Error], after which the
// link is closed.
func (l *Push) Do(commands ...resp.Args) ([]resp.Value, error) { return l.DoEach(nil, commands...) }

// DoEach is Do, and has Listen give each reply to each: after the messages that came before it, and before the later ones.
func (l *Push) DoEach(each func(i int, reply resp.Value), commands ...resp.Args) ([]resp.Value, error) {
	answered := make(chan []resp.Value, 1)
	sent := &batch{each: each, done: func(replies []resp.Value, _ error) { answered <- replies }}
	l.writing.Lock()
	l.mu.Lock()
	l.awaiting = append(l.awaiting, sent)
	l.mu.Unlock()
	for _, command := range commands {
		l.conn.Send(command)
	}
	l.conn.Send(batchEnd)
	err := l.conn.Flush()
	l.writing.Unlock()
	if err != nil {
		return nil, l.conn.Fail(err)
	}
	select {
	case replies := <-answered:
		return replies, nil
	case <-l.ended:
		return nil, l.failure
	case <-time.After(l.timeout):
		return nil, l.conn.Fail(os.ErrDeadlineExceeded)
	}
}

// Ended is closed when Listen is about to return.
func (l *Push) Ended() <-chan struct{} { return l.ended }

// Close ends the link. It may be called more than once.
func (l *Push) Close() { l.conn.Close() }
