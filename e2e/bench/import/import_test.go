// Package importbench measures `bitspan import` against --scan piped into MIGRATE, and checks at full size that both
// sides end equal. It prints a Markdown table. Run it with
//
//	go test ./e2e/bench/import -timeout 0 -run '^$' -bench . -benchtime 1x
package importbench

import (
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
)

func TestMain(m *testing.M) { harness.Main(m) }

const largeSize = 200_000_000

var (
	keys   = flag.Int("keys", 1_000_000, "how many keys the source has")
	rounds = flag.Int("rounds", 3, "how often each way is timed")
)

// sides are one Redis, and a cluster of three primaries behind a proxy.
type sides struct {
	b       *testing.B
	source  *harness.Node
	cluster *harness.Cluster
	proxy   *harness.Proxy
}

func newSides(b *testing.B, keys int) sides {
	s := sides{b: b, source: harness.StartStandalone(b, harness.Options{}), cluster: harness.StartCluster(b, harness.Options{})}
	s.proxy = harness.StartPlainProxy(b, s.cluster)
	rig.Fill(b, s.source.Client(), keys)
	rig.FillLarge(b, s.source.Client(), "large", largeSize)
	return s
}

func (s sides) start(from string, flags ...string) *rig.Import {
	return rig.Options{Binary: harness.PlainBinary(s.b)}.Start(s.b, append([]string{"--from", from, "--to", s.proxy.Addr}, flags...)...)
}

func (s sides) equal() int { return rig.Equal(s.b, 0, []*harness.Node{s.source}, s.cluster.Nodes) }

// migrate moves a thousand keys with each MIGRATE.
func (s sides) migrate(scanCount int) {
	host, port, _ := net.SplitHostPort(s.proxy.Addr)
	cmd := exec.Command("sh", "-c", `"$CLI" -p $FROM --scan --count $COUNT | xargs -n 1000 "$CLI" -e -p $FROM MIGRATE $HOST $PORT "" 0 60000 COPY REPLACE KEYS`)
	cmd.Env = append(os.Environ(), "CLI="+harness.Redis88.Tool(s.b, "cli"), fmt.Sprint("FROM=", s.source.Port()),
		fmt.Sprint("COUNT=", scanCount), "HOST="+host, "PORT="+port)
	if output, err := cmd.CombinedOutput(); err != nil {
		s.b.Fatalf("MIGRATE: %v: %s", err, output[max(0, len(output)-500):])
	}
}

func BenchmarkAgainstMigrate(b *testing.B) {
	s := newSides(b, *keys)
	ways := []struct {
		name string
		copy func()
	}{
		{"`bitspan import`", func() { s.start(s.source.Addr()).Succeeds() }},
		{"`--scan` piped into `MIGRATE`", func() { s.migrate(10) }},
		{"The same with `--count 1000`", func() { s.migrate(1000) }},
	}
	times := make([][]time.Duration, len(ways))
	for round := range *rounds {
		for i, way := range ways {
			s.cluster.Flush(b)
			began := time.Now()
			way.copy()
			times[i] = append(times[i], time.Since(began))
			// MIGRATE sends the time left, so its expiries are not exact, and only its keys are counted.
			if n := s.proxy.Dial(b).Must("DBSIZE").Int(); n != int64(*keys+1) {
				b.Fatalf("%s copied %d keys", way.name, n)
			}
			if i == 0 && round == 0 {
				s.equal()
			}
		}
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
	}
	fmt.Printf("\n| %s keys and a value of %s | Median of %d | The import takes |\n|---|--:|--:|\n", humanize.Comma(int64(*keys)), humanize.Bytes(largeSize), *rounds)
	for i, way := range ways {
		fmt.Printf("| %s | %.1f s | %.2f× |\n", way.name, median(times[i]), median(times[0])/median(times[i]))
	}
}

func BenchmarkEqualUnderAWriter(b *testing.B) {
	fmt.Print("\n| Under a writer | Keys, equal on both sides | The import's peak memory |\n|---|--:|--:|\n")
	report := func(s sides, name string, run *rig.Import, writer *rig.Writer) {
		writer.Await()
		writer.Stop()
		peak := run.PeakRSS()
		run.Finish()
		fmt.Printf("| %s | %s | %s |\n", name, humanize.Comma(int64(s.equal())), humanize.IBytes(uint64(peak)))
	}
	undisturbed := func(name string, keys int) sides {
		s := newSides(b, keys)
		writer, run := rig.StartWriter(b, s.source.Client(), keys), s.start(s.source.Addr(), "--follow")
		run.Await("caught up")
		report(s, name, run, writer)
		s.cluster.Flush(b)
		return s
	}
	undisturbed("A tenth of the keys", *keys/10)
	s := undisturbed("Undisturbed", *keys)
	proxy := s.proxy.Dial(b)
	awaitHalf := func() {
		harness.Until(b, "half of the keys are copied", func() bool { return proxy.Must("DBSIZE").Int() > int64(*keys/2) })
	}

	writer, run := rig.StartWriter(b, s.source.Client(), *keys), s.start(s.source.Addr(), "--follow")
	awaitHalf()
	run.Kill()
	writer.Await()
	run = s.start(s.source.Addr(), "--follow")
	run.Await("unfinished import", "caught up")
	report(s, "Killed half way, and run again", run, writer)
	s.cluster.Flush(b)

	relay := harness.StartRelay(b, s.source.Addr())
	writer, run = rig.StartWriter(b, s.source.Client(), *keys), s.start(relay.Addr, "--follow")
	cut := func() {
		relay.Hold()
		writer.Await()
		relay.Cut()
		relay.Release()
	}
	awaitHalf()
	cut()
	run.Await("was lost", "caught up")
	cut()
	run.Await("was lost", "caught up", "was lost", "caught up")
	report(s, "Its link cut half way, and again when caught up", run, writer)
	s.start(s.source.Addr(), "--verify").Succeeds("both sides are equal")
}
