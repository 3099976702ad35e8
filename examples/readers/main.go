// Readers counts and lists the unique readers of posts, from generated visits.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

const first, second = "example:readers:post:1", "example:readers:post:2"

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	var unique *redis.IntCmd
	var both, onlyFirst *redis.Cmd
	if _, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		// Every third user reads the first post and every fifth the second, all twice over.
		for visit := range int64(2000) {
			p.SetBit(ctx, first, visit%1000*3, 1)
			p.SetBit(ctx, second, visit%1000*5, 1)
		}
		p.Expire(ctx, first, demo.Life)
		p.Expire(ctx, second, demo.Life)

		unique = p.BitCount(ctx, first, nil)
		both = p.Do(ctx, "BITSPAN.COUNT", "AND", first, second)
		onlyFirst = p.Do(ctx, "BITSPAN.COUNT", "DIFF", first, second)
		return nil
	}); err != nil {
		return err
	}
	fmt.Fprintln(out, "Generated visits: 2000 to each of two posts")
	fmt.Fprintln(out, "unique readers of post 1:", unique.Val())
	fmt.Fprintln(out, "read both:", both.Val())
	fmt.Fprintln(out, "read only post 1:", onlyFirst.Val())

	readers, err := members(ctx, rdb, second)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "the %d readers of post 2: %v ... %v\n", len(readers), readers[:3], readers[len(readers)-1])
	return nil
}

// members lists the set bits of a bitmap, page by page.
func members(ctx context.Context, rdb *redis.Client, key string) (users []int64, err error) {
	for cursor := int64(0); ; {
		page, err := rdb.Do(ctx, "BITSPAN.SCAN", key, cursor, "COUNT", 300).Slice()
		if err != nil {
			return nil, err
		}
		for _, user := range page[1].([]any) {
			users = append(users, user.(int64))
		}
		if cursor = page[0].(int64); cursor == 0 {
			return users, nil
		}
	}
}
