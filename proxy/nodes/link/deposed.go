package link

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/slotmap"
)

const (
	// deposedGrace gives the primary of a planned failover time to answer, and to show up as a replica.
	deposedGrace = 400 * time.Millisecond
	deposedLife  = time.Minute
)

// deposed remembers primaries that a replica has replaced and that have not been seen well since. One that is frozen
// or has lost power closes no socket, and its commands would otherwise wait out the timeout.
type deposed struct {
	last *slotmap.Map // only observe uses it

	mu    sync.Mutex
	since map[string]time.Time
}

func (d *deposed) observe(m *slotmap.Map, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.since, func(_ string, since time.Time) bool { return now.Sub(since) > deposedLife })
	if d.last == nil {
		d.last, d.since = m, map[string]time.Time{}
	}
	if m == d.last {
		return
	}
	for _, before := range d.last.Shards() {
		owner := m.Owner(before.Ranges[0].First)
		if owner < 0 {
			continue
		}
		heir := m.Shards()[owner].Primary
		sameNode := heir.ID == before.Primary.ID // at a new address
		// Gossip can show the heir as a primary without slots first, so it need not have been a replica in the last map.
		failing := slices.ContainsFunc(m.All(), func(s slotmap.Shard) bool { return s.Primary.Addr == before.Primary.Addr && s.Primary.Failing })
		if sameNode || failing || before.ReplicaAt(heir.Addr) >= 0 {
			d.since[before.Primary.Addr] = now
		}
	}
	for _, shard := range m.Shards() {
		delete(d.since, shard.Primary.Addr)
		for _, replica := range shard.Replicas {
			if !replica.Failing {
				delete(d.since, replica.Addr)
			}
		}
	}
	d.last = m
}

// Deposed reports whether to give up on a link to addr that has shown no sign of life since heard: the node was
// replaced after that, and seems to be dead.
func (d *Dialer) Deposed(addr string, heard time.Time) bool {
	d.deposed.mu.Lock()
	defer d.deposed.mu.Unlock()
	since, ok := d.deposed.since[addr]
	return ok && heard.Before(since) && time.Since(since) > deposedGrace
}
