// Package bitop measures cross-slot BITOP against native BITOP on one Redis,
// and prints Markdown tables. Run it with
//
//	go test ./e2e/bench/bitop -run '^$' -bench . -benchtime 1x
package bitop

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	warmUps, rounds = 3, 15
	// coldRounds each start a proxy.
	coldRounds = 5
)

type shape struct{ sources, size int }

var month = shape{30, 12_500_000}

var shapes = []shape{month, {7, 12_500_000}, {2, 12_500_000}, {300, 1_250_000}, {30, 1_250_000}, {30, 125_000}, {30, 1250}}

func (s shape) String() string {
	return fmt.Sprintf("%d × %s", s.sources, humanize.SIWithDigits(float64(s.size), 2, "B"))
}

// rig is a cluster of three primaries behind a proxy, and one Redis with the same keys.
type rig struct {
	b          *testing.B
	cluster    *harness.Cluster
	standalone *harness.Node
	front      *harness.Proxy

	proxy, native *harness.Client
	keys          []string
	random        *rand.ChaCha8
	changes       int
}

func startProxy(b *testing.B, c *harness.Cluster) *harness.Proxy {
	return harness.StartPlainProxy(b, c, "--memory", "2GiB")
}

func newRig(b *testing.B) *rig {
	r := &rig{b: b, cluster: harness.SharedCluster(b, harness.Redis88), standalone: harness.SharedOracle(b), random: rand.NewChaCha8([32]byte{})}
	r.front = startProxy(b, r.cluster)
	r.proxy, r.native = r.front.Dial(b), harness.Dial(b, r.standalone.Addr())
	return r
}

// load replaces all keys with generated bitmaps, in each of which one bit in 256 is set.
func (r *rig) load(s shape) {
	r.proxy.Same(r.native, "FLUSHALL", "SYNC")
	r.keys = nil
	value := make([]byte, s.size)
	for i := range s.sources {
		_, _ = r.random.Read(value)
		for j, b := range value {
			if value[j] = 0; b < 8 {
				value[j] = 1 << b
			}
		}
		r.keys = append(r.keys, fmt.Sprintf("active:%d", i))
		r.proxy.Same(r.native, "SET", r.keys[i], value)
	}
}

// change flips a new bit in each of the last n sources, on both sides.
func (r *rig) change(n int) {
	var flips []harness.Command
	for _, key := range r.keys[len(r.keys)-n:] {
		r.changes++
		flips = append(flips, harness.Command{"BITFIELD", key, "INCRBY", "u1", r.changes % 10_000, 1})
	}
	r.proxy.Pipeline(flips...)
	r.native.Pipeline(flips...)
}

func (r *rig) or(c *harness.Client) { c.Must("BITOP", "OR", "month", r.keys) }

func timed(run func()) time.Duration {
	start := time.Now()
	run()
	return time.Since(start)
}

func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)))]
}

// race times a query on each side in turn, after so many sources have changed,
// and returns the medians. check must hold after every round.
func (r *rig) race(changed int, native, other, check func()) (natively, otherwise time.Duration) {
	var natives, others []time.Duration
	for range warmUps + rounds {
		r.change(changed)
		natives, others = append(natives, timed(native)), append(others, timed(other))
		check()
	}
	return quantile(natives[warmUps:], 0.5), quantile(others[warmUps:], 0.5)
}

func (r *rig) sameResult() { r.proxy.Same(r.native, "BITCOUNT", "month") }

func (r *rig) raceOr(changed int, other func()) (natively, otherwise time.Duration) {
	return r.race(changed, func() { r.or(r.native) }, other, r.sameResult)
}

func (r *rig) raceCount() (natively, otherwise time.Duration) {
	var want, got harness.Reply
	return r.race(1,
		func() {
			want = r.native.Pipeline(harness.Command{"BITOP", "OR", "month", r.keys}, harness.Command{"BITCOUNT", "month"})[1]
		},
		func() { got = r.proxy.Must("BITSPAN.COUNT", "OR", r.keys) },
		func() {
			if got != want {
				r.b.Fatalf("BITSPAN.COUNT gave %v, and Redis %v", got, want)
			}
		})
}

// raceCold times the first query of new proxies, which also fills their caches.
func (r *rig) raceCold() (natively, otherwise time.Duration) {
	var natives, others []time.Duration
	for range coldRounds {
		p := startProxy(r.b, r.cluster)
		c := p.Dial(r.b)
		c.Must("BITOP", "OR", "none", "none:1", "none:2", "none:3", "none:4") // opens its links
		r.change(1)
		natives, others = append(natives, timed(func() { r.or(r.native) })), append(others, timed(func() { r.or(c) }))
		r.sameResult()
		p.Kill()
	}
	return quantile(natives, 0.5), quantile(others, 0.5)
}

// app does the work without a proxy: it GETs from all shards at once, combines
// eight bytes at a time, and SETs. Small values go in one pipeline.
func (r *rig) app(ctx context.Context, client *redis.ClusterClient, size int) error {
	var (
		mu      sync.Mutex
		result  = make([]byte, size)
		workers errgroup.Group
	)
	workers.SetLimit(2 * len(r.cluster.Nodes))
	for keys := range slices.Chunk(r.keys, max(1, 1_000_000/size)) {
		workers.Go(func() error {
			replies, err := client.Pipelined(ctx, func(p redis.Pipeliner) error {
				for _, key := range keys {
					p.Get(ctx, key)
				}
				return nil
			})
			mu.Lock()
			defer mu.Unlock()
			for _, reply := range replies {
				value, _ := reply.(*redis.StringCmd).Bytes()
				orInto(result, value)
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	return client.Set(ctx, "month", result, 0).Err()
}

func orInto(dst, src []byte) {
	for ; len(dst) >= 8 && len(src) >= 8; dst, src = dst[8:], src[8:] {
		binary.NativeEndian.PutUint64(dst, binary.NativeEndian.Uint64(dst)|binary.NativeEndian.Uint64(src))
	}
	for i, b := range src {
		dst[i] |= b
	}
}

func milliseconds(d time.Duration) string {
	return humanize.FtoaWithDigits(d.Seconds()*1000, map[bool]int{true: 1, false: 3}[d >= time.Millisecond]) + " ms"
}

func ratio(native, other time.Duration) string {
	return fmt.Sprintf("%.2f× (%s)", float64(other)/float64(native), milliseconds(other))
}

func BenchmarkOr(b *testing.B) {
	r := newRig(b)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: r.cluster.Addrs(), ReadTimeout: harness.Patience, WriteTimeout: harness.Patience})
	defer client.Close()
	table := "\nTime as a multiple of native Redis's; below 1 is faster.\n\n" +
		"| Sources | Native BITOP OR | BITOP OR, one changed | BITSPAN.COUNT, one changed | BITOP OR, all changed | BITOP OR, first query | An app with go-redis | The transfer alone |\n" +
		"|---|--:|--:|--:|--:|--:|--:|--:|\n"
	for _, s := range shapes {
		r.load(s)
		throughProxy := func() { r.or(r.proxy) }
		native, oneChanged := r.raceOr(1, throughProxy)
		count := ratio(r.raceCount())
		allChanged := ratio(r.raceOr(s.sources, throughProxy))
		app := ratio(r.raceOr(s.sources, func() {
			if err := r.app(b.Context(), client, s.size); err != nil {
				b.Fatal(err)
			}
		}))
		transfer := ratio(r.race(s.sources, func() { r.or(r.native) }, r.transfer(s.size), func() {}))
		table += fmt.Sprintf("| %s | %s | %s | %s | %s | %s | %s | %s |\n",
			s, milliseconds(native), ratio(native, oneChanged), count, allChanged, ratio(r.raceCold()), app, transfer)
	}
	fmt.Println(table)
}
