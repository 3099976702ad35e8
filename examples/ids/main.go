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

// layout is a way to store the IDs.
type layout struct {
	name, add, count string
	// args are those that add the n-th ID.
	args func(n int, id string) []any
}

func layouts() []layout {
	all := []layout{
		{"Set", "SADD", "SCARD", func(_ int, id string) []any { return []any{id} }},
		{"dense bitmap", "BITFIELD", "BITCOUNT", func(n int, _ string) []any { return []any{"SET", "u1", n, 1} }},
		// Dense IDs need this once, for all bitmaps together, unless a database has them already.
		{"Hash of ID to dense ID", "HSET", "HLEN", func(n int, id string) []any { return []any{id, n} }},
	}
	for _, bits := range []int{20, 24, 28} {
		args := func(_ int, id string) []any { return []any{"SET", "u1", hashed(id, bits), 1} }
		all = append(all, layout{fmt.Sprintf("hashed into 2^%d bits", bits), "BITFIELD", "BITCOUNT", args})
	}
	return all
}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	const key, batch = "example:ids", 5000
	ids := generate()
	fmt.Fprintf(out, "%d generated IDs\n%-24s %10s %8s %6s\n", population, "layout", "bytes", "counted", "lost")
	for _, layout := range layouts() {
		p, n := rdb.Pipeline(), 0
		for some := range slices.Chunk(ids, batch) {
			command := []any{layout.add, key}
			for _, id := range some {
				command = append(command, layout.args(n, id)...)
				n++
			}
			p.Do(ctx, command...)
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
