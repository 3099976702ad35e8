package bitmap

import (
	"math"
	"sync"
)

// Stripe is the unit in which sources are added to an Accumulator. It fits a
// core's own cache, so that bytes just read from a socket are combined there.
const Stripe = 256 << 10

// Accumulator combines any number of sources by And, Or, Xor or One as their
// bytes arrive, in any order and from any goroutine.
type Accumulator struct {
	op Op
	// planes is the value so far. For One, it is the bits seen and the bits seen twice.
	planes  [][]byte
	stripes []stripe

	mu                sync.Mutex
	shortest, longest int
}

type stripe struct {
	sync.Mutex
	// filled is how many of its bytes have been written. The rest are junk,
	// which saves clearing a buffer that the first source will overwrite.
	filled int
}

// Planes is the number of buffers that an Accumulator needs for the operator.
func (op Op) Planes() int {
	if op == One {
		return 2
	}
	return 1
}

// NewAccumulator takes op.Planes() buffers, whatever they hold, each as long
// as the longest source.
func NewAccumulator(op Op, planes [][]byte) *Accumulator {
	return &Accumulator{op: op, planes: planes, stripes: make([]stripe, (len(planes[0])+Stripe-1)/Stripe), shortest: math.MaxInt}
}

// Begin announces a source, which Write must then be given whole. It reports
// false, and changes nothing, if the source is longer than the buffers.
func (a *Accumulator) Begin(length int) bool {
	if length > len(a.planes[0]) {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.shortest, a.longest = min(a.shortest, length), max(a.longest, length)
	return true
}

// Write adds the part of a source that starts at a multiple of Stripe, and
// ends at another or at the source's end.
func (a *Accumulator) Write(at int, part []byte) {
	for len(part) > 0 {
		n := min(len(part), Stripe)
		a.writeStripe(at, part[:n])
		at, part = at+n, part[n:]
	}
}

func (a *Accumulator) writeStripe(at int, src []byte) {
	s := &a.stripes[at/Stripe]
	s.Lock()
	defer s.Unlock()
	dst, shared := a.planes[0][at:], min(s.filled, len(src))
	if a.op == One {
		twice := a.planes[1][at:]
		tally(dst, twice, src[:shared])
		clear(twice[shared:len(src)])
	} else {
		a.op.include(dst[:shared], nil, src[:shared])
	}
	copy(dst[shared:], src[shared:])
	s.filled = max(s.filled, len(src))
}

// Finish returns sources that stand for all those added: under the operator,
// alone or among others, they give the same result. There are none if none was
// added. They are the buffers, shortened.
func (a *Accumulator) Finish() [][]byte {
	if a.shortest == math.MaxInt {
		return nil
	}
	if a.op == And {
		clear(a.planes[0][a.shortest:a.longest])
	}
	planes := make([][]byte, len(a.planes))
	for i, plane := range a.planes {
		planes[i] = plane[:a.longest]
	}
	return planes
}
