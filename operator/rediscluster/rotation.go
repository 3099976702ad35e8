package rediscluster

import (
	"bytes"
	"slices"
	"time"
)

// rotation changes one password or certificate in stages, so that whoever holds the old or the new one is
// accepted throughout: the nodes accept the new one, then it is used, and later they drop the old one.
type rotation struct {
	// Active is the one to use.
	Active []byte
	// Next is accepted and not yet used.
	Next    *dated  `json:",omitempty"`
	Retired []dated `json:",omitempty"`
}

// dated is a value and the time at which it entered its stage.
type dated struct {
	Value []byte
	Since time.Time
}

// clock is what a rotation needs to know of the world.
type clock struct {
	now     time.Time
	overlap time.Duration
	// applied is set when every node has the rotation as it was before this call.
	applied bool
}

// advance moves one stage toward using want alone. A new value is accepted for at least notice before it is used.
func (r *rotation) advance(want []byte, notice time.Duration, c clock) {
	retire := func(value []byte) { r.Retired = append(r.Retired, dated{value, c.now}) }
	if r.Next != nil && !bytes.Equal(r.Next.Value, want) {
		retire(r.Next.Value)
		r.Next = nil
	}
	switch {
	case r.Active == nil:
		r.Active = want
	case bytes.Equal(r.Active, want):
	case r.Next == nil:
		r.Next = &dated{want, c.now}
	case c.applied && c.now.Sub(r.Next.Since) >= notice:
		retire(r.Active)
		r.Active, r.Next = want, nil
	}
	r.Retired = slices.DeleteFunc(r.Retired, func(old dated) bool { return c.now.Sub(old.Since) >= c.overlap })
}

func (r *rotation) accepted() [][]byte {
	values := [][]byte{r.Active}
	if r.Next != nil {
		values = append(values, r.Next.Value)
	}
	for _, old := range r.Retired {
		values = append(values, old.Value)
	}
	return values
}
