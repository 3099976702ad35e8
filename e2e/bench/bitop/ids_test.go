package bitop

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bitspan/bitspan/e2e/harness"
)

const (
	population, activeEachDay = 1_000_000, 300_000
	addBatch                  = 10_000
)

func uuids() []string {
	random, all := rand.New(rand.NewPCG(1, 2)), make([]string, population)
	for i := range all {
		a, b := random.Uint64(), random.Uint64()
		all[i] = fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", a>>32, a>>16&0xffff, a&0xffff, b>>48, b&(1<<48-1))
	}
	return all
}

// activeOn chooses a day's users.
func activeOn(day int, all []string) []string {
	active := make([]string, activeEachDay)
	for i, user := range rand.New(rand.NewPCG(3, uint64(day))).Perm(len(all))[:activeEachDay] {
		active[i] = all[user]
	}
	return active
}

// addAll sends the members in batches, one at a time, and returns how long the server took.
func addAll(b *testing.B, c *harness.Client, members []string, command ...any) (took time.Duration) {
	for batch := range slices.Chunk(members, addBatch) {
		wire := harness.Encode(append(slices.Clone(command), batch))
		took += timed(func() {
			err := c.TrySendRaw(wire)
			if reply, failure := c.TryReceive(); err != nil || failure != nil || reply.IsError() {
				b.Errorf("%v gave %v, %v, %v", command, reply, err, failure)
			}
		})
	}
	return took
}

// stored is how much more memory the nodes use after fill.
func stored(b *testing.B, nodes []*harness.Node, fill func()) (bytes int64) {
	used := func() (total int64) {
		for _, n := range nodes {
			total += harness.InfoInt(b, n, "used_memory") - harness.InfoInt(b, n, "mem_clients_normal")
		}
		return total
	}
	before := used()
	fill()
	return used() - before
}

func size(bytes int64) string { return humanize.SIWithDigits(float64(bytes), 1, "B") }

// rate is the commands per second of 50 clients that each wait for their reply.
func (r *rig) rate(next func(n int) harness.Command) float64 {
	const clients, lasting, different = 50, 400 * time.Millisecond, 200
	var (
		all      sync.WaitGroup
		answered atomic.Int64
	)
	start := make(chan struct{})
	for i := range clients {
		c, wires := r.front.Dial(r.b), make([][]byte, different)
		for n := range wires {
			wires[n] = harness.Encode(next(i*different + n))
		}
		all.Go(func() {
			defer c.Close()
			<-start
			for began, n := time.Now(), 0; time.Since(began) < lasting; n++ {
				err := c.TrySendRaw(wires[n%different])
				if reply, failure := c.TryReceive(); err != nil || failure != nil || reply.IsError() {
					r.b.Errorf("got %v, %v, %v", reply, err, failure)
					return
				}
				answered.Add(1)
			}
		})
	}
	close(start)
	all.Wait()
	return float64(answered.Load()) / lasting.Seconds()
}

func BenchmarkIDsSpeed(b *testing.B) {
	r, members := newRig(b), uuids()
	r.proxy.Same(r.native, "FLUSHALL", "SYNC")
	native, through := addAll(b, r.native, members, "SADD", "all"), addAll(b, r.proxy, members, "BITSPAN.ADD", "all", "users")
	r.proxy.Expect(harness.Int(population), "BITCOUNT", "all")
	var ratios []float64
	for range 5 {
		setbit := r.rate(func(n int) harness.Command { return harness.Command{"SETBIT", fmt.Sprint("day:", n%30), n * 97, 1} })
		add := r.rate(func(n int) harness.Command {
			return harness.Command{"BITSPAN.ADD", fmt.Sprint("day:", n%30), "users", members[n*97]}
		})
		ratios = append(ratios, add/setbit)
	}
	slices.Sort(ratios)
	fmt.Printf("\n| BITSPAN.ADD | Against | Is |\n|---|---|--:|\n| Time for a million new UUIDs, in batches of %d | SADD on one Redis | %s |\n"+
		"| Rate for a known one, with 50 clients | SETBIT through the proxy | %.2f× |\n\n", addBatch, ratio(native, through), ratios[len(ratios)/2])
}

// BenchmarkIDsMemory has two proxies add the same million UUIDs at once, and then stores a month of them.
func BenchmarkIDsMemory(b *testing.B) {
	r, members := newRig(b), uuids()
	r.proxy.Same(r.native, "FLUSHALL", "SYNC")
	dictionary := stored(b, r.cluster.Nodes, func() {
		var adders sync.WaitGroup
		for _, c := range []*harness.Client{r.proxy, startProxy(b, r.cluster).Dial(b)} {
			adders.Go(func() { addAll(b, c, members, "BITSPAN.ADD", "all", "users") })
		}
		adders.Wait()
	})
	r.proxy.Expect(harness.Int(population), "BITCOUNT", "all")
	var listed []string
	for cursor := int64(0); cursor != 0 || listed == nil; {
		page := r.proxy.Must("BITSPAN.SCAN", "all", cursor, "COUNT", 50_000, "IDS", "users").Elems()
		cursor, listed = page[0].Int(), append(listed, page[1].Texts()...)
	}
	if slices.Sort(listed); !slices.Equal(listed, slices.Sorted(slices.Values(members))) {
		b.Fatal("the list is not that of the members")
	}
	density := population / float64(8*r.proxy.Must("STRLEN", "all").Int())

	var bitmaps, sets int64
	for day := range month.sources {
		key, active := fmt.Sprint("day:", day), activeOn(day, members)
		addAll(b, r.proxy, active, "BITSPAN.ADD", key, "users")
		addAll(b, r.native, active, "SADD", key)
		bitmaps, sets = bitmaps+r.proxy.Must("MEMORY", "USAGE", key).Int(), sets+r.native.Must("MEMORY", "USAGE", key, "SAMPLES", 0).Int()
		r.native.Must("DEL", key)
	}
	fmt.Printf("\nThirty days of 300,000 out of a million UUIDs. The offsets are %.1f%% dense.\n\n| Layout | Once | The days | Against Sets |\n|---|--:|--:|--:|\n"+
		"| Sets on one Redis | | %s | 1× |\n| Bitmaps and a dictionary | %s, or %d B for each UUID | %s | %.2f× |\n\n",
		100*density, size(sets), size(dictionary), dictionary/population, size(bitmaps), float64(dictionary+bitmaps)/float64(sets))
}
