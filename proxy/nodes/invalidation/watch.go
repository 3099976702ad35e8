package invalidation

import (
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// KeyOverhead is the memory that watching a key takes, besides its name.
	KeyOverhead = 512
	// memoryShare is the part of the proxy's memory that watches may hold: one in so many bytes.
	memoryShare = 8
	// evictionTries bounds the search for room for one key.
	evictionTries = 32
)

// entry is a key that somebody watches. The hub's lock guards it.
type entry struct {
	key      string
	watchers map[*Watch]struct{}
	// push is where the key is tracked, or is about to be.
	push *link.Push
	// arming is nil once the key is tracked.
	arming *arming
	// absent says that the key did not exist then.
	absent bool
}

// Watch is one listener's keys. It hears of each once, and must then arm it again.
type Watch struct {
	hub      *Hub
	listener Listener
	pinned   bool
	// keys is nil once the watch is closed. The hub's lock guards it.
	keys map[*entry]struct{}
}

// Watch makes a Watch whose keys the hub may give up for lack of memory, by saying that they have changed.
func (h *Hub) Watch(listener Listener) *Watch {
	return &Watch{hub: h, listener: listener, keys: map[*entry]struct{}{}}
}

// PinnedWatch makes a Watch whose memory the caller answers for.
func (h *Hub) PinnedWatch(listener Listener) *Watch {
	w := h.Watch(listener)
	w.pinned = true
	return w
}

// news is what listeners are to be told once the lock is released.
type news map[*Watch][]string

func (n news) tell() {
	for w, keys := range n {
		w.listener.Changed(keys)
	}
}

// Arm makes sure that the listener hears of the next change of each key, and then calls done. It does not block.
func (w *Watch) Arm(keys [][]byte, done func(error)) {
	h, evicted := w.hub, news{}
	m, own, waitFor := h.cluster.Map(), map[int]*arming{}, map[*arming]struct{}{}
	h.mu.Lock()
	for _, key := range keys {
		e := h.entries[string(key)]
		if _, watched := w.keys[e]; !watched {
			if w.keys == nil {
				break
			}
			if !w.pinned && !h.makeRoom(cost(key), evicted) {
				evicted[w] = append(evicted[w], string(key))
				continue
			}
			e = h.entries[string(key)] // which making room may have dropped
			if e == nil {
				shard := m.Owner(slotmap.Slot(key))
				if own[shard] == nil {
					own[shard] = &arming{done: make(chan struct{})}
				}
				e = &entry{key: string(key), watchers: map[*Watch]struct{}{}, arming: own[shard]}
				h.entries[e.key], e.arming.entries = e, append(e.arming.entries, e)
			}
			e.watchers[w], w.keys[e] = struct{}{}, struct{}{}
		}
		if e.arming != nil {
			waitFor[e.arming] = struct{}{}
		}
	}
	h.mu.Unlock()
	evicted.tell()

	if len(waitFor) == 0 {
		done(nil)
		return
	}
	for _, a := range own {
		go h.arm(a)
	}
	go func() {
		defer panics.Contain(func() { done(panics.Err) })
		for a := range waitFor {
			<-a.done
			if a.err != nil {
				done(a.err)
				return
			}
		}
		done(nil)
	}()
}

// Absent reports whether an armed key is missing, as far as the listener has been told.
func (w *Watch) Absent(key string) bool {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	e := w.hub.entries[key]
	_, watched := w.keys[e]
	return watched && e.absent
}

// Forget stops watching a key, and reports whether it was watched.
func (w *Watch) Forget(key []byte) bool {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	e := w.hub.entries[string(key)]
	_, watched := w.keys[e]
	if watched {
		w.drop(e)
	}
	return watched
}

// Close ends the watch. A call of the listener that is under way may still arrive.
func (w *Watch) Close() {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.dropAll()
	w.keys = nil
}

func cost[K string | []byte](key K) int64 { return int64(len(key)) + KeyOverhead }

// drop, dropAll and makeRoom need the hub's lock.
func (w *Watch) drop(e *entry) {
	delete(w.keys, e)
	delete(e.watchers, w)
	if len(e.watchers) == 0 {
		delete(w.hub.entries, e.key)
	}
	if !w.pinned {
		w.hub.bytes -= cost(e.key)
		w.hub.budget.Refund(cost(e.key))
	}
}

func (w *Watch) dropAll() {
	for e := range w.keys {
		w.drop(e)
	}
}

// makeRoom charges for a key. Like Redis, it gives up random others if it has to.
func (h *Hub) makeRoom(size int64, evicted news) bool {
	charge := func() bool {
		if h.bytes+size > h.budget.Capacity()/memoryShare || !h.budget.Charge(size) {
			return false
		}
		h.bytes += size
		return true
	}
	if charge() {
		return true
	}
	tries := 0
	for _, e := range h.entries {
		for w := range e.watchers {
			if !w.pinned {
				w.drop(e)
				evicted[w] = append(evicted[w], e.key)
			}
		}
		if charge() {
			return true
		}
		tries++
		if tries == evictionTries {
			break
		}
	}
	return false
}

func (h *Hub) changed(keys []resp.Value) {
	changed := news{}
	h.mu.Lock()
	for _, key := range keys {
		if e := h.entries[string(key.Bytes())]; e != nil {
			for w := range e.watchers {
				w.drop(e)
				changed[w] = append(changed[w], e.key)
			}
		}
	}
	h.mu.Unlock()
	changed.tell()
}

func (h *Hub) lost(push *link.Push) {
	var losers []*Watch
	h.mu.Lock()
	for _, e := range h.entries {
		if e.push != push {
			continue
		}
		for w := range e.watchers {
			w.dropAll()
			losers = append(losers, w)
		}
	}
	h.mu.Unlock()
	for _, w := range losers {
		w.listener.Lost()
	}
}
