// UUIDs counts and lists the readers of posts, where generated users are known by UUID and not by a dense number.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

// All bitmaps that are to be compared share one dictionary.
const users, first, second = "example:uuids:users", "example:uuids:post:1", "example:uuids:post:2"

func uuid(user int) string { return fmt.Sprintf("5f0c1d2e-7a3b-4c4d-9e5f-%012d", user) }

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	p := rdb.Pipeline()
	// Every third user reads the first post and every thousandth the second, all twice over.
	for visit := range 2000 {
		p.Do(ctx, "BITSPAN.ADD", first, users, uuid(visit%1000*3))
		p.Do(ctx, "BITSPAN.ADD", second, users, uuid(visit%3*1000))
	}
	unique := p.BitCount(ctx, first, nil)
	has := p.Do(ctx, "BITSPAN.HAS", first, users, uuid(3), uuid(4))
	both := p.Do(ctx, "BITSPAN.QUERY", 2, first, second, "SCAN", "$1 AND $2", 0, 10, "IDS", users)
	// A dictionary does not expire. Its bitmaps mean nothing without it, so they go together.
	p.Del(ctx, first, second)
	p.Do(ctx, "BITSPAN.DROPIDS", users)
	if _, err := p.Exec(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, "Generated visits: 2000 to each of two posts")
	fmt.Fprintln(out, "unique readers of post 1:", unique.Val())
	fmt.Fprintln(out, "users 3 and 4 have read it:", has.Val())
	fmt.Fprintln(out, "read both:", both.Val().([]any)[0].([]any)[1])
	return nil
}
