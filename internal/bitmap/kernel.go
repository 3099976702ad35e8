// Package bitmap combines and counts bitmaps as Redis does, with vector
// instructions where the processor has them. It does no I/O, and allocates no
// memory that grows with a bitmap.
package bitmap

import (
	"encoding/binary"
	"math/bits"
)

// kernels is one implementation of the inner loops. The slices given to a
// kernel have one length, which for a vector kernel is a multiple of vectorStep.
type kernels struct {
	and, or, xor, andNot func(dst, src []byte)
	// tally sets in twice the bits that seen and src share, then flips src's bits in seen: a half adder.
	tally    func(seen, twice, src []byte)
	count    func(a []byte) int
	andCount func(a, b []byte) int
}

const vectorStep = 128

var vector = bestKernels()

var portable = kernels{
	and: func(dst, src []byte) {
		for ; len(dst) >= 8 && len(src) >= 8; dst, src = dst[8:], src[8:] {
			store(dst, load(dst)&load(src))
		}
		for i := range dst {
			dst[i] &= src[i]
		}
	},
	or: func(dst, src []byte) {
		for ; len(dst) >= 8 && len(src) >= 8; dst, src = dst[8:], src[8:] {
			store(dst, load(dst)|load(src))
		}
		for i := range dst {
			dst[i] |= src[i]
		}
	},
	xor: func(dst, src []byte) {
		for ; len(dst) >= 8 && len(src) >= 8; dst, src = dst[8:], src[8:] {
			store(dst, load(dst)^load(src))
		}
		for i := range dst {
			dst[i] ^= src[i]
		}
	},
	andNot: func(dst, src []byte) {
		for ; len(dst) >= 8 && len(src) >= 8; dst, src = dst[8:], src[8:] {
			store(dst, load(dst)&^load(src))
		}
		for i := range dst {
			dst[i] &^= src[i]
		}
	},
	tally: func(seen, twice, src []byte) {
		for ; len(src) >= 8; seen, twice, src = seen[8:], twice[8:], src[8:] {
			store(twice, load(twice)|load(seen)&load(src))
			store(seen, load(seen)^load(src))
		}
		for i, b := range src {
			twice[i] |= seen[i] & b
			seen[i] ^= b
		}
	},
	count: func(a []byte) (n int) {
		for ; len(a) >= 8; a = a[8:] {
			n += bits.OnesCount64(load(a))
		}
		for _, b := range a {
			n += bits.OnesCount8(b)
		}
		return n
	},
	andCount: func(a, b []byte) (n int) {
		for ; len(a) >= 8 && len(b) >= 8; a, b = a[8:], b[8:] {
			n += bits.OnesCount64(load(a) & load(b))
		}
		for i := range a {
			n += bits.OnesCount8(a[i] & b[i])
		}
		return n
	},
}

func load(b []byte) uint64     { return binary.LittleEndian.Uint64(b) }
func store(b []byte, w uint64) { binary.LittleEndian.PutUint64(b, w) }

// These combine src into the start of dst, which is at least as long.

func and(dst, src []byte)    { combine(vector.and, portable.and, dst, src) }
func or(dst, src []byte)     { combine(vector.or, portable.or, dst, src) }
func xor(dst, src []byte)    { combine(vector.xor, portable.xor, dst, src) }
func andNot(dst, src []byte) { combine(vector.andNot, portable.andNot, dst, src) }

func combine(body, tail func(dst, src []byte), dst, src []byte) {
	n := len(src) &^ (vectorStep - 1)
	body(dst[:n], src[:n])
	tail(dst[n:len(src)], src[n:])
}

func tally(seen, twice, src []byte) {
	n := len(src) &^ (vectorStep - 1)
	vector.tally(seen[:n], twice[:n], src[:n])
	portable.tally(seen[n:len(src)], twice[n:len(src)], src[n:])
}

// Count returns the number of set bits.
func Count(a []byte) int64 {
	var total int64
	// Assembly cannot be preempted, so it gets a stripe at a time.
	for len(a) >= vectorStep {
		n := min(len(a), Stripe) &^ (vectorStep - 1)
		total += int64(vector.count(a[:n]))
		a = a[n:]
	}
	return total + int64(portable.count(a))
}

// AndCount returns the number of bits that are set in both.
func AndCount(a, b []byte) int64 {
	var total int64
	a = a[:min(len(a), len(b))]
	for len(a) >= vectorStep {
		n := min(len(a), Stripe) &^ (vectorStep - 1)
		total += int64(vector.andCount(a[:n], b[:n]))
		a, b = a[n:], b[n:]
	}
	return total + int64(portable.andCount(a, b[:len(a)]))
}
