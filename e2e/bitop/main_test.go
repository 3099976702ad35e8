// Package bitop tests BITOP across slots, its cache and the analytics commands,
// on real clusters and against one standalone Redis.
package bitop

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type command = harness.Command

const (
	kib = 1 << 10
	mib = 1 << 20
)

var operators = []string{"AND", "OR", "XOR", "NOT", "DIFF", "DIFF1", "ANDOR", "ONE"}

// generator makes bitmaps and choices from a seed.
type generator struct {
	*rand.Rand
	bytes *rand.ChaCha8
}

func newGenerator(seed byte) generator {
	source := rand.NewChaCha8([32]byte{seed})
	return generator{rand.New(source), source}
}

// bitmap sets half the bits of a quarter of the bytes, so that an OR of many is not all ones.
func (g generator) bitmap(size int) []byte {
	b := make([]byte, size)
	_, _ = g.bytes.Read(b)
	for i, keep := range b {
		if keep%7 > 1 {
			b[i] = 0
		}
	}
	return b
}

// dense sets most bits, so that an AND of many is not all zeros.
func (g generator) dense(size int) []byte {
	b := g.bitmap(size)
	for i := range b {
		b[i] = ^b[i]
	}
	return b
}

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

// twins is a proxy's client and an oracle's, which are given the same commands.
type twins struct {
	t             *testing.T
	proxy, oracle *harness.Client
}

func newTwins(t *testing.T, p *harness.Proxy, oracle *harness.Node) twins {
	t.Helper()
	return twins{t, p.Dial(t), harness.Dial(t, oracle.Addr())}
}

// sharedTwins uses the package's stack, with all keys deleted.
func sharedTwins(t *testing.T, engine harness.Engine) (*harness.Stack, twins) {
	t.Helper()
	s := harness.Shared(t, engine)
	return s, newTwins(t, s.Proxy, s.Oracle)
}

func (w twins) do(words ...any) harness.Reply {
	w.t.Helper()
	return w.proxy.Same(w.oracle, words...)
}

// fill gives each key a new bitmap of the size.
func (w twins) fill(g generator, size int, keys ...string) {
	w.t.Helper()
	for _, key := range keys {
		w.do("SET", key, g.bitmap(size))
	}
}

// bitop compares a BITOP's reply, and then its destination.
func (w twins) bitop(op, destination string, sources ...string) {
	w.t.Helper()
	w.alike(command{"BITOP", op, destination, sources}, command{"GET", destination}, command{"TYPE", destination}, command{"EXPIRETIME", destination})
}

func (w twins) alike(commands ...command) {
	w.t.Helper()
	got, want := w.proxy.Pipeline(commands...), w.oracle.Pipeline(commands...)
	for i := range want {
		if got[i] != want[i] {
			w.t.Fatalf("%.40q\nreply %d is %v, and Redis's is %v", commands, i, got[i], want[i])
		}
	}
}

// oracleCount is the BITCOUNT of a BITOP on the oracle, or the BITOP's error.
func (w twins) oracleCount(op string, sources ...string) harness.Reply {
	replies := w.oracle.Pipeline(command{"BITOP", op, "counted", sources}, command{"BITCOUNT", "counted"}, command{"DEL", "counted"})
	if replies[0].IsError() {
		return replies[0]
	}
	return replies[1]
}

func (w twins) count(op string, sources ...string) {
	w.t.Helper()
	w.proxy.Expect(w.oracleCount(op, sources...), "BITSPAN.COUNT", op, sources)
}

func (w twins) retention(cohort string, days ...string) {
	w.t.Helper()
	counts := []harness.Reply{w.oracleCount("OR", cohort)}
	for _, day := range days {
		counts = append(counts, w.oracleCount("AND", cohort, day))
	}
	want := harness.Array(counts...)
	for _, count := range counts {
		if count.IsError() {
			want = count
		}
	}
	w.proxy.Expect(want, "BITSPAN.RETENTION", cohort, days)
}

// scan pages through a key, which must give the set bits of the oracle's value.
func (w twins) scan(key string, page int) {
	w.t.Helper()
	value := w.oracle.Do("GET", key)
	if value.IsError() {
		w.proxy.Expect(value, "BITSPAN.SCAN", key, 0)
		return
	}
	var offsets []harness.Reply
	for i, b := range []byte(value.Text()) {
		for bit := 0; b != 0 && bit < 8; bit++ {
			if b&(0x80>>bit) != 0 {
				offsets = append(offsets, harness.Int(8*i+bit))
			}
		}
	}
	for cursor := int64(0); ; {
		reply, n := w.proxy.Must("BITSPAN.SCAN", key, cursor, "COUNT", page).Elems(), min(page, len(offsets))
		if want := harness.Array(offsets[:n]...); reply[1] != want {
			w.t.Fatalf("scan of %q from %d gave %v, want %v", key, cursor, reply[1], want)
		}
		if offsets, cursor = offsets[n:], reply[0].Int(); (cursor == 0) != (len(offsets) == 0) {
			w.t.Fatalf("scan of %q gave the cursor %d with %d bits left", key, cursor, len(offsets))
		} else if cursor == 0 {
			return
		}
	}
}

// sameKeys fails if the nodes hold a key that the oracle does not, such as a temporary one.
func (w twins) sameKeys(c *harness.Cluster) {
	w.t.Helper()
	var keys []harness.Reply
	for _, key := range c.Keys(w.t) {
		keys = append(keys, harness.Bulk(key))
	}
	if got, want := harness.Array(keys...).Sorted(), w.oracle.Must("KEYS", "*").Sorted(); got != want {
		w.t.Fatalf("the nodes hold %q, and Redis %q", got.Texts(), want.Texts())
	}
}

func names(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i)
	}
	return keys
}

// calls is how often a node has run a command.
func calls(t *testing.T, n *harness.Node, name string) (count int) {
	t.Helper()
	_, stats, _ := strings.Cut(fmt.Sprint(harness.On(t, n, "INFO", "commandstats")), "cmdstat_"+name+":calls=")
	_, _ = fmt.Sscanf(stats, "%d", &count)
	return count
}

// growth is how much a metric rises while run runs.
func growth(t *testing.T, p *harness.Proxy, metric, label string, run func()) int {
	t.Helper()
	before := p.Metric(t, metric, label)
	run()
	return int(p.Metric(t, metric, label) - before)
}

func fetched(t *testing.T, p *harness.Proxy, run func()) int {
	t.Helper()
	return growth(t, p, "bitspan_plan_bytes_total", "fetched", run)
}

func explanation(c *harness.Client, words ...any) string {
	return strings.Join(c.Must(append(command{"BITSPAN.EXPLAIN"}, words...)...).Texts(), "\n")
}

// meanwhile sends the commands that next makes, over and over, until stop is
// called. That returns how many have been answered. None may fail.
func meanwhile(t *testing.T, c *harness.Client, next func(n int) command) (stop func() int) {
	done, answered := make(chan struct{}), make(chan int)
	go func() {
		for n := 0; ; n++ {
			select {
			case <-done:
				answered <- n
				return
			default:
			}
			if reply, err := c.TryDo(next(n)...); err != nil || reply.IsError() {
				t.Errorf("background command %d: %v, %v", n, reply, err)
				<-done
			}
		}
	}()
	stop = sync.OnceValue(func() int {
		close(done)
		return <-answered
	})
	t.Cleanup(func() { stop() })
	return stop
}

func policyFile(t *testing.T, spec string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	text := "apiVersion: bitspan.dev/v1alpha1\nkind: RoutingPolicy\nmetadata: {name: test}\nspec: " + spec + "\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
