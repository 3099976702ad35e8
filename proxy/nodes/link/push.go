package link

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
)

// ErrNoMemory ends a link on which a message came that there is no room for.
var ErrNoMemory = errors.New("the proxy has no memory for a message")

// overhead is about the memory of a link's buffers and goroutines.
const overhead = 40 << 10

// fence ends each batch, because a subscribing command has a reply only if it fails. Every user may send it, and no
// command that is sent here has a map as its reply.
var fence = resp.Command("HELLO")

// Push is a RESP3 link on which a node sends messages unasked. It never interprets them, and never reconnects. Any
// goroutine may use it.
type Push struct {
	conn    *Stream
	timeout time.Duration

	// writing keeps batches whole, and in the order of awaiting.
	writing sync.Mutex

	mu       sync.Mutex
	awaiting []pushBatch
	// failure is set before ended is closed.
	failure error
	ended   chan struct{}
}

// pushBatch is commands that wait for their replies.
type pushBatch struct {
	answer chan []resp.Value
	each   func(i int, reply resp.Value)
}

// OpenPush makes a link, which needs Listen.
func (d *Dialer) OpenPush(ctx context.Context, addr string, identity Identity) (*Push, error) {
	return d.OpenPushAs(ctx, addr, Login{Identity: identity})
}

// OpenPushAs is OpenPush for a link that may have a name.
func (d *Dialer) OpenPushAs(ctx context.Context, addr string, login Login) (*Push, error) {
	login.Proto, login.Keyless = resp.RESP3, true
	conn, err := d.Open(ctx, addr, login)
	if err != nil {
		return nil, err
	}
	conn.Patient(true)
	return &Push{conn: conn, timeout: d.Timeout(), ended: make(chan struct{})}, nil
}

// Listen gives each message to receive, in order, until the link ends, and returns the reason. A message that came
// before a reply has been received by the time Do returns that reply.
func (l *Push) Listen(budget *memory.Budget, receive func(message resp.Value)) error {
	budget.ForceCharge(overhead)
	defer budget.Refund(overhead)
	var (
		replies []resp.Value
		charged int64
	)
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
			err = panics.Try(func() error {
				replies = l.take(value, replies, receive)
				return nil
			})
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

func (l *Push) nextBatch() pushBatch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.awaiting) == 0 {
		return pushBatch{}
	}
	return l.awaiting[0]
}

// take deals with one value, and returns the replies so far of the batch under way.
func (l *Push) take(value resp.Value, replies []resp.Value, receive func(message resp.Value)) []resp.Value {
	switch value.Kind() {
	case resp.Push:
		receive(value)
		return replies
	case resp.Map:
		l.mu.Lock()
		defer l.mu.Unlock()
		l.awaiting[0].answer <- replies
		l.awaiting = l.awaiting[1:]
		return nil
	default:
		if each := l.nextBatch().each; each != nil {
			each(len(replies), value)
		}
		return append(replies, value)
	}
}

// Do sends commands and gives the replies that are no messages. Its error is a [Error], after which the
// link is closed.
func (l *Push) Do(commands ...[][]byte) ([]resp.Value, error) { return l.DoEach(nil, commands...) }

// DoEach is Do, and has Listen give each reply to each: after the messages that came before it, and before the later ones.
func (l *Push) DoEach(each func(i int, reply resp.Value), commands ...[][]byte) ([]resp.Value, error) {
	answer := make(chan []resp.Value, 1)
	l.writing.Lock()
	l.mu.Lock()
	l.awaiting = append(l.awaiting, pushBatch{answer, each})
	l.mu.Unlock()
	for _, command := range commands {
		l.conn.Send(command)
	}
	l.conn.Send(fence)
	err := l.conn.Flush()
	l.writing.Unlock()
	if err != nil {
		return nil, l.conn.Fail(err)
	}
	select {
	case replies := <-answer:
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
