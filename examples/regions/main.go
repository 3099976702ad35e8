// Regions measures next-day retention in each region and across them, from
// generated activity.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

const yesterday, today = demo.Days - 2, demo.Days - 1

// The hash tag keeps a region's days in one slot. User IDs are the same in all regions.
func dayKey(region string, day int) string {
	return "example:active:{" + region + "}:" + demo.Date(day)
}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	if _, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		for day := yesterday; day <= today; day++ {
			var keys []string
			for _, region := range demo.Regions {
				active := demo.Bitmap(func(user int) bool { return demo.Active(user, day) && demo.Region(user, day) == region })
				p.Set(ctx, dayKey(region, day), active, demo.Life)
				keys = append(keys, dayKey(region, day))
			}
			// No one tag could cover this BITOP: its sources are on several shards.
			p.BitOpOr(ctx, dayKey("world", day), keys...)
			p.Expire(ctx, dayKey("world", day), demo.Life)
		}
		return nil
	}); err != nil {
		return err
	}

	fmt.Fprintln(out, "Generated activity: yesterday's users, and where they were today")
	fmt.Fprintf(out, "%-6s %10s %12s %10s\n", "region", "yesterday", "same region", "anywhere")
	for _, region := range append([]string{"world"}, demo.Regions...) {
		counts, err := rdb.Do(ctx, "BITSPAN.RETENTION", dayKey(region, yesterday), dayKey(region, today), dayKey("world", today)).Int64Slice()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-6s %10d %12d %10d\n", region, counts[0], counts[1], counts[2])
	}
	return nil
}
