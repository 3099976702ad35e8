package blocking

import (
	"container/list"
	"errors"
	"sync"
	"time"

	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// lines holds who waits for what. Only the first in a line is woken, so that one element costs one try however many
// wait for it; what that one takes is a change that wakes the next.
type lines struct {
	hub *invalidation.Hub

	// mu guards every line and waiter too.
	mu   sync.Mutex
	byID map[lineID]*line
}

// lineID names the waiters that compete for the same elements.
type lineID struct {
	key string
	// rivals is what they have in common, or the one waiter that has no rivals.
	rivals any
}

// line is a [invalidation.Listener].
type line struct {
	all    *lines
	id     lineID
	watch  *invalidation.Watch
	places list.List // of place
	armed  bool
}

type place struct {
	waiter *waiter
	key    int
}

// waiter is one blocked command.
type waiter struct {
	all     *lines
	arrived time.Time
	woken   chan struct{}
	lines   []*line
	spots   []*list.Element
	// due says which keys are worth a try.
	due     []bool
	failure error
}

// join puts a waiter in each key's line, by when it arrived. rivals is nil if it takes nothing away from others.
func (all *lines) join(keys [][]byte, rivals any, arrived time.Time) *waiter {
	w := &waiter{all: all, arrived: arrived, woken: make(chan struct{}, 1), due: make([]bool, len(keys))}
	if rivals == nil {
		rivals = w
	}
	var fresh []*line
	all.mu.Lock()
	for i, key := range keys {
		id := lineID{string(key), rivals}
		l := all.byID[id]
		if l == nil {
			l = &line{all: all, id: id}
			l.watch = all.hub.PinnedWatch(l)
			all.byID[id], fresh = l, append(fresh, l)
		}
		w.lines, w.spots = append(w.lines, l), append(w.spots, l.insert(place{w, i}))
	}
	all.mu.Unlock()
	for _, l := range fresh {
		l.arm()
	}
	return w
}

// insert needs the lock. First tries do not end in the order in which they began.
func (l *line) insert(p place) *list.Element {
	for spot := l.places.Back(); spot != nil; spot = spot.Prev() {
		if !spot.Value.(place).waiter.arrived.After(p.waiter.arrived) {
			return l.places.InsertAfter(p, spot)
		}
	}
	return l.places.PushFront(p)
}

// take gives the keys that are worth a try, in the command's order.
func (w *waiter) take() (keys []int, failure error) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	for i, due := range w.due {
		if due {
			keys, w.due[i] = append(keys, i), false
		}
	}
	return keys, w.failure
}

// putBack undoes take, for keys that were not seen to be empty.
func (w *waiter) putBack(keys []int) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	for _, i := range keys {
		w.due[i] = true
	}
	w.wake()
}

func (w *waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// leave hands the tries that the waiter has not made to whoever is next.
func (w *waiter) leave() {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	for i, l := range w.lines {
		l.places.Remove(w.spots[i])
	}
	for i, l := range w.lines {
		if l.places.Len() == 0 {
			l.watch.Close()
			delete(w.all.byID, l.id)
		} else if w.due[i] && l.armed {
			l.wakeFirst()
		}
	}
}

// wakeFirst needs the lock.
func (l *line) wakeFirst() {
	if first := l.places.Front(); first != nil {
		p := first.Value.(place)
		p.waiter.due[p.key] = true
		p.waiter.wake()
	}
}

func (l *line) Changed([]string) { l.arm() }
func (l *line) Lost()            { l.arm() }

// arm watches the key, and only then has it tried, so that no change falls between the two. That also keeps tries
// away from a shard that is down.
func (l *line) arm() {
	l.all.mu.Lock()
	l.armed = false
	l.all.mu.Unlock()
	l.watch.Arm([][]byte{[]byte(l.id.key)}, func(err error) {
		if unserved(err) {
			l.arm()
			return
		}
		if refusedForNow(err) {
			time.AfterFunc(refusalPause, l.arm)
			return
		}
		l.all.mu.Lock()
		defer l.all.mu.Unlock()
		if l.armed = err == nil; l.armed {
			// A pop that is under way when its node dies has an unknown outcome, so none is sent in vain.
			if !l.watch.Absent(l.id.key) {
				l.wakeFirst()
			}
			return
		}
		for spot := l.places.Front(); spot != nil; spot = spot.Next() {
			w := spot.Value.(place).waiter
			w.failure = err
			w.wake()
		}
	})
}

// unserved reports whether err is a slot that has been down for the proxy's timeout. A blocked command outlasts that.
func unserved(err error) bool {
	_, refused := errors.AsType[*link.LoginError](err)
	return err != nil && !refused && nodes.NotRun(err)
}
