package importer

import (
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/slotmap"
)

// scanCount keeps a SCAN to about a millisecond of the server's time.
const scanCount = 1000

// scan gives visit the names of a database's keys, or of those of one type, in pages without repeats.
// It reads one page ahead.
func (r *run) scan(ctx context.Context, s *server, l layout, db int, kind string, visit func(keys []string) error) error {
	pages := make(chan []string)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var reader errgroup.Group
	reader.Go(func() error {
		defer close(pages)
		return r.readPages(ctx, s, l, db, kind, pages)
	})
	for page := range pages {
		if err := visit(page); err != nil {
			stop()
			_ = reader.Wait() // it was stopped
			return err
		}
	}
	return reader.Wait()
}

func (r *run) readPages(ctx context.Context, s *server, l layout, db int, kind string, pages chan<- []string) error {
	var names []string
	emit := func() error {
		for page := range slices.Chunk(s.withoutReserved(distinct(names)), r.limits.step()) {
			select {
			case pages <- page:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		names = nil
		return nil
	}
	for _, addr := range l.primaries {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			err := r.retry(ctx, func() error {
				keys, next, err := s.node(addr, db).ScanType(ctx, cursor, "", scanCount, kind).Result()
				if err == nil {
					names, cursor = append(names, keys...), next
				} else if changed := r.checkLayout(ctx, s, l); changed != nil {
					return changed // the node may be gone for good
				}
				return s.wrap(err)
			})
			if err == nil && len(names) > r.limits.step()-scanCount {
				err = emit()
			}
			if err != nil {
				return err
			}
		}
	}
	return emit()
}

// distinct drops repeated names, and markerKey.
func distinct(names []string) []string {
	seen := make(map[string]bool, len(names))
	seen[markerKey] = true
	return slices.DeleteFunc(names, func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// withoutReserved leaves out the bookkeeping that bitspan's proxies keep in a cluster. Anywhere else such a key is a user's.
func (s *server) withoutReserved(names []string) []string {
	if !s.clustered {
		return names
	}
	return slices.DeleteFunc(names, slotmap.Reserved)
}

// scanExtras gives visit the keys that the target has and the source lacks.
func (r *run) scanExtras(ctx context.Context, visit func(db database, keys []string) error) error {
	target, err := r.observe(ctx, r.target)
	if err != nil {
		return err
	}
	for _, db := range r.databases {
		err := r.scan(ctx, r.target, target, db.to, "", func(keys []string) error {
			var mu sync.Mutex
			var extras []string
			err := r.inBatches(ctx, keys, func(ctx context.Context, keys []string) error {
				absent, err := r.source.absent(ctx, db.from, keys)
				mu.Lock()
				defer mu.Unlock()
				extras = append(extras, absent...)
				return err
			})
			if err != nil {
				return err
			}
			return visit(db, extras)
		})
		if err != nil {
			return err
		}
	}
	return r.checkLayout(ctx, r.target, target)
}

func (s *server) absent(ctx context.Context, db int, keys []string) (absent []string, err error) {
	pipeline := s.keys(db).Pipeline()
	replies := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		replies[i] = pipeline.Exists(ctx, key)
	}
	if err := s.send(ctx, pipeline); err != nil {
		return nil, err
	}
	for i, reply := range replies {
		if reply.Val() == 0 {
			absent = append(absent, keys[i])
		}
	}
	return absent, nil
}
