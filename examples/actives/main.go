// Actives counts daily, weekly and monthly active users, from generated activity.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

const today = demo.Days - 1

// No hash tag: the days spread over all shards.
func dayKey(day int) string { return "example:active:" + demo.Date(day) }

func lastDays(n int) (keys []string) {
	for day := today - n + 1; day <= today; day++ {
		keys = append(keys, dayKey(day))
	}
	return keys
}

func count(ctx context.Context, rdb *redis.Client, op string, keys []string) (int64, error) {
	args := []any{"BITSPAN.COUNT", op}
	for _, key := range keys {
		args = append(args, key)
	}
	return rdb.Do(ctx, args...).Int64()
}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	// A live service calls rdb.SetBit(ctx, dayKey(today), user, 1) at each visit.
	for day := today - 29; day <= today; day++ {
		active := demo.Bitmap(func(user int) bool { return demo.Active(user, day) })
		if err := rdb.Set(ctx, dayKey(day), active, demo.Life).Err(); err != nil {
			return err
		}
	}

	fmt.Fprintln(out, "Generated activity, up to", demo.Date(today))
	for _, query := range []struct {
		name, op string
		days     int
	}{{"daily", "OR", 1}, {"weekly", "OR", 7}, {"monthly", "OR", 30}, {"on all of 3 days", "AND", 3}, {"on just one of 30 days", "ONE", 30}} {
		users, err := count(ctx, rdb, query.op, lastDays(query.days))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-24s %6d\n", query.name, users)
	}

	// To look users up in a result, store it, and give it an expiry in the same transaction.
	const month = "example:active:last-30-days"
	var stored *redis.IntCmd
	if _, err := rdb.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.BitOpOr(ctx, month, lastDays(30)...)
		tx.Expire(ctx, month, demo.Life)
		stored = tx.BitCount(ctx, month, nil)
		return nil
	}); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s holds %d users\n", month, stored.Val())
	return nil
}
