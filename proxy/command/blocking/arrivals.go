package blocking

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Arrivals knows the readers that are looking up where their streams end. This proxy's later writes wait for them: a
// node that has been busy first reads the link that made it so, whatever came earlier on others. Its zero value is
// ready, and any goroutine may use it.
type Arrivals struct {
	// count keeps writes from the lock while nobody arrives.
	count atomic.Int64
	mu    sync.Mutex
	byKey map[string]map[chan struct{}]struct{}
}

// arrive notes a reader of some keys, until placed is called.
func (a *Arrivals) arrive(keys [][]byte) (placed func()) {
	done := make(chan struct{})
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byKey == nil {
		a.byKey = map[string]map[chan struct{}]struct{}{}
	}
	for _, key := range keys {
		if a.byKey[string(key)] == nil {
			a.byKey[string(key)] = map[chan struct{}]struct{}{}
		}
		a.byKey[string(key)][done] = struct{}{}
	}
	a.count.Add(1)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, key := range keys {
			delete(a.byKey[string(key)], done)
			if len(a.byKey[string(key)]) == 0 {
				delete(a.byKey, string(key))
			}
		}
		a.count.Add(-1)
		close(done)
	}
}

// Ahead gives the way to wait for the readers of the keys that have arrived by now, or nil if there are none.
func (a *Arrivals) Ahead(keys [][]byte) (wait func()) {
	if a.count.Load() == 0 {
		return nil
	}
	var readers []chan struct{}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, key := range keys {
		readers = slices.AppendSeq(readers, maps.Keys(a.byKey[string(key)]))
	}
	if len(readers) == 0 {
		return nil
	}
	return func() {
		for _, done := range readers {
			<-done
		}
	}
}
