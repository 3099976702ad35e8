// Funnel counts the generated users who got to each step of a purchase, in one call and at one instant.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

// One generated user in so many takes each step.
var steps = []struct {
	name  string
	oneIn int
}{{"visited", 2}, {"searched", 5}, {"added to the cart", 4}, {"paid", 7}}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	query, actions := []any{"BITSPAN.QUERY", len(steps)}, []any{}
	for i, step := range steps {
		key := fmt.Sprint("example:funnel:step:", i)
		if err := rdb.Set(ctx, key, demo.Bitmap(func(user int) bool { return user%step.oneIn == 0 }), demo.Life).Err(); err != nil {
			return err
		}
		// A user counts for a step only if they took all the earlier ones too.
		query, actions = append(query, key), append(actions, "COUNT", fmt.Sprintf("ALL($1..$%d)", i+1))
	}
	counts, err := rdb.Do(ctx, append(query, actions...)...).Int64Slice()
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Generated users:", demo.Users)
	for i, step := range steps {
		fmt.Fprintf(out, "%-18s %6d %5.1f%%\n", step.name, counts[i], 100*float64(counts[i])/float64(counts[0]))
	}
	return nil
}
