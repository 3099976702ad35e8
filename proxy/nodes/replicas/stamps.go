package replicas

import (
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/slotmap"
)

// An instant is the nanoseconds since the Router was made. Zero means never.
type instant = int64

// clock orders writes and samples without making a write read the time. A
// sample ticks before it asks the primary, and a write takes the last tick, so
// a sample with a later instant than a write's began after that was answered.
type clock struct {
	start time.Time
	last  atomic.Int64
}

func (c *clock) now() instant { return c.at(time.Now()) }

func (c *clock) at(t time.Time) instant { return instant(t.Sub(c.start)) }

func (c *clock) lastTick() instant { return c.last.Load() }

// tick returns the time, and never the same instant twice.
func (c *clock) tick() instant {
	for {
		last := c.last.Load()
		if next := max(c.now(), last+1); c.last.CompareAndSwap(last, next) {
			return next
		}
	}
}

// A hash holds, from its high bits down, further bits of the key's hash, its
// slot, the wholeSlot flag, and its place in the table.
// With 2^20 places, 500,000 writes a second to different keys keep about one
// quiet key in thirty off the replicas.
const (
	placeBits = 20
	places    = 1 << placeBits
	wholeSlot = 1 << placeBits
	slotShift = placeBits + 1
)

// Hash stands for a key. Keys that share a place only cost each other replica
// reads. A session takes equal hashes for the same key, so it keeps all the 49
// bits that there is room for.
func Hash(key []byte) uint64 { return HashOf(slotmap.Slot(key), xxhash.Sum64(key)) }

// HashOf is Hash for a key of a hold, of which only the slot and the xxHash are known.
func HashOf(slot int, sum uint64) uint64 {
	const reserved = (slotmap.Slots-1)<<slotShift | wholeSlot
	return uint64(slot)<<slotShift | sum&^reserved
}

// HashSlot stands for every key of a slot, in a write by a script: that may
// touch keys which it does not declare.
func HashSlot(slot int) uint64 { return uint64(slot)<<slotShift | wholeSlot }

// writeStamps holds the instant of the last write of each key, in fixed memory.
type writeStamps struct {
	keys  [places]atomic.Int64
	slots [slotmap.Slots]atomic.Int64
	// keyless counts for every key, and latest is the last write of any kind.
	keyless, latest atomic.Int64
}

func (w *writeStamps) raise(hashes []uint64, at instant) {
	raise(&w.latest, at)
	if len(hashes) == 0 {
		raise(&w.keyless, at)
	}
	for _, hash := range hashes {
		if hash&wholeSlot != 0 {
			raise(w.slot(hash), at)
		} else {
			raise(&w.keys[hash%places], at)
		}
	}
}

// last returns the last write that a read of these keys must see. A read
// without keys must see every write.
func (w *writeStamps) last(hashes []uint64) instant {
	if len(hashes) == 0 {
		return w.latest.Load()
	}
	last := w.keyless.Load()
	for _, hash := range hashes {
		last = max(last, w.keys[hash%places].Load(), w.slot(hash).Load())
	}
	return last
}

func (w *writeStamps) slot(hash uint64) *atomic.Int64 {
	return &w.slots[hash>>slotShift%slotmap.Slots]
}

func raise(stamp *atomic.Int64, to instant) {
	for old := stamp.Load(); old < to && !stamp.CompareAndSwap(old, to); {
		old = stamp.Load()
	}
}
