package session

import (
	"slices"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/slotmap"
)

// An invalidation must come before any reply that shows a later write, and after any that shows its key's old value.
// Replies and invalidations come on different links, so their order is not known. A reply therefore waits until its
// node's earlier invalidations are here, and those go ahead of all replies, and again behind each that has their key.

// invalidation is one that has yet to be placed among the replies.
type invalidation struct {
	frame []byte
	// hashes stand for its keys. A flush has none.
	hashes []uint64
}

// InvalidateEarly sends an invalidation of some keys, or of all if there are none, to a RESP3 client.
func (s *Session) InvalidateEarly(frame []byte, keys []string) {
	news := invalidation{frame: append([]byte{byte(resp.Push)}, frame[1:]...)}
	for _, key := range keys {
		news.hashes = appendHashes(news.hashes, [][]byte{[]byte(key)})
	}
	p := &s.pushes
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.proto != resp.RESP3 {
		return
	}
	p.earlyBytes += len(frame)
	p.overflowed = p.overflowed || p.earlyBytes > maxPushed
	if !p.overflowed {
		p.early = append(p.early, news)
	}
	s.postPushes()
}

// match reports whether the invalidation is about any of a command's keys, and whether it is about all of them.
func (news invalidation) match(hashes []uint64) (some, all bool) {
	matches := 0
	for _, hash := range hashes {
		if news.hashes == nil || slices.Contains(news.hashes, hash) {
			matches++
		}
	}
	return matches > 0, matches == len(hashes)
}

// place needs no copy ahead of a first reply that shows nothing but the invalidation's own keys.
func (s *Session) place(news invalidation) {
	ahead, first := true, true
	var followed *scatter // whose parts have one reply
	for r := s.head; r != nil; r = r.next {
		if r.command == nil || r.slot == planner.NoSlot {
			continue
		}
		some, all := news.match(r.keyHashes())
		if some && (r.scatter == nil || r.scatter != followed) {
			followed = r.scatter
			r.trailer = append(r.trailer, news.frame...)
			s.heldBytes += len(news.frame)
		}
		if first && some && all && r.scatter == nil {
			ahead = false
		}
		first = false
	}
	if t := s.task; t != nil && t.running && !t.blocking && t.call != nil {
		some, all := news.match(appendHashes(nil, keysOf(t.call)))
		if some || all && t.call.Command.Write { // FLUSHALL has no keys
			s.pushes.afterReply.Append(news.frame)
			ahead = !all
		}
	}
	if ahead {
		s.socket.Out.Append(news.frame)
	}
}

func keysOf(call *client.Call) [][]byte {
	keys := slices.Clip(call.Route.Keys)
	for _, queued := range call.Queued {
		keys = append(keys, queued.Route.Keys...)
	}
	return keys
}

// ordersInvalidations reports whether the client's replies wait for invalidations.
func (s *Session) ordersInvalidations() bool {
	return s.client.Tracking.Tracker != nil && s.client.Login.Proto == resp.RESP3
}

// finishInOrder finishes a request that a node has answered.
func (s *Session) finishInOrder(r *request) {
	if !s.ordersInvalidations() || r.slot == planner.NoSlot {
		r.finish()
		return
	}
	s.client.Tracking.Tracker.Sync(r.addr, func() {
		s.host.loop.Post(func() {
			r.finish()
			s.wake()
		})
	})
}

// awaitInvalidations is finishInOrder for a task.
func (s *Session) awaitInvalidations(run *engine.Run, call *client.Call) {
	if !s.ordersInvalidations() {
		return
	}
	m := s.host.Nodes.Map()
	read := make([]bool, len(m.Shards()))
	for _, key := range keysOf(call) {
		if owner := m.Owner(slotmap.Slot(key)); owner >= 0 {
			read[owner] = true
		}
	}
	all := call.Command.AllKeys || slices.ContainsFunc(call.Queued, func(c *client.Call) bool { return c.Command.AllKeys })
	_ = run.Await(func(wake func()) { // it fails only when the proxy stops
		var left atomic.Int64
		synced := func() {
			if left.Add(-1) == 0 {
				wake()
			}
		}
		left.Add(1)
		for i, shard := range m.Shards() {
			if all || read[i] {
				left.Add(1)
				s.client.Tracking.Tracker.Sync(shard.Primary.Addr, synced)
			}
		}
		synced()
	})
}
