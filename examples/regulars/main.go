// Regulars counts the generated users who were active on at least 3 of the last 7 days, and on each number of them.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

func main() { demo.Main(run) }

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	p := rdb.Pipeline()
	query := append([]any{"BITSPAN.QUERY", 7}, demo.SetLastWeek(ctx, p, "example:regulars:active:")...)
	if _, err := p.Exec(ctx); err != nil {
		return err
	}
	query = append(query, "COUNT", "ATLEAST(3, $1..$7)")
	for days := 1; days <= 7; days++ {
		query = append(query, "COUNT", fmt.Sprintf("EXACTLY(%d, $1..$7)", days))
	}
	counts, err := rdb.Do(ctx, query...).Int64Slice()
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Generated users:", demo.Users)
	fmt.Fprintln(out, "active on at least 3 of 7 days:", counts[0])
	for days := 1; days <= 7; days++ {
		fmt.Fprintf(out, "on exactly %d: %d\n", days, counts[days])
	}
	return nil
}
