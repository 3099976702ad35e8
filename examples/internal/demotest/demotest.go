// Package demotest runs the examples against a real cluster and proxy.
package demotest

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/examples/internal/demo"
)

// Expect runs an example twice, as a user might. Each time its output must hold
// the lines, whatever their spacing, and it must leave only keys that expire.
func Expect(t *testing.T, example demo.Example, lines ...string) (output string) {
	t.Helper()
	s := harness.Shared(t, harness.Redis88)
	rdb := redis.NewClient(&redis.Options{Addr: s.Proxy.Addr, ReadTimeout: harness.Patience})
	defer rdb.Close()
	for range 2 {
		var out strings.Builder
		if err := example(t.Context(), rdb, &out); err != nil {
			t.Fatal(err)
		}
		output = out.String()
		printed := map[string]bool{}
		for line := range strings.Lines(output) {
			printed[strings.Join(strings.Fields(line), " ")] = true
		}
		for _, line := range lines {
			if !printed[line] {
				t.Errorf("no line %q in:\n%s", line, output)
			}
		}
	}
	for _, key := range s.Cluster.Keys(t) {
		if !strings.HasPrefix(key, "example:") || rdb.TTL(t.Context(), key).Val() <= 0 {
			t.Errorf("the example left %q for good", key)
		}
	}
	return output
}

// Count counts generated users without Redis.
func Count(member func(user int) bool) (n int) {
	for user := range demo.Users {
		if member(user) {
			n++
		}
	}
	return n
}

// ActiveIn says whether a user came on any of so many days from the first.
func ActiveIn(user, first, days int) bool {
	for day := first; day < first+days; day++ {
		if demo.Active(user, day) {
			return true
		}
	}
	return false
}
