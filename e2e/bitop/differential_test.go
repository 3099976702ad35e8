package bitop

import (
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// oddKeys has names that a temporary key cannot borrow a tag from, and two groups that share a slot.
var oddKeys = []string{
	"a", "b", "c", "", "{", "}", "{}", "x{}{y}", "}{", "{{z}}", "\x00\xff\r\n", "with space",
	"{t}1", "{t}2", "{t}3", "t", "{u}1", "{u}2",
}

// rewrite gives a key a random value of a random type, or none.
func rewrite(g generator, key string) []command {
	var value any
	switch kind := g.IntN(100); {
	case kind < 10:
		return []command{{"DEL", key}}
	case kind < 13:
		return []command{{"DEL", key}, {"RPUSH", key, "no bitmap"}, {"EXPIREAT", key, 4_000_000_000}}
	case kind < 18:
		value = ""
	case kind < 26:
		value = g.Int64N(1e6) - 1000
	case kind < 90:
		value = pick(g, g.bitmap, g.bitmap, g.dense)(1 + g.IntN(300))
	case kind < 94:
		value = g.bitmap(16*kib - 1 + g.IntN(4))
	case kind < 99:
		value = g.dense(17*kib + g.IntN(60*kib))
	default:
		value = g.bitmap(256*kib - 1 + g.IntN(3))
	}
	if g.IntN(3) == 0 {
		return []command{{"SET", key, value, "EXAT", 4_000_000_000}}
	}
	return []command{{"SET", key, value}}
}

// randomBitop also makes some with a bad operator or a bad number of sources.
func randomBitop(g generator, keys []string) (op, destination string, sources []string) {
	op, destination = pick(g, operators...), pick(g, keys...)
	count := 1 + g.IntN(6)
	if op == "NOT" && g.IntN(10) > 0 {
		count = 1
	}
	for range count {
		sources = append(sources, pick(g, keys...))
	}
	if g.IntN(4) == 0 {
		sources[g.IntN(count)] = destination
	}
	if g.IntN(20) == 0 {
		op = pick(g, strings.ToLower(op), strings.ToLower(op), "NAND", "")
	}
	return op, destination, sources
}

func oneSlot(keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return slotmap.Slot(key) != slotmap.Slot(keys[0]) })
}

// churn runs rounds, before each of which three keys change.
func (w twins) churn(g generator, rounds int, round func(op, destination string, sources []string)) {
	w.t.Helper()
	for range rounds {
		w.alike(slices.Concat(rewrite(g, pick(g, oddKeys...)), rewrite(g, pick(g, oddKeys...)), rewrite(g, pick(g, oddKeys...)))...)
		round(randomBitop(g, pick(g, oddKeys, oddKeys, oddKeys, oddKeys[12:16])))
	}
}

func TestBitopAgreesWithOneRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, w := sharedTwins(t, engine)
		w.churn(newGenerator(1), 2000, func(op, destination string, sources []string) { w.bitop(op, destination, sources...) })
		w.sameKeys(s.Cluster)
	})
}

func TestBitopInATransactionAgreesWithOneRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, g := harness.Shared(t, engine), newGenerator(2)
		w := newTwins(t, s.Proxy, s.Oracle)
		w.churn(g, 300, func(op, destination string, sources []string) {
			second, _, others := randomBitop(g, oddKeys)
			w.alike(command{"MULTI"},
				command{"SETBIT", destination, g.IntN(3000), 1},
				command{"BITOP", op, destination, sources},
				command{"EXPIREAT", destination, 4_000_000_001},
				command{"BITCOUNT", destination},
				command{"BITOP", second, destination, others},
				command{"EXEC"}, command{"GET", destination}, command{"EXPIRETIME", destination})
		})
		w.sameKeys(s.Cluster)
	})
}

func TestAnalyticsAgreeWithBitopAndBitcount(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, g := harness.Shared(t, engine), newGenerator(3)
		w := newTwins(t, s.Proxy, s.Oracle)
		w.churn(g, 300, func(op, key string, sources []string) {
			w.count(op, sources...)
			w.retention(key, sources...)
			if w.oracle.Do("STRLEN", key).Int() < 20*kib {
				w.scan(key, 300+g.IntN(9000))
			}
		})
		w.sameKeys(s.Cluster)
	})
}

// Each of these takes the ways of large values: pushdown, copies and kept combinations.
func TestLargeSourcesAgreeWithOneRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, g := harness.Shared(t, engine), newGenerator(4)
		w, keys := newTwins(t, s.Proxy, s.Oracle), []string{"{t}1", "{t}2", "{t}3", "{t}4", "a", "b", "c"}
		change := func(key string) { w.do("SET", key, pick(g, g.bitmap, g.dense)(mib+g.IntN(200*kib))) }
		for _, key := range keys {
			change(key)
		}
		pushdowns := growth(t, s.Proxy, "bitspan_pushdowns_total", "ok", func() {
			for _, op := range slices.Concat(operators[:3], operators[4:]) {
				sources := append(slices.Clone(keys), pick(g, keys...))
				g.Shuffle(len(sources), func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
				for _, key := range keys[:3] {
					change(key)
				}
				for range 3 {
					w.bitop(op, "result", sources...)
					change(pick(g, keys...))
					w.count(op, sources...)
				}
				w.retention(sources[0], sources[1:]...)
				w.bitop(op, pick(g, keys...), sources...)
			}
		})
		if pushdowns == 0 {
			t.Error("nothing was pushed down")
		}
		w.sameKeys(s.Cluster)
	})
}

func TestBitopAgreesInSlotsThatStayHalfMigrated(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, g := harness.Shared(t, engine), newGenerator(5)
		w := newTwins(t, s.Proxy, s.Oracle)
		for _, key := range oddKeys {
			w.fill(g, 20*kib, key)
		}
		for _, key := range []string{"a", "", "{t}1", "{u}2", "{}"} {
			migration := s.Cluster.BeginMigration(t, slotmap.Slot(key), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, key)))
			defer migration.Finish(t)
			migration.MoveKeys(t, key)
		}
		for round := range 250 {
			// Overwriting a key leaves it on its node, where deleting it would move it.
			w.do("SET", pick(g, oddKeys...), g.bitmap(pick(g, 0, 10, 200, 30*kib)))
			if round > 180 {
				w.alike(rewrite(g, pick(g, oddKeys...))...)
			}
			op, destination, sources := randomBitop(g, oddKeys)
			if !oneSlot(append(sources, destination)...) {
				w.bitop(op, destination, sources...)
			}
			w.count(op, sources...)
			if round%20 == 0 {
				w.retention(destination, sources...)
				w.scan(destination, 20_000)
			}
		}
		w.sameKeys(s.Cluster)
	})
}

func TestThousandsOfSources(t *testing.T) {
	_, w := sharedTwins(t, harness.Redis88)
	g, keys := newGenerator(6), names("day:", 3000)
	var sets []command
	for i, key := range keys {
		sets = append(sets, command{"SET", key, g.bitmap(10 + i%3*9*kib)})
	}
	w.alike(sets...)
	for range 3 {
		w.bitop("XOR", "result", keys...)
	}
	w.retention(keys[2], keys...)
}

func TestScanSkipsEmptyStretchesOnTheServer(t *testing.T) {
	s, w := sharedTwins(t, harness.Redis88)
	for _, offset := range []int{0, 1, 8191, 8192, 8193, 70_000, 40_000_000, 40_000_001, 79_999_999} {
		w.do("SETBIT", "sparse", offset, 1)
	}
	w.do("SETBIT", "sparse", 90_000_000, 0)
	for _, page := range []int{1, 2, 9, 1000} {
		if moved := fetched(t, s.Proxy, func() { w.scan("sparse", page) }); moved > 64*kib {
			t.Errorf("pages of %d fetched %d bytes for 9 bits", page, moved)
		}
	}
	w.proxy.Expect(harness.Array(harness.Int(0), harness.Array()), "BITSPAN.SCAN", "sparse", "18446744073709551615")
	for _, rest := range [][]string{{"x"}, {"0", "COUNT"}, {"0", "COUNT", "0"}, {"0", "COUNT", "x"}, {"0", "BOGUS", "1"}} {
		w.proxy.Expect(w.oracle.Do("SCAN", rest), "BITSPAN.SCAN", "sparse", rest)
	}
}
