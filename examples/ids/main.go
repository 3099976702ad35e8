// IDs stores 100,000 generated IDs as a Set, as a dense bitmap and as hashed
// offsets, and shows what each takes in memory and how many it loses.
package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

const population = 100_000

// generate makes IDs as a distributed generator would: large, and far apart.
func generate() []string {
	random, ids := rand.New(rand.NewPCG(1, 2)), make([]string, population)
	for i := range ids {
		ids[i] = strconv.FormatInt(random.Int64(), 10)
	}
	return ids
}

func hashed(id string, bits int) int64 { return int64(crc32.ChecksumIEEE([]byte(id))) % (1 << bits) }

// layout is a way to store the IDs, in which the n-th is id.
type layout struct {
	name  string
	add   func(p redis.Pipeliner, key string, n int, id string)
	count string
}

func layouts(ctx context.Context) []layout {
	all := []layout{
		{"Set", func(p redis.Pipeliner, key string, _ int, id string) { p.SAdd(ctx, key, id) }, "SCARD"},
		{"dense bitmap", func(p redis.Pipeliner, key string, n int, _ string) { p.SetBit(ctx, key, int64(n), 1) }, "BITCOUNT"},
		// Dense IDs need this once, for all bitmaps together, unless a database has them already.
		{"Hash of ID to dense ID", func(p redis.Pipeliner, key string, n int, id string) { p.HSet(ctx, key, id, n) }, "HLEN"},
	}
	for _, bits := range []int{20, 24, 28} {
		add := func(p redis.Pipeliner, key string, _ int, id string) { p.SetBit(ctx, key, hashed(id, bits), 1) }
		all = append(all, layout{fmt.Sprintf("hashed into 2^%d bits", bits), add, "BITCOUNT"})
	}
	return all
}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	const key, batch = "example:ids", 5000
	ids := generate()
	fmt.Fprintf(out, "%d generated IDs\n%-24s %10s %8s %6s\n", population, "layout", "bytes", "counted", "lost")
	for _, layout := range layouts(ctx) {
		p, n := rdb.Pipeline(), 0
		for some := range slices.Chunk(ids, batch) {
			for _, id := range some {
				layout.add(p, key, n, id)
				n++
			}
			p.Expire(ctx, key, demo.Life)
			if _, err := p.Exec(ctx); err != nil {
				return err
			}
		}
		bytes, count := p.MemoryUsage(ctx, key, 0), p.Do(ctx, layout.count, key)
		p.Unlink(ctx, key)
		if _, err := p.Exec(ctx); err != nil {
			return err
		}
		counted := count.Val().(int64)
		fmt.Fprintf(out, "%-24s %10d %8d %6d\n", layout.name, bytes.Val(), counted, population-counted)
	}
	return nil
}
