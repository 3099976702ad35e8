package memory

import (
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// minMapped is the smallest buffer that lives off Go's heap.
	minMapped = 64 << 10
	hugePage  = 2 << 20
	// maxSpares keeps the search for a spare buffer short.
	maxSpares = 64
)

// buffers tracks the memory that is mapped outside Go's heap.
type buffers struct {
	// mapped includes the spares.
	mapped atomic.Int64
	// busy is set by each use, and cleared by each of Run's rounds.
	busy atomic.Bool

	mu sync.Mutex
	// spares are freed buffers, oldest first. They save the next plan its page faults.
	spares     [][]byte
	spareBytes int64
}

// Footprint is the memory that Alloc(n) takes, and so the amount to reserve
// for it. It is less than an eighth, and less than 2 MiB, above n.
func Footprint(n int) int64 {
	if n < minMapped {
		return int64(n)
	}
	step := min(1<<(bits.Len(uint(n))-4), hugePage)
	return int64((n + step - 1) / step * step)
}

// Alloc returns n bytes, which hold whatever their last user left there. A
// large buffer lives off the heap, and its pages are resident only once they
// are written. Alloc counts nothing: reserve or charge Footprint(n) for it.
func (b *Budget) Alloc(n int) ([]byte, error) {
	if n < minMapped {
		return make([]byte, n), nil
	}
	size := int(Footprint(n))
	if buf := b.buffers.takeSpare(size); buf != nil {
		return buf[:n], nil
	}
	buf, err := mapBuffer(size)
	if err != nil {
		return nil, fmt.Errorf("the proxy cannot get %d bytes from the operating system: %w", size, err)
	}
	b.buffers.mapped.Add(int64(size))
	b.makeRoom()
	return buf[:n], nil
}

// Free ends the life of a buffer from Alloc, which may have been shortened
// but must have its first byte and capacity. Any later use may crash the process.
func (b *Budget) Free(buf []byte) {
	if cap(buf) < minMapped {
		return
	}
	buf = buf[:cap(buf)]
	p, most := &b.buffers, b.limit/32
	if int64(len(buf)) > most {
		p.unmap(buf)
		return
	}
	p.mu.Lock()
	p.spares = append(p.spares, buf)
	p.spareBytes += int64(len(buf))
	p.mu.Unlock()
	p.trim(most)
}

func (p *buffers) takeSpare(size int) []byte {
	p.busy.Store(true)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, buf := range slices.Backward(p.spares) {
		if len(buf) == size {
			p.spares = slices.Delete(p.spares, i, i+1)
			p.spareBytes -= int64(size)
			return buf
		}
	}
	return nil
}

// trim unmaps the oldest spares until they take no more than most bytes.
func (p *buffers) trim(most int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.spareBytes > most || len(p.spares) > maxSpares {
		p.spareBytes -= int64(len(p.spares[0]))
		p.unmap(p.spares[0])
		p.spares = slices.Delete(p.spares, 0, 1)
	}
}

func (p *buffers) unmap(buf []byte) {
	if err := unmapBuffer(buf); err != nil {
		panic(fmt.Sprintf("memory: freeing a buffer that Alloc did not make: %v", err))
	}
	p.mapped.Add(-int64(len(buf)))
}

// mapBuffer starts a large buffer on a huge page's boundary, which older
// kernels do not do by themselves.
func mapBuffer(size int) ([]byte, error) {
	slack := 0
	if size >= hugePage {
		slack = hugePage
	}
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size+slack), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	all := unsafe.Slice((*byte)(start), size+slack)
	if slack == 0 {
		return all, nil
	}
	skip := int(-uintptr(start) % hugePage)
	// An end that stays mapped is never touched, and so costs no memory.
	_ = unmapBuffer(all[:skip])
	_ = unmapBuffer(all[skip+size:])
	buf := all[skip : skip+size : skip+size]
	adviseHugePages(buf)
	return buf, nil
}

func unmapBuffer(buf []byte) error {
	if len(buf) == 0 {
		return nil
	}
	return unix.MunmapPtr(unsafe.Pointer(&buf[0]), uintptr(len(buf)))
}
