package bitmap

import (
	"math"
	"sync"
)

// Stripe is the unit in which sources are added to an Accumulator. It fits a
// core's own cache, so that bytes just read from a socket are combined there.
const Stripe = 256 << 10

// Kind is how an Accumulator combines, and into how many planes.
type Kind struct {
	Op     Op
	Planes int
}

// Accumulator combines any number of sources by And, Or, Xor or Sum as their
// bytes arrive, in any order and from any goroutine. It needs Reset.
type Accumulator struct {
	op Op
	// planes is the value so far. Only Sum has more than one.
	planes  [][]byte
	stripes []stripe

	mu                sync.Mutex
	shortest, longest int
	// finished says that every source has begun.
	finished bool
}

type stripe struct {
	sync.Mutex
	// filled is how many of its bytes have been written. The rest are junk,
	// which saves clearing a buffer that the first source will overwrite.
	filled int
}

// Reset starts afresh in the buffers, whatever they hold. Each is as long as the longest source.
func (a *Accumulator) Reset(op Op, planes [][]byte) {
	a.op, a.planes, a.shortest, a.longest, a.finished = op, planes, math.MaxInt, 0, false
	a.stripes = append(a.stripes[:0], make([]stripe, (len(planes[0])+Stripe-1)/Stripe)...)
}

// Begin announces a source, which WritePlane must then be given whole. It reports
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

// WritePlane adds the part of a source that starts at a multiple of Stripe, and
// ends at another or at the source's end. plane is 0, unless the part is of a
// further plane that another Accumulator of the same Kind has made.
func (a *Accumulator) WritePlane(plane, at int, part []byte) {
	for len(part) > 0 {
		n := min(len(part), Stripe)
		a.writeStripe(plane, at, part[:n])
		at, part = at+n, part[n:]
	}
}

func (a *Accumulator) writeStripe(plane, at int, src []byte) {
	s := &a.stripes[at/Stripe]
	s.Lock()
	defer s.Unlock()
	shared := min(s.filled, len(src))
	if a.op == Sum {
		add(a.planes[plane:], at, src[:shared])
	} else {
		a.op.kernel()(a.planes[0][at:], src[:shared])
	}
	for i, dst := range a.planes {
		if fresh := dst[at+shared : at+len(src)]; i == plane {
			copy(fresh, src[shared:])
		} else {
			clear(fresh)
		}
	}
	s.filled = max(s.filled, len(src))
	if a.finished && a.op == And && a.shortest < at+len(src) {
		clear(a.planes[0][max(at, a.shortest) : at+len(src)])
	}
}

// Finish returns the buffers, shortened to the longest source. It may be called once every source has begun, and while
// none is being written: each stripe is then final as soon as all have been added to it.
func (a *Accumulator) Finish() [][]byte {
	a.finished = true
	if a.op == And && a.shortest < a.longest {
		clear(a.planes[0][a.shortest:a.longest])
	}
	for i, plane := range a.planes {
		a.planes[i] = plane[:a.longest]
	}
	return a.planes
}
