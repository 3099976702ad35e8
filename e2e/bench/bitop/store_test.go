package bitop

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/bitspan/bitspan/e2e/harness"
)

// arrive sets so many bits of the last source, at random offsets and on both sides.
func (r *rig) arrive(bits, size int) {
	set, random := harness.Command{"BITFIELD", r.keys[len(r.keys)-1]}, rand.New(r.random)
	for range bits {
		set = append(set, "SET", "u1", random.IntN(8*size), 1)
	}
	r.proxy.Same(r.native, set...)
}

// BenchmarkStore shows how the month's BITOP OR depends on how much of its result has to be sent.
func BenchmarkStore(b *testing.B) {
	r := newRig(b)
	r.load(month)
	today := r.keys[len(r.keys)-1]
	table := "\n| The month's BITOP OR | Against one Redis |\n|---|--:|\n"
	for _, arrivals := range []int{1000, 10_000} {
		took := ratio(r.race(1, func() { r.or(r.native) }, func() { r.or(r.proxy) }, func() {
			r.sameResult()
			r.arrive(arrivals, month.size)
		}))
		table += fmt.Sprintf("| After %s new bits at random offsets | %s |\n", humanize.Comma(int64(arrivals)), took)
	}
	expiring := func(c *harness.Client) func() {
		return func() {
			c.Pipeline(harness.Command{"MULTI"}, harness.Command{"BITOP", "OR", "month", r.keys}, harness.Command{"EXPIRE", "month", 3600}, harness.Command{"EXEC"})
		}
	}
	table += fmt.Sprintf("| In a MULTI with EXPIRE | %s |\n", ratio(r.race(1, expiring(r.native), expiring(r.proxy), r.sameResult)))

	node, buffer := harness.Dial(b, r.cluster.OwnerOf(b, today).Addr()), make([]byte, 256<<10)
	get := ratio(r.race(1, func() { r.or(r.native) }, func() {
		node.Send("GET", today)
		if err := discard(node, bulkSize(month.size), buffer); err != nil {
			b.Fatal(err)
		}
	}, func() {}))
	fmt.Printf("%s| Only a GET of today's bitmap, straight from its node | %s |\n\n", table, get)
}
