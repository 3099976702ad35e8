package tracking

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

const (
	errNoTarget = resp.Error("ERR The client ID you want redirect to does not exist")
	// maxUnsent is the bytes of keys that may wait for another proxy. A flush takes the place of more.
	maxUnsent   = 1 << 20
	resendPause = 100 * time.Millisecond
)

// notice tells another proxy of the invalidations for one of its clients. The answer is whether that client exists.
type notice struct {
	Target int64
	Keys   []string
	Flush  bool
}

type notices = *peers.Topic[notice, bool]

func newNotices(network *peers.Network, clients *client.Registry) notices {
	return peers.NewTopic(network, "invalidate", func(_ context.Context, n notice) (bool, error) {
		to := clients.Get(n.Target)
		if to != nil && (n.Flush || len(n.Keys) > 0) {
			invalidate(to, n.Keys, true)
		}
		return to != nil, nil
	})
}

// locate finds the target of a REDIRECT. The outbox is nil for a client of this proxy.
func (t *tracking) locate(ctx context.Context, id int64) (*outbox, error) {
	if t.clients.Get(id) != nil {
		return nil, nil
	}
	answers, err := t.notices.AskOthers(ctx, notice{Target: id})
	if err != nil {
		return nil, err
	}
	for proxy, has := range answers {
		if has {
			return &outbox{notices: t.notices, proxy: proxy, unsent: notice{Target: id}}, nil
		}
	}
	return nil, errNoTarget
}

// outbox takes one tracker's invalidations to a client of another proxy, in order. Any goroutine may use it.
type outbox struct {
	notices notices
	proxy   uint64

	mu              sync.Mutex
	unsent          notice
	size            int
	sending, broken bool
}

// send invalidates some keys, or all if there are none. lost is called if the target has gone. It does not block.
func (o *outbox) send(keys []string, lost func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.broken {
		lost()
		return
	}
	o.add(keys)
	if !o.sending {
		o.sending = true
		go o.drain(lost)
	}
}

// add needs the lock.
func (o *outbox) add(keys []string) {
	for _, key := range keys {
		o.size += len(key) + 16
	}
	o.unsent.Flush = o.unsent.Flush || keys == nil || o.size > maxUnsent
	if o.unsent.Flush {
		o.unsent.Keys = nil
	} else {
		o.unsent.Keys = append(o.unsent.Keys, keys...)
	}
}

func (o *outbox) drain(lost func()) {
	for {
		o.mu.Lock()
		next := o.unsent
		o.unsent, o.size = notice{Target: next.Target}, 0
		more := !o.broken && (next.Flush || next.Keys != nil)
		o.sending = more
		o.mu.Unlock()
		if !more {
			return
		}
		exists, err := o.notices.Ask(context.Background(), o.proxy, next)
		again := err != nil && !errors.Is(err, peers.ErrGone)
		o.mu.Lock()
		o.broken = !again && !exists
		if o.broken {
			lost()
		} else if again {
			o.add(next.Keys)
		}
		o.mu.Unlock()
		if again {
			time.Sleep(resendPause)
		}
	}
}

// isBroken may be called on nil, which stands for a target in this proxy that has gone.
func (o *outbox) isBroken() bool {
	if o == nil {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.broken
}
