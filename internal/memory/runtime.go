package memory

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// round is how often Run looks at the runtime.
	round = 250 * time.Millisecond
	// program is resident memory that Go's limit does not cover: code, static data, and what is allocated while the
	// collector catches up.
	program = 24 << 20
	// idleSlack is how much unused heap is not worth a collection.
	idleSlack = 16 << 20
	// calmRounds is how long after a burst its memory goes back.
	calmRounds = 4
	// calmGarbage is what a round may allocate and still be calm.
	calmGarbage = 2 << 20
	// leastGrowth is how much the heap may grow between collections, however little of it is live. Plans make garbage,
	// and by Go's default a small heap is collected a hundred times a second.
	leastGrowth = 32 << 20
)

// Run keeps Go's soft memory limit at what the off-heap buffers leave of the
// budget, and returns memory to the operating system after a burst. It ends
// with ctx. A process runs it once.
func (b *Budget) Run(ctx context.Context) {
	soft := b.heapLimit()
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(soft))
	percent := 100
	defer debug.SetGCPercent(debug.SetGCPercent(percent))
	defer b.buffers.trim(0)
	ticker := time.NewTicker(round)
	defer ticker.Stop()
	// floor is the least unaccounted memory seen since the last collection
	// that Run forced. Only growth beyond it is worth another.
	var floor, allocated int64
	for above := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// Setting the limit stops the world, so it is set only when it has changed.
		if now := b.heapLimit(); now != soft {
			soft = now
			debug.SetMemoryLimit(soft)
		}
		if now := gcPercent(read("/gc/heap/live:bytes")); now != percent {
			percent = now
			debug.SetGCPercent(percent)
		}
		if !b.buffers.busy.Swap(false) {
			b.buffers.trim(0)
		}
		extra := b.unaccounted()
		floor = min(floor, extra)
		before := allocated
		allocated = read("/gc/heap/allocs:bytes")
		above++
		if extra < floor+idleSlack || allocated-before > calmGarbage {
			above = 0
		}
		if above >= calmRounds {
			runtime.GC() // what a sync.Pool holds outlives one collection
			debug.FreeOSMemory()
			floor, above = b.unaccounted(), 0
		}
	}
}

// gcPercent has few values, since each change stops the world.
func gcPercent(live int64) int {
	percent := 100
	for percent < 800 && live*int64(percent)/100 < leastGrowth/2 {
		percent *= 2
	}
	return percent
}

func read(metric string) int64 {
	samples := [...]metrics.Sample{{Name: metric}}
	metrics.Read(samples[:])
	return int64(samples[0].Value.Uint64())
}

// heapLimit never falls below what the heap has been promised, lest the
// collector run without pause.
func (b *Budget) heapLimit() int64 {
	mapped := b.buffers.mapped.Load()
	return max(b.limit-program-mapped, b.limit-b.capacity+max(b.used.Load()-mapped, 0))
}

// unaccounted is the runtime's memory beyond what is charged or reserved on the heap.
func (b *Budget) unaccounted() int64 {
	return max(runtimeMemory()-max(b.used.Load()-b.buffers.mapped.Load(), 0), 0)
}

// makeRoom clears out garbage before a new buffer's pages come in beside it.
// The collector would not, because it sees no allocation.
func (b *Budget) makeRoom() {
	if runtimeMemory()+b.buffers.mapped.Load() > b.limit-program && b.unaccounted() > b.limit-b.capacity {
		b.buffers.trim(0)
		debug.FreeOSMemory()
	}
}

// runtimeMemory is what Go's runtime holds and has not returned.
func runtimeMemory() int64 {
	samples := [...]metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples[:])
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
