package rig

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
)

const batch = 1000

// Key names the nth key. Its number decides its type.
func Key(n int) string { return fmt.Sprintf("key:%d", n) }

// change creates the nth key, or changes it.
func change(ctx context.Context, p redis.Pipeliner, n, version int) {
	key, value := Key(n), fmt.Sprintf("value %d of key %d", version, n)
	switch n % 10 {
	case 0:
		p.HSet(ctx, key, "name", value, version%5, version)
	case 1:
		p.RPush(ctx, key, value, version)
	case 2:
		p.SAdd(ctx, key, value, version)
	case 3:
		p.ZAdd(ctx, key, redis.Z{Score: float64(version) / 10, Member: value})
	case 4:
		p.XAdd(ctx, &redis.XAddArgs{Stream: key, Values: []any{"text", value}})
	case 5:
		p.SetBit(ctx, key, int64(n+version)%1000, 1)
	case 6:
		p.PFAdd(ctx, key, value)
	case 7:
		p.Incr(ctx, key)
	default:
		p.Set(ctx, key, value, 0)
	}
}

// Fill writes keys of every type. A third of them expire, in a day or more.
func Fill(t testing.TB, client redis.Cmdable, keys int) {
	t.Helper()
	ctx, p := t.Context(), client.Pipeline()
	for n := range keys {
		change(ctx, p, n, 1)
		if n%3 == 0 {
			p.PExpire(ctx, Key(n), 24*time.Hour+time.Duration(n)*time.Millisecond)
		}
		if n%batch == batch-1 || n == keys-1 {
			_, err := p.Exec(ctx)
			must(t, err)
		}
	}
}

// FillLarge writes a string that does not compress.
func FillLarge(t testing.TB, client redis.Cmdable, key string, size int) {
	t.Helper()
	random, piece := rand.NewChaCha8([32]byte{}), make([]byte, 1_000_000)
	for ; size > 0; size -= len(piece) {
		_, _ = random.Read(piece) // it never fails
		must(t, client.Append(t.Context(), key, string(piece[:min(size, len(piece))])).Err())
	}
}

// Writer changes, creates, deletes and expires keys at a steady rate.
type Writer struct {
	// Stop returns when no more is written.
	Stop   func()
	t      testing.TB
	rounds atomic.Int64
}

// StartWriter works on Fill's keys and a tenth more. It carries on after errors, as an app would through a failover.
func StartWriter(t testing.TB, client redis.Cmdable, keys int) *Writer {
	const writesPerRound, roundInterval = 50, 10 * time.Millisecond
	w := &Writer{t: t}
	ctx, stop := context.Background(), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for version := 2; ; version++ {
			select {
			case <-stop:
				return
			case <-time.After(roundInterval):
			}
			p := client.Pipeline()
			for range writesPerRound {
				switch n := random.IntN(keys + keys/10); random.IntN(10) {
				case 0, 1:
					p.Del(ctx, Key(n))
				case 2:
					p.Do(ctx, "PEXPIRE", Key(n), 1+random.IntN(200))
				case 3:
					p.Expire(ctx, Key(n), time.Hour)
				case 4:
					p.Persist(ctx, Key(n))
				default:
					change(ctx, p, n, version)
				}
			}
			if _, err := p.Exec(ctx); err == nil {
				w.rounds.Add(1)
			}
		}
	})
	w.Stop = sync.OnceFunc(func() {
		close(stop)
		running.Wait()
	})
	t.Cleanup(w.Stop)
	return w
}

// Await waits for a thousand more writes.
func (w *Writer) Await() {
	w.t.Helper()
	from := w.rounds.Load()
	harness.Until(w.t, "the writer has written more", func() bool { return w.rounds.Load() >= from+20 })
}

type state struct {
	digest string
	expiry int64
}

// Equal fails unless the primaries of both sides hold the same keys in a database, with the same expiry to the
// millisecond and the same DEBUG DIGEST-VALUE. It gives the number of keys.
func Equal(t testing.TB, db int, source, target []*harness.Node) int {
	t.Helper()
	var ours, theirs map[string]state
	var both errgroup.Group
	both.Go(func() (err error) {
		ours, err = snapshot(t.Context(), db, source)
		return err
	})
	both.Go(func() (err error) {
		theirs, err = snapshot(t.Context(), db, target)
		return err
	})
	must(t, both.Wait())
	now, differences := time.Now().UnixMilli(), 0
	for _, side := range []map[string]state{ours, theirs} {
		for key, s := range side {
			expiredMeanwhile := s.expiry > 0 && s.expiry <= now && (ours[key] == state{} || theirs[key] == state{})
			if ours[key] != theirs[key] && !expiredMeanwhile {
				t.Errorf("%q is %v on the source, and %v on the target", key, ours[key], theirs[key])
				if differences++; differences == 10 {
					t.FailNow()
				}
			}
		}
	}
	if len(ours) == 0 {
		t.Fatal("the source has no keys, so the comparison shows nothing")
	}
	return len(ours)
}

func snapshot(ctx context.Context, db int, primaries []*harness.Node) (map[string]state, error) {
	states := map[string]state{}
	for _, n := range primaries {
		client := Client(n, db)
		defer client.Close()
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			keys, next, err := client.Scan(ctx, cursor, "", batch).Result()
			if err != nil {
				return nil, err
			}
			p := client.Pipeline()
			for _, key := range keys {
				p.Do(ctx, "DEBUG", "DIGEST-VALUE", key)
				p.Do(ctx, "ASKING") // for a slot that is being imported; elsewhere its error does no harm
				p.Do(ctx, "PEXPIRETIME", key)
			}
			replies, _ := p.Exec(ctx)
			for i, key := range keys {
				digest, digestErr := replies[3*i].(*redis.Cmd).StringSlice()
				expiry, err := replies[3*i+2].(*redis.Cmd).Int64()
				if err := errors.Join(digestErr, err); err != nil {
					return nil, err
				}
				if expiry != -2 {
					states[key] = state{digest[0], expiry}
				}
			}
			cursor = next
		}
	}
	return states, nil
}

// Client is a new client of one of a node's databases.
func Client(n *harness.Node, db int) *redis.Client {
	base := n.Client().Options()
	return redis.NewClient(&redis.Options{
		Addr: base.Addr, Password: base.Password, TLSConfig: base.TLSConfig, DB: db, Protocol: 2, ReadTimeout: harness.Patience,
	})
}
