package bitmap

import (
	"context"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
)

// workspace is all the memory that one attempt at a command holds. It belongs
// to the command's goroutine.
type workspace struct {
	budget *memory.Budget
	cache  *cache.Cache

	charged     int64
	reservation *memory.Reservation
	buffers     [][]byte
	values      []*cache.Value
	small       []*[cache.Small + 1]byte
}

func (r *runner) newWorkspace() *workspace { return &workspace{budget: r.Budget, cache: r.cache} }

// admit counts the little memory that a survey takes. It counts as client
// traffic if it can, so that small commands do not queue behind large plans.
func (w *workspace) admit(ctx context.Context, n int64) error {
	if w.budget.Charge(n) {
		w.charged += n
		return nil
	}
	return w.reserve(ctx, n)
}

// reserve waits for n bytes more. It must come before anything is taken from
// the cache, which could not then give way.
func (w *workspace) reserve(ctx context.Context, n int64) (err error) {
	if w.reservation != nil {
		n += w.reservation.Size()
		w.reservation.Release()
	}
	// While it waits, the plan must not stand in the way of those before it.
	w.budget.Refund(w.charged)
	n, w.charged = n+w.charged, 0
	w.reservation, err = w.budget.Reserve(ctx, n)
	return err
}

// smallPlanes returns buffers that hold any value that a survey brings.
func (w *workspace) smallPlanes(count int) [][]byte {
	planes := make([][]byte, count)
	for i := range planes {
		w.small = append(w.small, smallBuffers.Get().(*[cache.Small + 1]byte))
		planes[i] = w.small[len(w.small)-1][:]
	}
	return planes
}

// planes returns buffers of at least the size, for which memory has been reserved.
func (w *workspace) planes(count, size int) ([][]byte, error) {
	planes := make([][]byte, count)
	for i := range planes {
		buffer, err := w.budget.Alloc(size)
		if err != nil {
			return nil, err
		}
		w.buffers = append(w.buffers, buffer)
		planes[i] = buffer[:cap(buffer)]
	}
	return planes, nil
}

// hold releases a cached value, which may be nil, with the workspace.
func (w *workspace) hold(value *cache.Value) *cache.Value {
	if value != nil {
		w.values = append(w.values, value)
	}
	return value
}

// releaseCache lets the cache have its values back, once they have been combined.
func (w *workspace) releaseCache() {
	for _, value := range w.values {
		value.Release()
	}
	w.values = nil
}

// release may be called more than once, and leaves the workspace ready for another attempt.
func (w *workspace) release() {
	w.releaseCache()
	for _, buffer := range w.buffers {
		w.budget.Free(buffer)
	}
	for _, buffer := range w.small {
		smallBuffers.Put(buffer)
	}
	w.reservation.Release()
	w.budget.Refund(w.charged)
	*w = workspace{budget: w.budget, cache: w.cache}
}
