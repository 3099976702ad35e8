package tracking

import (
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
)

// tracker sends one client's invalidations. It is a [client.Tracker] and a [invalidation.Listener].
type tracker struct {
	*invalidation.Watch
	hub     *invalidation.Hub
	client  *client.Client
	clients *client.Registry
	// remote is nil unless the invalidations go to a client of another proxy.
	remote atomic.Pointer[outbox]

	// broadcast is nil outside BCAST mode. Only the client's handlers use it.
	broadcast *broadcast
}

// Writing invalidates at once what the client itself writes. The node's word comes on another link, and a client that
// reads its cache next would get the old value.
func (t *tracker) Writing(keys [][]byte, unarmed bool) {
	// On another connection, nothing would hold the message back until the write is done.
	if t.client.Details().Redirect != 0 {
		return
	}
	var stale []string
	for _, key := range keys {
		if t.Forget(key) || unarmed {
			stale = append(stale, string(key))
		}
	}
	if details := t.client.Details(); len(stale) > 0 && details.Proto == resp.RESP3 {
		t.client.Invalidate(append(frame(2, "invalidate"), frame(len(stale), stale...)...))
	}
}

// Sync does not wait for invalidations that go to another connection, whose order the client cannot see.
func (t *tracker) Sync(addr string, done func()) {
	if details := t.client.Details(); details.Redirect == 0 {
		t.hub.Sync(addr, details.Tracking == client.TrackBroadcast, done)
	} else {
		done()
	}
}

func (t *tracker) Changed(keys []string) {
	if len(keys) > 0 {
		t.send(keys)
	}
}

func (t *tracker) Lost() { t.send(nil) }

// send invalidates some keys, or all if there are none.
func (t *tracker) send(keys []string) {
	defer panics.Contain(t.client.Kill)
	own := t.client.Details()
	lost := func() {
		if own.Proto == resp.RESP3 {
			t.client.Invalidate(resp.AppendInt(frame(2, "tracking-redir-broken"), own.Redirect))
		}
	}
	switch remote := t.remote.Load(); {
	case own.Tracking == client.TrackingOff:
	case own.Redirect == 0:
		invalidate(t.client, keys, false)
	case remote != nil:
		remote.send(keys, lost)
	default:
		if to := t.clients.Get(own.Redirect); to != nil {
			invalidate(to, keys, true)
		} else {
			lost()
		}
	}
}

func invalidate(to *client.Client, keys []string, redirected bool) {
	appendKeys := func(b []byte, proto resp.Proto) []byte {
		if keys == nil {
			return proto.AppendNull(b)
		}
		return append(b, frame(len(keys), keys...)...)
	}
	switch details := to.Details(); {
	case details.Proto == resp.RESP3:
		to.InvalidateEarly(appendKeys(frame(2, "invalidate"), resp.RESP3), keys)
	case redirected && details.Subscribed():
		to.Invalidate(appendKeys(frame(3, "message", "__redis__:invalidate"), resp.RESP2))
	}
}

// frame starts an array with some words.
func frame(length int, words ...string) []byte {
	b := resp.AppendArray(nil, length)
	for _, word := range words {
		b = resp.AppendBulkString(b, word)
	}
	return b
}
