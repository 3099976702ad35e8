package importer

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
)

// Besides a time in Unix milliseconds, an expiry can be one of these, as in PEXPIRETIME's reply.
const (
	noExpiry = -1
	noKey    = -2
)

// entry is a key as it was read.
type entry struct {
	dump   string
	expiry int64
}

// sync makes keys on the target what they are on the source now, which may mean deleting them.
// The keys must be distinct and calls must not overlap, so that an older value never lands on a newer one.
func (r *run) sync(ctx context.Context, db database, keys []string) error {
	for step := range slices.Chunk(keys, r.limits.step()) {
		if err := r.retry(ctx, func() error { return r.checkMarker(ctx) }); err != nil {
			return err
		}
		if err := r.inBatches(ctx, step, func(ctx context.Context, keys []string) error { return r.syncBatch(ctx, db, keys) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) syncBatch(ctx context.Context, db database, keys []string) error {
	sizes, err := r.source.sizes(ctx, db.from, keys)
	if err != nil {
		return err
	}
	runs, large := bySize(keys, sizes)
	for _, keys := range runs {
		entries, err := r.source.read(ctx, db.from, keys, true)
		if err != nil {
			return err
		}
		if err := r.write(ctx, db.to, keys, entries); err != nil {
			return err
		}
	}
	for _, key := range large {
		if err := r.syncLarge(ctx, db, key); err != nil {
			return err
		}
	}
	return nil
}

// sizes gives the server's estimate of the memory that each key takes.
func (s *server) sizes(ctx context.Context, db int, keys []string) ([]int64, error) {
	pipeline := s.keys(db).Pipeline()
	replies := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		replies[i] = pipeline.MemoryUsage(ctx, key)
	}
	if err := s.send(ctx, pipeline); err != nil {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	for i, reply := range replies {
		sizes[i] = reply.Val()
	}
	return sizes, nil
}

// read uses no MULTI, which Redis 7.2 refuses at maxmemory. A key that changes between its DUMP and its expiry is
// tracked like any other that changes.
func (s *server) read(ctx context.Context, db int, keys []string, withDumps bool) ([]entry, error) {
	askExpiry, now := "PEXPIRETIME", int64(0)
	if !s.hasExpireTime {
		clock, err := s.node(s.Addr, db).Time(ctx).Result()
		if err != nil {
			return nil, s.wrap(err)
		}
		askExpiry, now = "PTTL", clock.UnixMilli()
	}
	pipeline := s.keys(db).Pipeline()
	dumps, expiries := make([]*redis.StringCmd, len(keys)), make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		if withDumps {
			dumps[i] = pipeline.Dump(ctx, key)
		}
		// go-redis's own methods give a Duration, which ends in the year 2262.
		expiries[i] = redis.NewIntCmd(ctx, askExpiry, key)
		_ = pipeline.Process(ctx, expiries[i]) // only queues it
	}
	if err := s.send(ctx, pipeline); err != nil {
		return nil, err
	}
	entries := make([]entry, len(keys))
	for i := range entries {
		e := &entries[i]
		e.expiry = expiries[i].Val()
		if e.expiry >= 0 {
			e.expiry += now
		}
		if withDumps {
			e.dump = dumps[i].Val()
			if e.dump == "" || e.expiry == noKey {
				*e = entry{expiry: noKey}
			}
		}
	}
	return entries, nil
}

func (r *run) write(ctx context.Context, db int, keys []string, entries []entry) error {
	pipeline := r.target.keys(db).Pipeline()
	replies := make([]redis.Cmder, len(keys))
	copied, size := make([]string, 0, len(keys)), 0
	for i, e := range entries {
		if e.expiry == noKey {
			replies[i] = pipeline.Unlink(ctx, keys[i])
			continue
		}
		if err := r.checkSize(int64(len(e.dump))); err != nil {
			return keyError(keys[i], err)
		}
		replies[i] = pipeline.Do(ctx, "RESTORE", keys[i], max(e.expiry, 0), e.dump, "REPLACE", "ABSTTL")
		copied, size = append(copied, keys[i]), size+len(e.dump)
	}
	if err := r.target.send(ctx, pipeline); err != nil {
		if i := slices.IndexFunc(replies, func(reply redis.Cmder) bool { return reply.Err() != nil }); i >= 0 && isReply(err) {
			return keyError(keys[i], err)
		}
		return err
	}
	return r.countCopied(ctx, copied, size)
}

func (r *run) countCopied(ctx context.Context, copied []string, size int) error {
	if len(copied) > 0 {
		r.lastCopied.Store(&copied[0])
	}
	r.copied.Add(int64(len(copied)))
	r.bytes.Add(int64(size))
	return wait(ctx, r.limits.bytes, size)
}

// checkSize says what the target would say only by closing the connection.
func (r *run) checkSize(size int64) error {
	if size <= r.valueLimit {
		return nil
	}
	return fmt.Errorf("its DUMP has %s, and the target takes %s. Raise proto-max-bulk-len and client-query-buffer-limit on the target's nodes",
		humanize.IBytes(uint64(size)), humanize.IBytes(uint64(r.valueLimit)))
}

func keyError(key string, err error) error {
	if isUnreadableDump(err) {
		return fmt.Errorf("the target cannot read the source's DUMP of the key %.200q. It needs the same engine and modules, in the same version or a later one: %w", key, err)
	}
	return fmt.Errorf("the key %.200q: %w", key, err)
}
