// Package cache keeps large bitmaps, and combinations of them, for as long as
// they are exactly what the nodes hold. It never fetches a value.
//
// A Version stands for a key between two changes. Observe asks the key's node
// for its length, on a link with CLIENT TRACKING. The invalidation of any
// earlier write comes before that reply, and a lazy expiry shows in the length.
// So if Observe gives the same Version again, the key has not changed. A value
// that was read from that node after a Version was first given, on any link,
// may be kept under it: had a write come in between, it would never be given again.
package cache

import (
	"container/list"
	"slices"
	"sync"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
)

const (
	// Small is the length up to which a value is not cached: fetching it costs
	// about as much as checking it.
	Small = 16 << 10
	// recordCost is roughly what a Version or a Value takes, beside its key or its bytes.
	recordCost = 256
	// versionShare is the part of the plans' memory that Versions may take, as a divisor.
	versionShare = 32
)

// Cache is safe for concurrent use.
type Cache struct {
	observer *invalidation.Observer
	budget   *memory.Budget

	// mu guards the cache, and the mutable fields of its Versions and Values. It
	// is taken before the budget's lock, and never held over I/O.
	mu sync.Mutex
	// byKey has at most one Version for each Node.
	byKey  map[string][]*Version
	serial uint64
	// versions and idle have the least recently used at the front. idle has the
	// Values that no plan is using.
	versions, idle                       list.List
	versionBytes, idleBytes, pinnedBytes int64
}

// New makes an empty cache, which lives on what the budget has idle.
func New(hub *invalidation.Hub, budget *memory.Budget) *Cache {
	c := &Cache{budget: budget, byKey: map[string][]*Version{}}
	c.observer = hub.Observer(c.changed, c.lost)
	budget.OnPressure(c.shrink)
	return c
}

// end needs mu. It drops all that was made from the Version.
func (c *Cache) end(v *Version) {
	v.ended = true
	for value := range v.values {
		if value.kept {
			metrics.CacheDrops.WithLabelValues("changed").Inc()
		}
		c.drop(value)
	}
}

// forget needs mu.
func (c *Cache) forget(v *Version) {
	c.end(v)
	c.byKey[v.key] = slices.DeleteFunc(c.byKey[v.key], func(other *Version) bool { return other == v })
	if len(c.byKey[v.key]) == 0 {
		delete(c.byKey, v.key)
	}
	c.versions.Remove(v.place)
	v.place = nil
	c.versionBytes -= v.cost()
	c.budget.Return(v.cost())
}

// borrow needs mu. It evicts Values only if that makes enough room.
func (c *Cache) borrow(n int64) bool {
	lacking := c.budget.Lacking(n)
	if lacking > c.idleBytes {
		return false
	}
	c.evict(lacking)
	return c.budget.Borrow(n)
}

// evict needs mu. It returns how much of n it could not free.
func (c *Cache) evict(n int64) int64 {
	for n > 0 && c.idle.Len() > 0 {
		value := c.idle.Front().Value.(*Value)
		n -= value.cost
		c.drop(value)
		metrics.CacheDrops.WithLabelValues("evicted").Inc()
	}
	return n
}

func (c *Cache) shrink(n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n = c.evict(n)
	if n > c.versionBytes {
		return
	}
	for n > 0 && c.versions.Len() > 0 {
		v := c.versions.Front().Value.(*Version)
		n -= v.cost()
		c.forget(v)
	}
}
