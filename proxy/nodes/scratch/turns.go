package scratch

import (
	"context"
	"slices"
	"sync"
)

// Turns makes plans with the same destination run one after another, in the
// order in which they asked, so that a slow one cannot overwrite a later one.
// The zero value is ready. A proxy has one, shared by all its plans.
type Turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	// held has room for one. A channel serves blocked senders in order.
	held chan struct{}
	// members counts the holder and those that wait.
	members int
}

// Take waits for the turn on all the keys, and returns the function that ends
// it. It fails with ctx's cause. Take turns before reserving memory, and in one
// call: a plan that waits while it holds either may wait for ever.
func (t *Turns) Take(ctx context.Context, keys ...string) (done func(), err error) {
	// One order for all plans rules out a cycle of them waiting for each other.
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	held := make([]*line, 0, len(keys))
	done = func() {
		for i, l := range held {
			<-l.held
			t.leave(keys[i], l)
		}
		held = nil
	}
	for _, key := range keys {
		l := t.join(key)
		select {
		case l.held <- struct{}{}:
			held = append(held, l)
		case <-ctx.Done():
			t.leave(key, l)
			done()
			return nil, context.Cause(ctx)
		}
	}
	return done, nil
}

func (t *Turns) join(key string) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lines[key]
	if l == nil {
		if t.lines == nil {
			t.lines = map[string]*line{}
		}
		l = &line{held: make(chan struct{}, 1)}
		t.lines[key] = l
	}
	l.members++
	return l
}

func (t *Turns) leave(key string, l *line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.members--; l.members == 0 {
		delete(t.lines, key)
	}
}
