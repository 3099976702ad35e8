// Segment counts, stores and lists the generated users who have bought, were active in the last 7 days, and have not
// churned.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

const (
	boughtKey, churnedKey, segmentKey = "example:segment:bought", "example:segment:churned", "example:segment:result"
	// An expression names keys by their positions.
	segment = "$1 AND ANY($2..$8) AND NOT $9"
)

func bought(user int) bool  { return user%7 == 0 }
func churned(user int) bool { return user%5 == 0 }

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	p := rdb.Pipeline()
	p.Set(ctx, boughtKey, demo.Bitmap(bought), demo.Life)
	p.Set(ctx, churnedKey, demo.Bitmap(churned), demo.Life)
	query := append([]any{"BITSPAN.QUERY", 9, boughtKey}, demo.SetLastWeek(ctx, p, "example:segment:active:")...)
	query = append(query, churnedKey, "COUNT", segment, "SCAN", segment, 0, 3, "STORE", segmentKey, segment)
	answer := p.Do(ctx, query...)
	p.Expire(ctx, segmentKey, demo.Life)
	stored := p.BitCount(ctx, segmentKey, nil)
	if _, err := p.Exec(ctx); err != nil {
		return err
	}
	replies := answer.Val().([]any)
	fmt.Fprintln(out, "Generated users:", demo.Users)
	fmt.Fprintln(out, "in the segment:", replies[0])
	fmt.Fprintln(out, "the first of them:", replies[1].([]any)[1])
	fmt.Fprintln(out, "stored for other commands:", stored.Val())
	return nil
}
