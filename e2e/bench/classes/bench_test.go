// Package classes measures every class of command, as rounds per second through
// bitspan over those of one standalone Redis. It asserts no speed.
package classes

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

var (
	only     = flag.String("only", "", "measure only the cells whose names, such as sinter/small/50, match this regular expression")
	chartTo  = flag.String("chart", "", "also draw the figures into this SVG file")
	runs     = flag.Int("runs", 3, "runs of each side for each cell")
	duration = flag.Duration("duration", 300*time.Millisecond, "length of each run; 150ms with -short")
)

func TestMain(m *testing.M) { harness.Main(m) }

// column is one way to measure each row.
type column struct {
	size
	clients int
}

var columns = []column{{small, 50}, {small, 1}, {large, 50}, {large, 1}}

const splitPolicy = `apiVersion: bitspan.dev/v1alpha1
kind: RoutingPolicy
metadata: {name: cache}
spec: {crossSlot: {transactions: Split}}
`

// bench is the servers, which all rows share, and the proxies of the present row.
type bench struct {
	testing.TB
	cluster *harness.Cluster
	redis   *harness.Node
	setup   setup
	proxies []*harness.Proxy
}

// BenchmarkClasses prints Markdown. Run it once, with -benchtime 1x.
func BenchmarkClasses(t *testing.B) {
	wanted, err := regexp.Compile(*only)
	if err != nil || *runs < 1 {
		t.Fatal("-only must be a regular expression, and -runs 1 or more: ", err)
	}
	if testing.Short() {
		*duration = 150 * time.Millisecond
	}
	b := &bench{TB: t, cluster: harness.SharedCluster(t, harness.Redis88), redis: harness.SharedOracle(t)}
	var table strings.Builder
	var names []string
	var results []measured
	for _, r := range rows() {
		names = append(names, r.name)
		ratios, cells := make([]float64, len(columns)), make([]string, len(columns))
		for i, c := range columns {
			if name := fmt.Sprintf("%s/%s/%d", r.name, c.name, c.clients); wanted.MatchString(name) && (r.sized || c.size == small) {
				ratios[i] = b.measure(name, r, c)
				cells[i] = fmt.Sprintf("%.2f", ratios[i])
			}
		}
		if slices.Max(ratios) > 0 {
			results = append(results, measured{r, ratios})
			fmt.Fprintf(&table, "| %s | %s | %s |\n", r.title, strings.Join(cells, " | "), r.least())
		}
	}
	if *chartTo != "" {
		if err := os.WriteFile(*chartTo, []byte(chart(results)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if table.Len() == 0 {
		t.Fatalf("-only matches no cell; the rows are %s", names)
	}
	fmt.Printf("\nRounds per second through bitspan over one standalone Redis's: the median of %d alternating runs of %v, on 3 shards.\n"+
		"Small values are strings of %d bytes, bitmaps of %d and collections of %d members; large ones have %d, %d and %d.\n\n"+
		"| One round | Small, 50 clients | Small, 1 client | Large, 50 clients | Large, 1 client | Goal for small, 50 |\n|---|--:|--:|--:|--:|--:|\n%s\n",
		*runs, *duration, small.text, small.bitmap, small.members, large.text, large.bitmap, large.members, &table)
}

// least is the row's goal. There is none for more than two proxies.
func (r row) least() string {
	if r.further > 1 {
		return ""
	}
	return fmt.Sprint(cmp.Or(r.goal, usualGoal))
}

// start leaves just the proxies of a setup running, since each further one has to agree to holds.
func (b *bench) start(s setup) (addrs []string) {
	if b.proxies == nil || s != b.setup {
		for _, proxy := range b.proxies {
			proxy.Kill()
		}
		var flags []string
		if s.split {
			flags = []string{"--policy", filepath.Join(b.TempDir(), "split.yaml")}
			if err := os.WriteFile(flags[1], []byte(splitPolicy), 0o600); err != nil {
				b.Fatal(err)
			}
		}
		b.setup, b.proxies = s, nil
		for range 1 + s.further {
			b.proxies = append(b.proxies, harness.StartPlainProxy(b, b.cluster, flags...))
		}
	}
	for _, proxy := range b.proxies {
		addrs = append(addrs, proxy.Addr)
	}
	return addrs
}

// fill leaves one side with just the row's keys.
func (b *bench) fill(addr string, r row, s size) {
	conn := harness.Dial(b, addr)
	defer conn.Close()
	conn.Must("FLUSHALL")
	for _, fill := range r.fills {
		for commands := range slices.Chunk(fill(s), 100) {
			if replies := conn.Pipeline(commands...); slices.ContainsFunc(replies, harness.Reply.IsError) {
				b.Fatalf("%s: storing the keys gave %v", r.name, replies)
			}
		}
	}
}

func (b *bench) cpu() (total time.Duration) {
	for _, proxy := range b.proxies {
		total += proxy.CPU(b)
	}
	return total
}

// measure lets the two sides take turns, and gives the median of the ratios.
func (b *bench) measure(name string, r row, c column) float64 {
	rounds := make([][][]trip, c.clients)
	for i := range rounds {
		rounds[i] = makeRounds(r, c.size, i)
	}
	var sides [2]load
	for i, addrs := range [][]string{b.start(r.setup), {b.redis.Addr()}} {
		b.fill(addrs[0], r, c.size)
		sides[i] = newLoad(b, addrs, rounds)
		defer sides[i].close()
	}
	if got, want := sides[0].replies(b), sides[1].replies(b); !r.inexact && !slices.Equal(got, want) {
		b.Fatalf("%s: bitspan answers %.300s, and Redis %.300s", name, fmt.Sprint(got), fmt.Sprint(want))
	}
	for _, side := range sides {
		side.run(b, *duration/3)
	}
	var ratios []float64
	var rates [2]float64
	proxied, cpu := 0, b.cpu()
	for run := range *runs {
		var done [2]int
		var rate [2]float64
		for turn := range sides {
			i := (run + turn) % len(sides)
			count, took := sides[i].run(b, *duration)
			done[i], rate[i] = count, float64(count)/took.Seconds()
			rates[i] += rate[i] / float64(*runs)
		}
		proxied += done[0]
		ratios = append(ratios, rate[0]/rate[1])
	}
	slices.Sort(ratios)
	median := (ratios[(len(ratios)-1)/2] + ratios[len(ratios)/2]) / 2
	fmt.Fprintf(os.Stderr, "%-26s %.3f (%.3f–%.3f)  bitspan %.0f/s, Redis %.0f/s, the proxies' CPU %.0f µs a round\n",
		name, median, ratios[0], ratios[len(ratios)-1], rates[0], rates[1], float64((b.cpu()-cpu).Microseconds())/float64(proxied))
	return median
}
