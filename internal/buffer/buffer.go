// Package buffer holds bytes on their way through the proxy in pooled chunks, so that traffic makes no garbage and an
// idle client holds almost nothing. Nothing in it is safe for concurrent use.
package buffer

import (
	"math/bits"
	"sync"
)

const (
	minShift  = 9  // the smallest chunk has 512 bytes
	maxShift  = 22 // a chunk above 4 MiB is left to the garbage collector
	maxAppend = 64 << 10
	// copyBelow is the size under which copying bytes is cheaper than passing them by reference.
	copyBelow = 8 << 10
)

var pools [maxShift - minShift + 1]sync.Pool

// Chunk is a slice that can go back to a pool.
type Chunk struct {
	B []byte

	pool *sync.Pool
	next *Chunk
	read int
}

// Get returns an empty chunk with room for n bytes or more.
func Get(n int) *Chunk {
	shift := max(bits.Len(uint(max(n, 1)-1)), minShift)
	if shift > maxShift {
		return &Chunk{B: make([]byte, 0, n)}
	}
	pool := &pools[shift-minShift]
	if chunk, ok := pool.Get().(*Chunk); ok {
		return chunk
	}
	if shift > minShift {
		return &Chunk{B: make([]byte, 0, 1<<shift), pool: pool}
	}
	// Most hold a few bytes. Apart they would take two lines of the processor's cache, and all compete for the same few.
	small := new(struct {
		Chunk
		room [1 << minShift]byte
	})
	small.B, small.pool = small.room[:0], pool
	return &small.Chunk
}

// Free ends the use of a chunk and of every slice of it. It may be called on nil.
func (c *Chunk) Free() {
	if c != nil && c.pool != nil {
		c.B, c.next, c.read = c.B[:0], nil, 0
		c.pool.Put(c)
	}
}

// Small reports whether the chunk is of the smallest size, which is cheap enough to keep while idle.
func (c *Chunk) Small() bool { return c.pool == &pools[0] }

// Queue is bytes, first in first out. Its zero value is empty.
type Queue struct {
	head, tail *Chunk
	size       int
}

// Len is the number of bytes in the queue.
func (q *Queue) Len() int { return q.size }

// Append copies p to the back.
func (q *Queue) Append(p []byte) {
	for len(p) > 0 {
		if q.tail == nil || len(q.tail.B) == cap(q.tail.B) {
			q.link(Get(min(max(len(p), 4*q.size), maxAppend)))
		}
		b := q.tail.B
		n := copy(b[len(b):cap(b)], p)
		q.tail.B, p = b[:len(b)+n], p[n:]
		q.size += n
	}
}

// Attach is Append for bytes that stay unchanged for as long as they are queued. It copies them only if they are few.
func (q *Queue) Attach(p []byte) {
	if len(p) < copyBelow {
		q.Append(p)
	} else {
		q.Borrow(p)
	}
}

// Take moves all of from to the back.
func (q *Queue) Take(from *Queue) {
	if from.size < copyBelow {
		for chunk := from.head; chunk != nil; chunk = chunk.next {
			q.Append(chunk.B[chunk.read:])
		}
		from.Reset()
		return
	}
	q.dropSpare()
	q.link(from.head)
	q.tail = from.tail
	q.size += from.size
	*from = Queue{}
}

func (q *Queue) link(chunk *Chunk) {
	if q.tail == nil {
		q.head = chunk
	} else {
		q.tail.next = chunk
	}
	q.tail = chunk
}

// dropSpare frees the chunk that an empty queue keeps, so that no empty chunk stands before bytes.
func (q *Queue) dropSpare() {
	if q.size == 0 {
		q.head.Free()
		*q = Queue{}
	}
}

// Front is the first bytes, as many as lie together. It is empty only if the queue is.
func (q *Queue) Front() []byte {
	if q.head == nil {
		return nil
	}
	return q.head.B[q.head.read:]
}

// Pieces appends the queue's first slices to pieces, up to its capacity.
func (q *Queue) Pieces(pieces [][]byte) [][]byte {
	for chunk := q.head; chunk != nil && len(pieces) < cap(pieces); chunk = chunk.next {
		pieces = append(pieces, chunk.B[chunk.read:])
	}
	return pieces
}

// Join makes Front longer, by putting the first two slices together, and returns it.
func (q *Queue) Join() []byte {
	first, second := q.head, q.head.next
	if second != nil {
		both := Get(len(first.B) - first.read + len(second.B) - second.read)
		both.B, both.next = append(append(both.B, first.B[first.read:]...), second.B[second.read:]...), second.next
		q.head = both
		if q.tail == second {
			q.tail = both
		}
		first.Free()
		second.Free()
	}
	return q.Front()
}

// Bytes is the whole queue in one slice, which is valid until the queue changes.
func (q *Queue) Bytes() []byte {
	if q.head != q.tail {
		q.moveInto(Get(q.size))
	}
	return q.Front()
}

// moveInto puts the queue in one chunk, which is empty and has room for it.
func (q *Queue) moveInto(whole *Chunk) {
	whole.B = q.appendTo(whole.B)
	q.Release()
	*q = Queue{head: whole, tail: whole, size: len(whole.B)}
}

// Discard drops the first n bytes.
func (q *Queue) Discard(n int) {
	q.size -= n
	for chunk := q.head; chunk != nil; chunk = q.head {
		left := len(chunk.B) - chunk.read
		if n < left {
			chunk.read += n
			return
		}
		if chunk.next == nil && chunk.Small() {
			chunk.B, chunk.read = chunk.B[:0], 0
			return
		}
		n -= left
		q.head = chunk.next
		chunk.Free()
	}
	q.tail = nil
}

// Reset empties the queue.
func (q *Queue) Reset() {
	if q.size > 0 {
		q.Discard(q.size)
	}
}

// Release is Reset, but keeps no small chunk for the next bytes.
func (q *Queue) Release() {
	q.Reset()
	q.dropSpare()
}

// Borrow is Attach, but never copies.
func (q *Queue) Borrow(p []byte) {
	q.dropSpare()
	q.link(&Chunk{B: p[:len(p):len(p)]})
	q.size += len(p)
}

// Reserve puts the queue in one slice, with room for n more bytes.
func (q *Queue) Reserve(n int) { q.moveInto(&Chunk{B: make([]byte, 0, q.size+n)}) }

// Detach empties the queue, and gives its bytes in a slice of their own. It copies none that lie in a reserved slice.
func (q *Queue) Detach() []byte {
	defer q.Reset()
	if q.head != nil && q.head == q.tail && q.head.pool == nil {
		return q.Front()
	}
	return q.Copy()
}

// Copy is the whole queue in a new slice.
func (q *Queue) Copy() []byte { return q.appendTo(make([]byte, 0, q.size)) }

func (q *Queue) appendTo(whole []byte) []byte {
	for chunk := q.head; chunk != nil; chunk = chunk.next {
		whole = append(whole, chunk.B[chunk.read:]...)
	}
	return whole
}
