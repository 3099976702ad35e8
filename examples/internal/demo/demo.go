// Package demo is what the examples share: their connection, and a generated
// population of users. None of its data is real.
package demo

import (
	"context"
	"flag"
	"io"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

// Life is how long the examples' keys last. They all start with "example:".
const Life = time.Hour

// Example talks to bitspan as to any one Redis, and writes what it finds.
type Example func(ctx context.Context, rdb *redis.Client, out io.Writer) error

// Main runs an example against the address that -addr gives.
func Main(example Example) {
	addr := flag.String("addr", "127.0.0.1:6379", "the address of bitspan")
	flag.Parse()
	if err := example(context.Background(), redis.NewClient(&redis.Options{Addr: *addr}), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// SetLastWeek stores who was active on each of the last seven days, and returns the keys.
func SetLastWeek(ctx context.Context, p redis.Pipeliner, prefix string) (keys []any) {
	for day := Days - 7; day < Days; day++ {
		p.Set(ctx, prefix+Date(day), Bitmap(func(user int) bool { return Active(user, day) }), Life)
		keys = append(keys, prefix+Date(day))
	}
	return keys
}
