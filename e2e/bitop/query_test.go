package bitop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// translation makes a random expression, and the BITOPs that work it out on one Redis.
type translation struct {
	generator
	keys   []string
	bitops []command
}

// bitop gives a new key with the result.
func (x *translation) bitop(op string, sources ...string) string {
	key := fmt.Sprint("oracle:", len(x.bitops))
	x.bitops = append(x.bitops, command{"BITOP", op, key, sources})
	return key
}

// zeros is as long as the longest source, as every value of a query is.
func (x *translation) zeros() string {
	return x.bitop("XOR", append(x.keys[:len(x.keys):len(x.keys)], x.keys...)...)
}

func (x *translation) word(word string) string { return pick(x.generator, word, strings.ToLower(word)) }

// expression binds no looser than the level, where OR is 0.
func (x *translation) expression(depth, level int) (text, key string) {
	kind := x.IntN(9)
	switch {
	case depth == 0 || kind == 8:
		i := x.IntN(len(x.keys))
		return fmt.Sprint("$", i+1), x.bitop("OR", x.keys[i], x.zeros())
	case kind < 3:
		op := []string{"OR", "XOR", "AND"}[kind]
		left, a := x.expression(depth-1, kind)
		right, b := x.expression(depth-1, kind)
		if text = left + " " + x.word(op) + " " + right; kind < level {
			text = "(" + text + ")"
		}
		return text, x.bitop(op, a, b)
	case kind == 3:
		text, key = x.expression(depth-1, 3)
		return x.word("NOT") + " " + text, x.bitop("NOT", key)
	}
	list, values := x.list(depth - 1)
	if kind < 6 {
		return x.word([]string{"ANY", "ALL"}[kind-4]) + "(" + list + ")", x.bitop([]string{"OR", "AND"}[kind-4], values...)
	}
	n := x.IntN(min(len(values)+2, 6))
	atLeast := []string{x.bitop("NOT", x.zeros())}
	for range n + 1 {
		atLeast = append(atLeast, x.zeros())
	}
	for _, value := range values {
		for k := n + 1; k > 0; k-- {
			atLeast[k] = x.bitop("OR", atLeast[k], x.bitop("AND", atLeast[k-1], value))
		}
	}
	if kind == 6 {
		return fmt.Sprintf("%s(%d, %s)", x.word("ATLEAST"), n, list), atLeast[n]
	}
	return fmt.Sprintf("%s(%d,%s)", x.word("EXACTLY"), n, list), x.bitop("XOR", atLeast[n], atLeast[n+1])
}

func (x *translation) list(depth int) (text string, values []string) {
	var items []string
	for range 1 + x.IntN(3) {
		if x.IntN(2) == 0 {
			item, value := x.expression(depth, 0)
			items, values = append(items, item), append(values, value)
			continue
		}
		first := x.IntN(len(x.keys))
		last := first + x.IntN(len(x.keys)-first)
		items = append(items, fmt.Sprintf("$%d..$%d", first+1, last+1))
		for _, key := range x.keys[first : last+1] {
			values = append(values, x.bitop("OR", key, x.zeros()))
		}
	}
	return strings.Join(items, ", "), values
}

// page is what a scan of a value gives.
func page(value string, from, count int) harness.Reply {
	var offsets []harness.Reply
	for offset := from; offset < 8*len(value); offset++ {
		if value[offset/8]&(0x80>>(offset%8)) == 0 {
			continue
		}
		if len(offsets) == count {
			return harness.Array(harness.Int(offset), harness.Array(offsets...))
		}
		offsets = append(offsets, harness.Int(offset))
	}
	return harness.Array(harness.Int(0), harness.Array(offsets...))
}

// randomQuery runs up to four actions on both sides. It repeats them, so that the cache serves some.
func (w twins) randomQuery(g generator, keys, destinations []string) {
	w.t.Helper()
	x, query := &translation{generator: g, keys: keys}, command{"BITSPAN.QUERY", len(keys), keys}
	values, verbs := make([]string, 1+g.IntN(4)), []func(value string) harness.Reply{}
	stored := map[string]bool{}
	for i := range values {
		var text string
		text, values[i] = x.expression(2, 0)
		switch destination, from, count := pick(g, destinations...), g.IntN(3000), 1+g.IntN(500); g.IntN(4) {
		case 0:
			query, stored[destination] = append(query, x.word("STORE"), destination, text), true
			verbs = append(verbs, func(value string) harness.Reply { return w.oracle.Must("BITOP", "OR", destination, value) })
		case 1:
			query = append(query, x.word("SCAN"), text, from, count)
			verbs = append(verbs, func(value string) harness.Reply { return page(w.oracle.Must("GET", value).Text(), from, count) })
		default:
			query = append(query, x.word("COUNT"), text)
			verbs = append(verbs, func(value string) harness.Reply { return w.oracle.Must("BITCOUNT", value) })
		}
	}
	want := w.oracle.Pipeline(x.bitops...)[0]
	if !want.IsError() {
		var replies []harness.Reply
		for i, verb := range verbs {
			replies = append(replies, verb(values[i]))
		}
		want = harness.Array(replies...)
	}
	w.oracle.Must("DEL", names("oracle:", len(x.bitops)))
	w.proxy.Expect(want, query...)
	for range 2 {
		if len(stored) == 0 {
			w.proxy.Expect(want, query...)
		}
	}
	for key := range stored {
		w.alike(command{"GET", key}, command{"EXPIRETIME", key})
	}
}

func TestQueriesAgreeWithBitopAndBitcount(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, w := sharedTwins(t, engine)
		g := newGenerator(19)
		w.churn(g, 250, func(_, _ string, sources []string) { w.randomQuery(g, sources, oddKeys) })
		w.sameKeys(s.Cluster)
	})
}

func TestQueriesOverLargeSourcesAgree(t *testing.T) {
	s, w := sharedTwins(t, harness.Redis88)
	g, keys := newGenerator(20), []string{"{t}1", "{t}2", "{t}3", "a", "b", "c", "short", "missing"}
	for round := range 40 {
		key := keys[round%6]
		if round >= 6 {
			key = keys[g.IntN(2)*5] // the rest come to be cached
			w.randomQuery(g, keys[g.IntN(4):], []string{"result", "other"})
		}
		w.do("SET", key, pick(g, g.bitmap, g.dense)(20*kib+g.IntN(700*kib)))
		w.fill(g, g.IntN(kib), "short")
	}
	w.sameKeys(s.Cluster)
}

func TestAQueryFetchesEachChangedSourceOnce(t *testing.T) {
	s, w := sharedTwins(t, harness.Redis88)
	const size = 100 * kib
	g, keys := newGenerator(21), names("day:", 9)
	w.fill(g, size, keys...)
	query := func() {
		w.proxy.Must("BITSPAN.QUERY", 9, keys, "COUNT", "$1 AND ANY($2..$8) AND NOT $9", "COUNT", "ATLEAST(3, $2..$8)")
	}
	query()
	for range 3 {
		w.fill(g, size, keys[7])
		if moved := fetched(t, s.Proxy, query); moved != size {
			t.Errorf("it fetched %d bytes, and one source has %d", moved, size)
		}
	}
	if plan := explanation(w.proxy, "BITSPAN.QUERY", 9, keys, "COUNT", "ATLEAST(3, $2..$8)"); !strings.Contains(plan, "Cached SUM  sources=6") {
		t.Errorf("the plan is:\n%s", plan)
	}
}

// Each user is in exactly one step at any time.
func TestAFunnelAddsUpWhileTransactionsMoveItsUsers(t *testing.T) {
	for name, padding := range map[string]int{"small": 0, "large": 600 * kib} {
		t.Run(name, func(t *testing.T) {
			const users = 64
			s := harness.Shared(t, harness.Redis88)
			c, steps, other := s.Proxy.Dial(t), names("step:", 3), harness.StartProxy(t, s.Cluster)
			c.Must("SET", steps[0], strings.Repeat("\xff", users/8))
			for _, step := range steps {
				c.Must("APPEND", step, make([]byte, padding))
			}
			var stops []func() int
			for half, p := range []*harness.Proxy{s.Proxy, other} {
				stops = append(stops, meanwhile(t, p.Dial(t), func(n int) command {
					move := n / 4
					user, from := half*users/2+move%(users/2), move/(users/2)%3
					return []command{{"MULTI"}, {"SETBIT", steps[from], user, 0}, {"SETBIT", steps[(from+1)%3], user, 1}, {"EXEC"}}[n%4]
				}))
			}
			seen := map[harness.Reply]bool{}
			for round := 0; (round < 100 || len(seen) < 20) && !t.Failed(); round++ {
				reply := c.Must("BITSPAN.QUERY", 3, steps, "COUNT", "$1", "COUNT", "$2", "COUNT", "$3", "COUNT", "EXACTLY(1, $1..$3)")
				if n := reply.Elems(); n[0].Int()+n[1].Int()+n[2].Int() != users || n[3].Int() != users {
					t.Fatalf("the funnel is %v", reply)
				}
				seen[reply] = true
			}
			for _, stop := range stops {
				stop()
			}
		})
	}
}

func TestAQueryInATransactionSeesItsWrites(t *testing.T) {
	_, w := sharedTwins(t, harness.Redis88)
	replies := w.proxy.Pipeline(command{"MULTI"}, command{"SETBIT", "a", 9, 1},
		command{"BITSPAN.QUERY", 2, "a", "b", "STORE", "b", "NOT $1", "COUNT", "$2"}, command{"EXPIRE", "b", 100},
		command{"BITSPAN.QUERY", 1, "b", "COUNT", "$1"}, command{"BITSPAN.QUERY", 1, "b", "COUNT", "$1 $1"}, command{"EXEC"})
	got := replies[len(replies)-1].Elems()
	if len(got) != 5 || got[1] != ints(2, 0) || got[3] != ints(15) || !got[4].HasError("ERR bad expression in action 1, at character 4") {
		t.Errorf("got %v", replies)
	}
}

func ints(numbers ...int) harness.Reply {
	replies := make([]harness.Reply, len(numbers))
	for i, n := range numbers {
		replies[i] = harness.Int(n)
	}
	return harness.Array(replies...)
}
