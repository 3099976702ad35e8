package blocking

import (
	"container/list"
	"math"
	"slices"
)

// order decides which waiter tries next, and when a client that waits for waiters may go on. It does no I/O, and takes no
// lock. Its callbacks must not block, or call it.
//
// Waiters that compete for a key's elements form a line. A line is due from a change of its key until a try finds
// nothing. A waiter may try when it has a line that is due, and is first in all that are.
type order struct {
	keys map[string]*key
	// deferred has the waiters that are first in one line that is due, and not in another.
	deferred map[*waiter]struct{}
}

// key is one that has a line.
type key struct {
	name  string
	lines map[rivals]*line
	// exists says that a new line starts as due, since the invalidation that came when the key was made is past.
	exists bool
	// unreachable keeps tries away from a shard that may be down, where their outcome would be unknown.
	unreachable bool
}

// rivals is what the waiters of a line have in common.
type rivals struct {
	db int
	// kind is the type of value that they wait for. It is empty for readers that are looking up a stream's end.
	kind  string
	group string
	// alone is the arrival of a waiter that takes nothing away from others.
	alone uint64
}

// lookups is the line of the readers that are looking up where a stream ends. It is never due.
var lookups = rivals{}

type line struct {
	key     *key
	rivals  rivals
	waiters list.List
	// changes counts those of the key, and emptied is that count at the start of the last try that found nothing.
	changes, emptied uint64
	// stalled says that its first waiter is slow, so that nobody else should wait for it.
	stalled  bool
	barriers []barrierPlace
}

// waiter is one blocked command.
type waiter struct {
	arrival uint64
	// lines and places have one entry for each of its keys.
	lines  []*line
	places []*list.Element
	// wake, if not nil, is called when it may try.
	wake func()
}

// barrier is a client that waits until the waiters that arrived before it have got all that they can.
type barrier struct {
	arrival uint64
	lines   []*line
	// pending counts the lines that it waits for.
	pending int
	open    func()
}

// barrierPlace is a barrier in one line, whose key had changed so often when it was put there.
type barrierPlace struct {
	*barrier
	changes uint64
}

// turn is the state of one of a waiter's keys as a try begins.
type turn struct {
	due, first, unreachable bool
	changes                 uint64
}

func (l *line) due() bool { return l.changes > l.emptied && !l.key.unreachable }

// first is nil if the line is empty.
func (l *line) first() *waiter {
	if front := l.waiters.Front(); front != nil {
		return front.Value.(*waiter)
	}
	return nil
}

func (l *line) hasBefore(arrival uint64) bool { return l.first() != nil && l.first().arrival < arrival }

// line is nil if nobody is in it.
func (o *order) line(name []byte, r rivals) *line {
	if k := o.keys[string(name)]; k != nil {
		return k.lines[r]
	}
	return nil
}

// join puts a waiter in the line of each key. First tries do not end in the order in which they began, so it may pass others.
func (o *order) join(names [][]byte, r rivals, arrival uint64) *waiter {
	if o.keys == nil {
		o.keys, o.deferred = map[string]*key{}, map[*waiter]struct{}{}
	}
	w := &waiter{arrival: arrival}
	for _, name := range names {
		k := o.keys[string(name)]
		if k == nil {
			k = &key{name: string(name), lines: map[rivals]*line{}}
			o.keys[k.name] = k
		}
		l := k.lines[r]
		if l == nil {
			l = &line{key: k, rivals: r}
			k.lines[r] = l
			if r != lookups && (k.exists || r.db != 0) {
				l.changes++
			}
		}
		ahead := l.waiters.Back()
		for ahead != nil && ahead.Value.(*waiter).arrival > arrival {
			ahead = ahead.Prev()
		}
		place := l.waiters.PushFront(w)
		if ahead != nil {
			l.waiters.MoveAfter(place, ahead)
		}
		w.lines, w.places = append(w.lines, l), append(w.places, place)
	}
	return w
}

// leave takes a waiter out of its lines, and returns the keys that have none left. It may be called again.
func (o *order) leave(w *waiter) (unused []*key) {
	lines := w.lines
	w.lines = nil
	delete(o.deferred, w)
	for i, l := range lines {
		l.stalled = l.stalled && l.first() != w
		l.waiters.Remove(w.places[i])
		if l.first() == nil {
			delete(l.key.lines, l.rivals)
		}
		if len(l.key.lines) == 0 {
			delete(o.keys, l.key.name)
			unused = append(unused, l.key)
		}
	}
	o.advance(lines...)
	return unused
}

// turns is nil unless the waiter may try now.
func (o *order) turns(w *waiter) []turn {
	if !o.mayTry(w) {
		return nil
	}
	turns := make([]turn, len(w.lines))
	for i, l := range w.lines {
		first := l.first() == w
		turns[i] = turn{due: l.due() && first, first: first, unreachable: l.key.unreachable, changes: l.changes}
	}
	return turns
}

func (o *order) mayTry(w *waiter) bool {
	leads := slices.ContainsFunc(w.lines, func(l *line) bool { return l.due() && l.first() == w })
	follows := slices.ContainsFunc(w.lines, func(l *line) bool { return l.due() && l.first() != w && !l.stalled })
	if leads && follows {
		o.deferred[w] = struct{}{}
	} else {
		delete(o.deferred, w)
	}
	return leads && !follows
}

// change makes lines due.
func (o *order) change(lines ...*line) {
	for _, l := range lines {
		l.changes++
	}
	o.advance(lines...)
}

// waiting gives the lines of a key in which waiters wait for a change.
func (k *key) waiting() (lines []*line) {
	for _, l := range k.lines {
		if l.rivals != lookups {
			lines = append(lines, l)
		}
	}
	return lines
}

// empty records that a try has found nothing in a line's key.
func (o *order) empty(l *line, t turn) {
	l.emptied, l.stalled = max(l.emptied, t.changes), false
	o.advance(l)
}

// pushed makes the lines of a key that has just been written due, and has the barriers wait for them.
func (o *order) pushed(name []byte, barriers ...*barrier) {
	k := o.keys[string(name)]
	if k == nil {
		return
	}
	k.unreachable = false
	lines := k.waiting()
	o.change(lines...)
	for _, l := range lines {
		for _, b := range barriers {
			b.await(l)
		}
	}
}

// barriersBehind gives those that wait for a waiter. If it pushes, they have to wait for that key's waiters too.
func barriersBehind(w *waiter) (barriers []*barrier) {
	for _, l := range w.lines {
		for _, place := range l.barriers {
			if place.arrival > w.arrival {
				barriers = append(barriers, place.barrier)
			}
		}
	}
	return barriers
}

// await adds a line, which may be nil, to those that the barrier waits for.
func (b *barrier) await(l *line) {
	if l == nil {
		return
	}
	place := barrierPlace{b, l.changes}
	if l.rivals == lookups {
		place.changes = math.MaxUint64
	}
	if l.holds(place) {
		l.barriers, b.lines = append(l.barriers, place), append(b.lines, l)
		b.pending++
	}
}

func (l *line) holds(place barrierPlace) bool {
	return l.emptied < place.changes && l.hasBefore(place.arrival) && (l.rivals == lookups || !l.stalled && !l.key.unreachable)
}

// stall gives up on the lines that a barrier still waits for.
func (o *order) stall(b *barrier) {
	for _, l := range b.lines {
		if slices.ContainsFunc(l.barriers, func(place barrierPlace) bool { return place.barrier == b }) {
			l.stalled = true
			o.advance(l)
		}
	}
}

// advance wakes whoever can go on now that some lines have changed.
func (o *order) advance(lines ...*line) {
	for _, l := range lines {
		l.barriers = slices.DeleteFunc(l.barriers, func(place barrierPlace) bool {
			if l.holds(place) {
				return false
			}
			place.pending--
			if place.pending == 0 {
				place.open()
			}
			return true
		})
		if w := l.first(); w != nil {
			o.offer(w)
		}
	}
	for w := range o.deferred {
		o.offer(w)
	}
}

func (o *order) offer(w *waiter) {
	if wake := w.wake; o.mayTry(w) && wake != nil {
		w.wake = nil
		wake()
	}
}
