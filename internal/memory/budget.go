// Package memory keeps the whole process inside --memory. It counts what
// client traffic, plans and the cache hold, and decides who waits or gives
// way. It never takes memory back from whoever is using it.
package memory

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bitspan/bitspan/internal/pause"
)

const (
	// baseHeadroom and a sixteenth of the limit are never handed out. They
	// are for code, stacks, garbage and spare buffers.
	baseHeadroom = 24 << 20
	// tightFor is how long Tight stays true after a refused charge.
	tightFor = time.Second
)

// Budget shares out a process's memory. Any goroutine may use it.
type Budget struct {
	limit int64
	// capacity is what may be handed out in all. Plans and the cache together
	// get no more than share, so that some is always left for client traffic.
	capacity, share int64

	// used is traffic, plans and cache together. Charges add to it without mu.
	used    atomic.Int64
	waiting atomic.Bool
	refused atomic.Pointer[time.Time]
	shrink  atomic.Pointer[func(int64)]

	mu           sync.Mutex
	plans, cache int64
	queue        []*waiter

	buffers buffers
}

// New makes a budget for a process that may hold limit bytes in all.
func New(limit int64) *Budget {
	capacity := limit - min(baseHeadroom+limit/16, limit/2)
	return &Budget{limit: limit, capacity: capacity, share: capacity / 4 * 3}
}

// Usage is a snapshot of a budget, in bytes.
type Usage struct {
	Limit, Traffic, Plans, Cache int64
	// Waiting is the number of plans that wait for memory.
	Waiting int
}

// Usage reports who holds what.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Usage{b.limit, b.used.Load() - b.plans - b.cache, b.plans, b.cache, len(b.queue)}
}

// Capacity is the most that charges can ever add up to.
func (b *Budget) Capacity() int64 { return b.capacity }

// Share is the most that plans and the cache can ever hold together.
func (b *Budget) Share() int64 { return b.share }

// Charge counts n bytes of client traffic, if they fit once the cache has
// given way. It never waits for a plan or a client.
func (b *Budget) Charge(n int64) bool {
	if b.take(n) {
		return true
	}
	if n <= b.capacity {
		b.shrinkCache(b.used.Load() + n - b.capacity)
		if b.take(n) {
			return true
		}
	}
	b.refused.Store(new(time.Now()))
	return false
}

// ForceCharge counts n bytes of client traffic that cannot be refused.
func (b *Budget) ForceCharge(n int64) {
	if !b.Charge(n) {
		b.used.Add(n)
	}
}

// Refund gives back bytes that Charge or ForceCharge counted.
func (b *Budget) Refund(n int64) {
	b.used.Add(-n)
	if b.waiting.Load() {
		b.settle(0, 0)
	}
}

// Tight reports whether client traffic is in someone's way: a charge was
// refused lately, or the next plan waits for nothing but client buffers.
func (b *Budget) Tight() bool {
	if at := b.refused.Load(); at != nil && time.Since(*at) < tightFor {
		return true
	}
	if !b.waiting.Load() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.queue) > 0 && b.plans+b.cache+b.queue[0].n <= b.share
}

func (b *Budget) take(n int64) bool {
	for {
		used := b.used.Load()
		if n > b.capacity-used {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// takeShare needs mu. It adds n to holder, which is plans or cache.
func (b *Budget) takeShare(holder *int64, n int64) bool {
	if n > b.share-b.plans-b.cache || !b.take(n) {
		return false
	}
	*holder += n
	return true
}

// shortfall needs mu. It is how much must be freed before a plan can have n.
func (b *Budget) shortfall(n int64) int64 {
	return max(b.plans+b.cache+n-b.share, b.used.Load()+n-b.capacity)
}

// settle gives back bytes of plans and of the cache, and starts the plans
// that now fit. It returns what the next one still lacks.
func (b *Budget) settle(plans, cache int64) (lacking int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.plans -= plans
	b.cache -= cache
	b.used.Add(-plans - cache)
	for len(b.queue) > 0 {
		next := b.queue[0]
		if !b.takeShare(&b.plans, next.n) {
			lacking = b.shortfall(next.n)
			if lacking <= b.cache {
				next.nudged.Raise()
			}
			return lacking
		}
		b.queue = b.queue[1:]
		close(next.granted)
	}
	b.waiting.Store(false)
	return 0
}

// waiter is a plan that waits for n bytes.
type waiter struct {
	n       int64
	granted chan struct{}
	// nudged asks the waiter's goroutine to shrink the cache. Whoever frees
	// memory cannot do that, for it may be the cache.
	nudged pause.Signal
}

// reserve waits, first come first served, until a plan may hold n bytes, which
// settle gives back. It fails with ctx's cause, or at once if n could never fit.
func (b *Budget) reserve(ctx context.Context, n int64) error {
	if n > b.share {
		size := func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
		return fmt.Errorf("this command needs %s of the proxy's memory, and --memory %s allows a command %s; raise --memory, or give its keys one {tag}",
			size(n), size(b.limit), size(b.share))
	}
	b.mu.Lock()
	if len(b.queue) == 0 && b.takeShare(&b.plans, n) {
		b.mu.Unlock()
		return nil
	}
	w := &waiter{n: n, granted: make(chan struct{}), nudged: pause.NewSignal()}
	b.queue = append(b.queue, w)
	b.waiting.Store(true)
	b.mu.Unlock()
	b.settle(0, 0)
	return b.await(ctx, w)
}

// pinnedPause spaces out the attempts to shrink a cache whose values are in use.
const pinnedPause = 2 * time.Millisecond

func (b *Budget) await(ctx context.Context, w *waiter) error {
	nudged := w.nudged
	var paused <-chan time.Time
	for {
		select {
		case <-w.granted:
			return nil
		case <-nudged:
			b.shrinkCache(b.settle(0, 0))
			nudged, paused = nil, time.After(pinnedPause)
		case <-paused:
			nudged = w.nudged
		case <-ctx.Done():
			granted := w.n
			b.mu.Lock()
			if i := slices.Index(b.queue, w); i >= 0 {
				b.queue, granted = slices.Delete(b.queue, i, i+1), 0
			}
			b.mu.Unlock()
			b.settle(granted, 0)
			return context.Cause(ctx)
		}
	}
}

// tryReserve is reserve if no plan waits, and the bytes are free once the cache has given way.
func (b *Budget) tryReserve(n int64) bool {
	if lacking := b.Lacking(n); lacking <= b.Usage().Cache {
		b.shrinkCache(lacking)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.queue) == 0 && b.takeShare(&b.plans, n)
}

// OnPressure names the function that makes the cache give way: it should
// Return at least n bytes, without blocking. No lock is held when it is called.
func (b *Budget) OnPressure(shrink func(n int64)) { b.shrink.Store(&shrink) }

func (b *Budget) shrinkCache(n int64) {
	if shrink := b.shrink.Load(); shrink != nil && n > 0 {
		(*shrink)(n)
	}
}

// Borrow gives the cache n bytes if they are idle and no plan waits.
func (b *Budget) Borrow(n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.queue) == 0 && b.takeShare(&b.cache, n)
}

// Lacking is how much the cache must Return before it can Borrow n. No amount
// is enough while a plan waits.
func (b *Budget) Lacking(n int64) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) > 0 {
		return math.MaxInt64
	}
	return b.shortfall(n)
}

// Return gives back bytes that Borrow counted.
func (b *Budget) Return(n int64) { b.settle(0, n) }
