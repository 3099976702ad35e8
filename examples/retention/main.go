// Retention prints a table of weekly cohorts, from generated activity. With
// -svg FILE it also draws the table as a heat map.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/examples/internal/demo"
)

var svg = flag.String("svg", "", "a file to draw the heat map in")

func main() { demo.Main(run) }

const weeks = demo.Days / 7

func signupKey(week int) string { return "example:signup:week:" + demo.Date(7*week) }
func activeKey(week int) string { return "example:active:week:" + demo.Date(7*week) }

// load stores each day's active users, and rolls them up into weeks.
func load(ctx context.Context, rdb *redis.Client) error {
	_, err := rdb.Pipelined(ctx, func(p redis.Pipeliner) error {
		for week := range weeks {
			var days []string
			for day := 7 * week; day < 7*week+7; day++ {
				days = append(days, "example:active:"+demo.Date(day))
				p.Set(ctx, days[len(days)-1], demo.Bitmap(func(user int) bool { return demo.Active(user, day) }), demo.Life)
			}
			p.BitOpOr(ctx, activeKey(week), days...)
			p.Expire(ctx, activeKey(week), demo.Life)
			p.Set(ctx, signupKey(week), demo.Bitmap(func(user int) bool { return demo.SignupDay(user)/7 == week }), demo.Life)
		}
		return nil
	})
	return err
}

func run(ctx context.Context, rdb *redis.Client, out io.Writer) error {
	if err := load(ctx, rdb); err != nil {
		return err
	}
	fmt.Fprintln(out, "Generated activity: each week's new users, and how many came 1, 2, ... weeks later")
	var table [][]int64
	for cohort := range weeks - 1 {
		// One command gives a whole row: the cohort's size, then its overlap with each week.
		args := []any{"BITSPAN.RETENTION", signupKey(cohort)}
		for week := cohort + 1; week < weeks; week++ {
			args = append(args, activeKey(week))
		}
		row, err := rdb.Do(ctx, args...).Int64Slice()
		if err != nil {
			return err
		}
		table = append(table, row)
		fmt.Fprint(out, demo.Date(7*cohort))
		for _, users := range row {
			fmt.Fprintf(out, " %6d", users)
		}
		fmt.Fprintln(out)
	}
	if *svg == "" {
		return nil
	}
	return os.WriteFile(*svg, heatMap(table), 0o644)
}
