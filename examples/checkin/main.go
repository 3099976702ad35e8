// Checkin keeps a bitmap for each user and month, rewards each day's check-in
// once, and counts streaks across the ends of months. Its check-ins are generated.
package main

import (
	"context"
	"fmt"
	"io"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

func monthKey(user int, day time.Time) string {
	return fmt.Sprintf("example:checkin:%d:%s", user, day.Format("2006-01"))
}

// checkIn reports whether this is the day's first. SETBIT returns the old bit,
// so of any number of calls at once, just one sees 0.
func checkIn(ctx context.Context, rdb *redis.Client, user int, day time.Time) (first bool, err error) {
	var old *redis.IntCmd
	_, err = rdb.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		old = tx.SetBit(ctx, monthKey(user, day), int64(day.Day()-1), 1)
		tx.Expire(ctx, monthKey(user, day), demo.Life)
		return nil
	})
	return err == nil && old.Val() == 0, err
}

// streak counts the days in a row, up to and including day, with a check-in.
func streak(ctx context.Context, rdb *redis.Client, user int, day time.Time) (days int, err error) {
	for {
		// The month so far, as a number whose lowest bit is day.
		month, err := rdb.BitFieldRO(ctx, monthKey(user, day), fmt.Sprint("u", day.Day()), 0).Result()
		if err != nil {
			return 0, err
		}
		run := bits.TrailingZeros64(^uint64(month[0]))
		if days += run; run < day.Day() {
			return days, nil
		}
		day = day.AddDate(0, 0, -run)
	}
}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	const user, taps = 42, 5
	start := time.Date(2026, time.October, 27, 0, 0, 0, 0, time.UTC)
	if err := rdb.Del(ctx, monthKey(user, start), monthKey(user, start.AddDate(0, 1, 0))).Err(); err != nil {
		return err
	}
	fmt.Fprintf(out, "Generated check-ins: %d taps at once on each day but 2026-10-28\n", taps)
	for _, later := range []int{0, 2, 3, 4, 5, 6} {
		day := start.AddDate(0, 0, later)
		var rewards atomic.Int64
		var requests errgroup.Group
		for range taps {
			requests.Go(func() error {
				first, err := checkIn(ctx, rdb, user, day)
				if first {
					rewards.Add(1)
				}
				return err
			})
		}
		if err := requests.Wait(); err != nil {
			return err
		}
		days, err := streak(ctx, rdb, user, day)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s rewards=%d streak=%d\n", day.Format(time.DateOnly), rewards.Load(), days)
	}
	return nil
}
