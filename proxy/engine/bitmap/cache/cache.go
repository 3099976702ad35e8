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
	"sync"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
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

// Cache is safe for concurrent use. Its links end with the cluster's Run.
type Cache struct {
	cluster *nodes.Cluster
	budget  *memory.Budget

	// mu guards the cache, and the mutable fields of its Versions, Values and
	// trackers. It is taken before the budget's lock, and never held over I/O.
	mu       sync.Mutex
	trackers map[Node]*tracker
	// slots is the map that the trackers were last checked against.
	slots  *slotmap.Map
	serial uint64
	// versions and idle have the least recently used at the front. idle has the
	// Values that no plan is using.
	versions, idle                       list.List
	versionBytes, idleBytes, pinnedBytes int64
}

// New makes an empty cache, which lives on what the budget has idle.
func New(cluster *nodes.Cluster, budget *memory.Budget) *Cache {
	c := &Cache{cluster: cluster, budget: budget, trackers: map[Node]*tracker{}}
	budget.OnPressure(c.shrink)
	return c
}

// Node is a server, and whether it is read as a replica.
type Node struct {
	Addr    string
	Replica bool
}

// Version is a key on one node, between two changes.
type Version struct {
	id      uint64
	key     string
	size    int
	tracker *tracker

	// place is nil once it has been forgotten.
	place *list.Element
	// An ended Version stays on record, to tell the next one that its key is restless.
	ended, restless, used bool
	values                map[*Value]struct{}
}

func (v *Version) cost() int64 { return recordCost + int64(len(v.key)) }

// Knows reports whether the key was large when it was last observed on the node.
func (c *Cache) Knows(node Node, key []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.trackers[node]
	return t != nil && t.versions[string(key)] != nil
}

// sight needs mu. It returns the Version of a key whose length has just come
// in, or nil if the key is small or there is no room.
func (c *Cache) sight(t *tracker, key []byte, size int) *Version {
	old := t.versions[string(key)]
	if old != nil && !old.ended && old.size == size {
		c.versions.MoveToBack(old.place)
		return old
	}
	if old != nil {
		c.forget(old)
	}
	if size <= Small || t.versions == nil {
		return nil
	}
	c.serial++
	v := &Version{id: c.serial, key: string(key), size: size, tracker: t, restless: old != nil}
	most := c.budget.Share() / versionShare
	if v.cost() > most || !c.borrow(v.cost()) {
		return nil
	}
	for c.versionBytes += v.cost(); c.versionBytes > most; {
		c.forget(c.versions.Front().Value.(*Version))
	}
	v.place, t.versions[v.key] = c.versions.PushBack(v), v
	return v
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
	delete(v.tracker.versions, v.key)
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
	if n = c.evict(n); n > c.versionBytes {
		return
	}
	for n > 0 && c.versions.Len() > 0 {
		v := c.versions.Front().Value.(*Version)
		n -= v.cost()
		c.forget(v)
	}
}
