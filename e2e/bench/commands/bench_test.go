// Package commands measures what small commands cost through bitspan, through a
// peer proxy, and straight to the cluster. It needs Linux, and asserts no speed.
package commands

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

var (
	peer = flag.String("peer", "", "shell command that runs the peer in the foreground, given BENCH_LISTEN, "+
		"BENCH_CLUSTER, BENCH_THREADS and BENCH_READS (primary or replica); the default is twemproxy")
	only     = flag.String("only", "", "run only the scenarios whose names match this regular expression")
	rounds   = flag.Int("rounds", 5, "runs of each contender in each scenario")
	duration = flag.Duration("duration", 500*time.Millisecond, "length of each run")
)

func TestMain(m *testing.M) { harness.Main(m) }

// setup is what the servers and proxies of a scenario are started with.
type setup struct {
	shards, cores int
	tls, replicas bool
}

type scenario struct {
	name, title string
	setup
	workload       workload
	clients, depth int
	// versus names the scenario that differs from this one only in its setup.
	versus string
}

var (
	usual    = setup{shards: 3, cores: 1}
	twoCores = setup{shards: 3, cores: 2}
	secure   = setup{shards: 3, cores: 1, tls: true}
	replicas = setup{shards: 3, cores: 1, replicas: true}
	wide     = setup{shards: 30, cores: 1}
)

// Scenarios with the same setup stand together, and share their servers.
var scenarios = []scenario{
	{"setbit", "SETBIT", usual, setbit, 50, 1, ""},
	{"setbit-16", "SETBIT, depth 16", usual, setbit, 50, 16, ""},
	{"outside", "SETBIT from redis-benchmark", usual, outside, 50, 1, ""},
	{"outside-16", "SETBIT from redis-benchmark, depth 16", usual, outside, 50, 16, ""},
	{"get-16", "GET 16 B, depth 16", usual, get16B, 50, 16, ""},
	{"get-1kb", "GET 1 KB", usual, get1KB, 50, 1, ""},
	{"set-1kb", "SET 1 KB", usual, set1KB, 50, 1, ""},
	{"get-1mb", "GET 1 MB, 8 clients", usual, get1MB, 8, 1, ""},
	{"set-1mb", "SET 1 MB, 8 clients", usual, set1MB, 8, 1, ""},
	{"mget", "MGET of 10 keys", usual, mget, 50, 1, ""},
	{"clients-1", "SETBIT, 1 client", usual, setbit, 1, 1, ""},
	{"clients-24", "SETBIT, 24 clients", usual, setbit, 24, 1, ""},
	{"clients-1000", "SETBIT, 1,000 clients", usual, setbit, 1000, 1, ""},
	{"cores-2", "SETBIT, two cores", twoCores, setbit, 50, 1, "setbit"},
	{"cores-2-16", "SETBIT, depth 16, two cores", twoCores, setbit, 50, 16, "setbit-16"},
	{"tls", "SETBIT, TLS", secure, setbit, 50, 1, "setbit"},
	{"tls-16", "SETBIT, depth 16, TLS", secure, setbit, 50, 16, "setbit-16"},
	{"replica-16", "GET 16 B, depth 16, from replicas", replicas, get16B, 50, 16, "get-16"},
	{"shards-30", "SETBIT, 30 shards", wide, setbit, 50, 1, "setbit"},
	{"shards-30-16", "SETBIT, depth 16, 30 shards", wide, setbit, 50, 16, "setbit-16"},
	{"shards-30-1", "SETBIT, 30 shards, 1 client", wide, setbit, 1, 1, "clients-1"},
	{"shards-30-500", "SETBIT, 30 shards, 500 clients", wide, setbit, 500, 1, "setbit"},
	{"shards-30-500-16", "SETBIT, depth 16, 30 shards, 500 clients", wide, setbit, 500, 16, "setbit-16"},
}

// BenchmarkCommands prints Markdown. Run it once, with -benchtime 1x.
func BenchmarkCommands(b *testing.B) {
	wanted, err := regexp.Compile(*only)
	must(b, err)
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !wanted.MatchString(s.name) })
	if len(chosen) == 0 || *rounds < 1 {
		b.Fatalf("-rounds must be 1 or more, and -only must match one of %s", names())
	}
	harness.PlainBinary(b) // Build while all cores are still ours.
	machine := claimMachine(b)
	var results []result
	for i, s := range chosen {
		if i == 0 || s.setup != chosen[i-1].setup {
			results = append(results, measureSetup(b, machine, s.setup, chosen)...)
		}
	}
	fmt.Print(report(machine.describe(b), results))
}

func names() (all []string) {
	for _, s := range scenarios {
		all = append(all, s.name)
	}
	return all
}

func measureSetup(t testing.TB, m machine, with setup, chosen []scenario) (results []result) {
	scope := &scope{TB: t}
	defer scope.end()
	cluster, contenders := startContenders(scope, m, with)
	for _, s := range chosen {
		if s.setup == with {
			fmt.Fprintln(os.Stderr, "measuring", s.name)
			results = append(results, measure(scope, s, cluster, contenders)...)
		}
	}
	return results
}

// scope stops what was started in it before the benchmark ends, so that idle
// servers do not weigh on later scenarios.
type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) end() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// measure lets the contenders take turns, with another one first in each round.
func measure(t testing.TB, s scenario, cluster *harness.Cluster, contenders []contender) []result {
	if s.workload == outside {
		contenders = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return c.name == direct })
	}
	loads, results := make([]load, len(contenders)), make([]result, len(contenders))
	for _, c := range contenders {
		must(t, c.store(t, s.workload))
	}
	awaitReplication(t, cluster)
	for i, c := range contenders {
		loads[i] = newLoad(t, s, c.target)
		defer loads[i].close()
		results[i] = result{scenario: s, contender: c.name}
		c.warmUp(t, loads[i])
	}
	for round := range *rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			results[i].runs = append(results[i].runs, contenders[i].run(t, loads[i], *duration))
		}
	}
	return results
}

func awaitReplication(t testing.TB, cluster *harness.Cluster) {
	for _, primary := range cluster.Primaries(t) {
		written := harness.InfoInt(t, primary, "master_repl_offset")
		for _, replica := range cluster.Replicas(t, primary) {
			harness.Until(t, "the replicas have the values", func() bool { return harness.InfoInt(t, replica, "slave_repl_offset") >= written })
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
