package importer

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

const (
	// workers is how many pipelines are under way, each of at most maxBatch keys.
	workers  = 4
	maxBatch = 1000
	// maxBatchBytes bounds the values of one pipeline, which the source buffers whole. A larger value is streamed.
	maxBatchBytes = 4 << 20
)

// limits bound what the import asks of the source at once, and in a second.
type limits struct {
	batch       int
	keys, bytes *rate.Limiter
	// large lets one large value at a time take memory on the servers.
	large *sync.Mutex
}

func newLimits(keysPerSecond, bytesPerSecond int) limits {
	l := limits{batch: maxBatch, keys: newLimiter(keysPerSecond), bytes: newLimiter(bytesPerSecond), large: new(sync.Mutex)}
	if l.keys != nil {
		l.batch = min(maxBatch, l.keys.Burst())
	}
	return l
}

// newLimiter allows bursts of a tenth of a second, and is nil for no limit.
func newLimiter(perSecond int) *rate.Limiter {
	if perSecond == 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), max(1, perSecond/10))
}

// step is how many keys keep all workers busy.
func (l limits) step() int { return workers * l.batch }

func wait(ctx context.Context, limiter *rate.Limiter, n int) error {
	for ; limiter != nil && n > 0; n -= limiter.Burst() {
		if err := limiter.WaitN(ctx, min(n, limiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}

// inBatches shares keys among the workers, and repeats a batch that fails.
func (r *run) inBatches(ctx context.Context, keys []string, work func(ctx context.Context, keys []string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for batch := range slices.Chunk(keys, max(1, min(r.limits.batch, (len(keys)+workers-1)/workers))) {
		group.Go(func() error {
			if err := wait(ctx, r.limits.keys, len(batch)); err != nil {
				return err
			}
			return r.retry(ctx, func() error { return work(ctx, batch) })
		})
	}
	return group.Wait()
}

// bySize cuts keys into runs of at most maxBatchBytes, and sets apart those that are larger by themselves.
func bySize(keys []string, sizes []int64) (runs [][]string, large []string) {
	var filled int64
	for i, key := range keys {
		if sizes[i] > maxBatchBytes {
			large = append(large, key)
			continue
		}
		filled += sizes[i]
		if filled > maxBatchBytes || runs == nil {
			runs, filled = append(runs, nil), sizes[i]
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], key)
	}
	return runs, large
}
