package blocking

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
)

// barrierPatience is how long a client waits for waiters to be served. One of them may need a shard that is down.
const barrierPatience = time.Second

// Waiters is the blocked commands of one proxy. It learns of this proxy's pushes from the sessions, and of all others
// from the hub. Any goroutine may use it.
type Waiters struct {
	hub      *invalidation.Hub
	arrivals atomic.Uint64
	// count keeps commands from the lock while nobody waits.
	count atomic.Int64

	mu sync.RWMutex
	order
	watchers map[*key]*watcher
}

// NewWaiters makes an empty Waiters.
func NewWaiters(hub *invalidation.Hub) *Waiters {
	return &Waiters{hub: hub, watchers: map[*key]*watcher{}}
}

// mayPush reports whether a command can give a key something that is waited for. Redis flags those that add data, and
// RENAME adds none.
func mayPush(c *planner.Command) bool { return c.DenyOOM || c.Class == planner.ClassAllOrNothing }

// Awaited gives a copy of those of a command's keys that it may push to, and that somebody waits for.
func (ws *Waiters) Awaited(command *planner.Command, args, keys [][]byte) (awaited [][]byte) {
	if !command.Write || ws.count.Load() == 0 || !mayPush(command) {
		return nil
	}
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	if !slices.ContainsFunc(keys, func(name []byte) bool { return ws.keys[string(name)] != nil }) {
		return nil
	}
	for _, name := range command.WrittenKeys(args, keys) {
		if ws.keys[string(name)] != nil {
			awaited = append(awaited, slices.Clone(name))
		}
	}
	return awaited
}

// AwaitedBy is Awaited for a call or a transaction. A command that blocks sees to its own push.
func (ws *Waiters) AwaitedBy(call *client.Call) (awaited [][]byte) {
	for each := range call.All {
		if !each.Command.Blocking || each.InTransaction {
			awaited = append(awaited, ws.Awaited(each.Command, each.Args, each.Route.Keys)...)
		}
	}
	return awaited
}

// BeforePush reports whether a push has to wait for readers that are looking up where its streams end, and if so calls
// open later, from any goroutine. A node that has been busy does not read its links in the order of their writing.
func (ws *Waiters) BeforePush(keys [][]byte, open func()) (waits bool) {
	b := &barrier{arrival: ws.arrivals.Add(1), open: open}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, name := range keys {
		b.await(ws.line(name, lookups))
	}
	return b.pending > 0
}

// AfterPush waits until the waiters for some keys have taken what was pushed there, and so on along a chain of moves.
// It gives up the plan's hold.
func (ws *Waiters) AfterPush(run *engine.Run, keys [][]byte) {
	if len(keys) == 0 || run.Explaining() {
		return
	}
	run.Release()
	ws.awaitBarrier(run, ws.arrivals.Add(1), func(b *barrier) {
		for _, name := range keys {
			ws.pushed(name, b)
		}
	})
}

// awaitBarrier waits at a new barrier. place is called under the lock, to give the barrier its lines.
func (ws *Waiters) awaitBarrier(run *engine.Run, arrival uint64, place func(*barrier)) {
	b := &barrier{arrival: arrival}
	impatience := time.AfterFunc(barrierPatience, func() { ws.locked(func() { ws.stall(b) }) })
	defer impatience.Stop()
	_ = run.Await(func(wake func()) { // it fails only with the plan's further steps
		ws.mu.Lock()
		defer ws.mu.Unlock()
		b.open = wake
		b.pending++ // so that it does not open before it has all its lines
		place(b)
		b.pending--
		if b.pending == 0 {
			wake()
		}
	})
}

func (ws *Waiters) locked(f func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	f()
}

// contested gives the indexes of the keys for which an earlier rival waits.
func (ws *Waiters) contested(keys [][]byte, r rivals, arrival uint64) (indexes []int) {
	if ws.count.Load() == 0 || r.alone != 0 {
		return nil
	}
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	for i, name := range keys {
		if l := ws.line(name, r); l != nil && l.hasBefore(arrival) && !l.stalled && !l.key.unreachable {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// enter is join, and has the keys watched.
func (ws *Waiters) enter(keys [][]byte, r rivals, arrival uint64) *waiter {
	var fresh []*watcher
	ws.mu.Lock()
	w := ws.join(keys, r, arrival)
	ws.count.Add(int64(len(keys)))
	for _, l := range w.lines {
		if r != lookups && ws.watchers[l.key] == nil {
			watcher := &watcher{waiters: ws, key: l.key}
			watcher.watch = ws.hub.PinnedWatch(watcher)
			ws.watchers[l.key], fresh = watcher, append(fresh, watcher)
		}
	}
	ws.mu.Unlock()
	for _, watcher := range fresh {
		watcher.arm()
	}
	return w
}

// exit undoes enter. It may be called again.
func (ws *Waiters) exit(w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.count.Add(-int64(len(w.lines)))
	for _, k := range ws.leave(w) {
		if watcher := ws.watchers[k]; watcher != nil {
			watcher.watch.Close()
			delete(ws.watchers, k)
		}
	}
}

// next gives a waiter's turns if it may try now, or why one of its keys cannot be watched.
func (ws *Waiters) next(w *waiter) ([]turn, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, l := range w.lines {
		if err := ws.watchers[l.key].failure; err != nil {
			return nil, err
		}
	}
	return ws.turns(w), nil
}

// watcher is the [invalidation.Listener] of one key.
type watcher struct {
	waiters *Waiters
	key     *key
	watch   *invalidation.Watch
	// failure ends the key's waiters. It needs the lock.
	failure error
}

func (w *watcher) Changed([]string) { w.arm() }

func (w *watcher) Lost() {
	w.suspend()
	w.arm()
}

func (w *watcher) suspend() {
	w.waiters.locked(func() {
		w.key.unreachable = true
		w.waiters.advance(w.key.waiting()...)
	})
}

// arm watches the key, and only then has it tried, so that no change falls between the two.
func (w *watcher) arm() {
	w.watch.Arm([][]byte{[]byte(w.key.name)}, func(err error) {
		if transient(err) {
			w.suspend()
			time.AfterFunc(retryPause, w.arm)
			return
		}
		ws := w.waiters
		ws.mu.Lock()
		defer ws.mu.Unlock()
		// A pop that is under way when its node dies has an unknown outcome, so none is sent in vain.
		w.failure, w.key.unreachable, w.key.exists = err, false, !w.watch.Absent(w.key.name)
		for _, l := range w.key.waiting() {
			// The hub looks only in database 0. A failure reaches each waiter as it becomes the first.
			if w.key.exists || l.rivals.db != 0 || err != nil {
				l.changes++
			}
			ws.advance(l)
		}
	})
}
