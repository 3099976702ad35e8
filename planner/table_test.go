package planner_test

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/slotmap"
)

func TestMain(m *testing.M) { harness.Main(m) }

func tableOf(t testing.TB, server *harness.Node) *planner.Table {
	t.Helper()
	table, err := planner.NewTable(resp.Value(harness.Dial(t, server.Addr()).Must("COMMAND")))
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func words(line string) [][]byte { return bytes.Fields([]byte(line)) }

type routed struct {
	Command *planner.Command
	Args    resp.Args
	Route   planner.Route
}

func statement(t testing.TB, table *planner.Table, line string) routed {
	t.Helper()
	args := words(line)
	command, refusal := table.Lookup(args)
	if refusal != "" {
		t.Fatalf("%s: %s", line, refusal)
	}
	return routed{Command: command, Args: args, Route: command.Route(args, nil)}
}

func TestLookupRefusesInRedissWords(t *testing.T) {
	server := harness.SharedOracle(t)
	table, oracle, long := tableOf(t, server), harness.Dial(t, server.Addr()), strings.Repeat("x", 100)
	for _, command := range [][]string{
		{"nope"}, {""}, {"nope", "a", ""}, {"no\r\npe", "a\nb", "c\x00d"}, {long + long, long, long, long}, {"g\x05t", "k"},
		{"client|list"}, {"client"}, {"CLIENT", "nope"}, {"Client", long + long}, {"command", "nope"}, {"OBJECT", "Encoding"},
		{"GET"}, {"gEt", "a", "b"}, {"mset", "a"}, {"BITOP", "AND", "d"},
	} {
		if _, refusal := table.Lookup(resp.Command(command)); refusal != oracle.Do(command).Text() {
			t.Errorf("%q: got %q, and Redis says %v", command, refusal, oracle.Do(command))
		}
	}
}

func TestLookupFindsEveryCommandInAnyCase(t *testing.T) {
	table := tableOf(t, harness.SharedOracle(t))
	for _, want := range table.Commands() {
		for _, name := range []string{want.Title(), strings.ToLower(want.Title())} {
			if got, _ := table.Lookup(words(name)); got != want {
				t.Errorf("%s: got %+v", name, got)
			}
		}
	}
}

func TestKeysAreThoseThatTheServerFinds(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		server := harness.StartStandalone(t, harness.Options{Engine: engine})
		table, c := tableOf(t, server), harness.Dial(t, server.Addr())
		lines := []string{
			"SORT a BY store GET store LIMIT 0 1 STORE b", "SORT a STORE b STORE c", "SORT a ALPHA", "SORT_RO a BY x",
			"GEORADIUS a 1 2 3 km STORE b", "GEORADIUSBYMEMBER a store 3 km STOREDIST b",
			"XREAD COUNT 1 BLOCK 0 STREAMS a b 0 0", "XREAD STREAMS streams 0", "XREADGROUP GROUP g c NOACK STREAMS a b > >",
			"EVAL s 2 a b c", "ZUNIONSTORE d 2 a b WEIGHTS 1 2", "BLMPOP 0 2 a b LEFT", "BLPOP a b c 0", "MSET a 1 b 2 c 3",
		}
		// With numbers as arguments, every other command has a count of keys that fits.
		for _, command := range table.Commands() {
			if command.IsContainer() || command.Class == planner.ClassServer || command.IsOwn() || command.Class == planner.ClassRefused || command.Class == planner.ClassPubSub {
				continue
			}
			args := strings.Fields(command.Title())
			for len(args) < max(command.Arity, -command.Arity) || command.Arity < 0 && len(args) < 9 {
				args = append(args, strconv.Itoa(len(args)))
			}
			lines = append(lines, strings.Join(args, " "))
		}
		for _, line := range lines {
			got := []string{}
			for _, key := range statement(t, table, line).Route.Keys {
				got = append(got, string(key))
			}
			if want := c.Do("COMMAND", "GETKEYS", strings.Fields(line)); !slices.Equal(got, want.Texts()) {
				t.Errorf("%s: got %q, and the server says %v", line, got, want)
			}
		}
	})
}

func TestRoutes(t *testing.T) {
	table := tableOf(t, harness.SharedOracle(t))
	for line, want := range map[string]string{
		"SETBIT a 1 1": "Forward a", "MGET {t}a {t}b": "Forward {t}a {t}b", "MGET a b": "Scatter a b", "MSET a 1 b": "Planned a b",
		"TIME": "Forward", "EVAL s 0": "Forward", "ZUNION 9 a b": "Forward", "SPUBLISH c m": "Forward c",
		"XREAD STREAMS block 0": "Forward block", "XREAD BLOCK 0 STREAMS a 0": "Planned a", "XREAD BLOCK 0 STREAMS a 0 0": "Planned a",
		"XREADGROUP GROUP streams block STREAMS a >": "Forward a", "XREADGROUP GROUP g streams BLOCK 1 STREAMS a >": "Planned a",
		"GEORADIUS a 1 2 3 km STORE b STORE {a}c": "Forward a {a}c",
		"BLPOP a 0": "Planned a", "BLMPOP 0 9 a LEFT": "Planned", "WAIT 0 0": "Planned", "BITSPAN.SCAN a 0": "Planned a",
		"BITOP DIFF {t}d {t}a {t}b": "Forward {t}d {t}a {t}b", "WATCH a b": "Local a b", "SUBSCRIBE c": "Local", "CLIENT SETNAME x": "Local",
		"EVAL s 2 a b": "Planned a b", "SORT_RO a GET *": "Planned a", "SHUTDOWN": "Refused", "CLUSTER SLOTS": "Refused", "SWAPDB 0 1": "Refused",
	} {
		route := statement(t, table, line).Route
		got := strings.TrimSpace(route.Kind.String() + " " + string(bytes.Join(route.Keys, []byte(" "))))
		if got != want || (route.Refusal != "") != (route.Kind == planner.Refused) {
			t.Errorf("%s: got %s (%q), want %s", line, got, route.Refusal, want)
		}
	}
}

func TestBitopIsForwardedOnlyToAnEngineThatHasItsOperator(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		server := harness.StartStandalone(t, harness.Options{Engine: engine})
		table, c := tableOf(t, server), harness.Dial(t, server.Addr())
		for _, op := range strings.Fields("and XOR diff DIFF1 andor one") {
			line := "BITOP " + op + " {t}d {t}a {t}b"
			if native := !c.Do(strings.Fields(line)).IsError(); native != (statement(t, table, line).Route.Kind == planner.Forward) {
				t.Errorf("%s is routed wrongly for a server where native=%v", line, native)
			}
		}
	})
}

func TestACommandThatOnlyTheServerKnowsNeedsAKey(t *testing.T) {
	spec := []any{"flags", []any{"RW"},
		"begin_search", []any{"type", "index", "spec", []any{"index", 1}},
		"find_keys", []any{"type", "range", "spec", []any{"lastkey", -1, "keystep", 1, "limit", 0}}}
	entry := func(name, flag string, specs ...any) any {
		return []any{name, -1, []any{flag}, 0, 0, 0, []any{}, []any{}, specs, []any{}}
	}
	table, err := planner.NewTable(resp.RESP2.Encode([]any{entry("X.ADD", "write", spec), entry("x.wait", "blocking", spec), entry("x.config", "admin")}))
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]planner.Kind{
		"x.add a": planner.Forward, "x.add a b": planner.Refused, "x.wait a": planner.Refused, "x.config": planner.Refused,
	} {
		if got := statement(t, table, line).Route.Kind; got != want {
			t.Errorf("%s: got %v, want %v", line, got, want)
		}
	}
	if _, err := planner.NewTable(resp.RESP2.Encode([]any{[]any{"get", 2, []any{}, 1, 1, 1, []any{}}})); err == nil || !strings.Contains(err.Error(), "7.0") {
		t.Errorf("the table of Redis 6 gave %v", err)
	}
}

func TestNoArgumentsMakeRoutingPanic(t *testing.T) {
	table := tableOf(t, harness.SharedOracle(t))
	var commands []*planner.Command
	for _, c := range table.Commands() {
		if c.Class != planner.ClassRefused && c.Class != planner.ClassOneSlot || strings.HasPrefix(c.Name, "bitfield") {
			commands = append(commands, c)
		}
	}
	word := rapid.SampledFrom(append(strings.Fields("a b c {a}x 0 1 2 3 -1 2x +2 99999999999999999999 streams block group store limit by * nx left set u8 #1 diff"), ""))
	rapid.Check(t, func(t *rapid.T) {
		for range 100 {
			args := resp.Command(words(rapid.SampledFrom(commands).Draw(t, "command").Title()), rapid.SliceOfN(word, 0, 7).Draw(t, "args"))
			c, refusal := table.Lookup(args)
			if refusal != "" {
				continue
			}
			c.CheckBitOffset(args, 1)
			keys := c.Route(args, nil).Keys
			if len(c.Keys(args)) != len(keys) && !c.Unchecked || len(c.WrittenKeys(args, keys)) > len(keys) {
				t.Fatalf("%q has keys %v and %q", args, c.Keys(args), keys)
			}
		}
	})
}

func TestRoutingAllocatesNothing(t *testing.T) {
	table, keys := tableOf(t, harness.SharedOracle(t)), make([][]byte, 0, 8)
	for _, line := range []string{"SETBIT a 7 1", "bitfield a set u8 #3 1", "Object Encoding a", "ZUNIONSTORE {t}d 2 {t}a {t}b", "MGET a b", "PING"} {
		args := words(line)
		if n := testing.AllocsPerRun(10, func() {
			c, _ := table.Lookup(args)
			c.Route(args, keys)
			c.CheckBitOffset(args, 1000)
		}); n != 0 {
			t.Errorf("%s allocates %v times", line, n)
		}
	}
}

func TestSplitBySlotKeepsEveryPairInOrder(t *testing.T) {
	mset := tableOf(t, harness.SharedOracle(t)).Command("mset")
	rapid.Check(t, func(t *rapid.T) {
		args := words("MSET")
		for i, key := range rapid.SliceOfN(rapid.StringMatching(`(\{[ab]\})?[a-e]?`), 1, 40).Draw(t, "keys") {
			args = append(args, resp.Command(key, i)...)
		}
		parts, slots := planner.SplitBySlot(mset, args), map[int]bool{}
		rebuilt := append(words("MSET"), make([][]byte, 2*parts.Keys)...)
		for _, part := range parts.Parts {
			if slots[part.Slot] || !slices.IsSorted(part.Positions) || len(part.Args) != 1+2*len(part.Keys) {
				t.Fatalf("bad part %+v", part)
			}
			slots[part.Slot] = true
			for i, position := range part.Positions {
				if slotmap.Slot(part.Keys[i]) != part.Slot || !bytes.Equal(part.Keys[i], part.Args[1+2*i]) {
					t.Fatalf("bad key in %+v", part)
				}
				copy(rebuilt[1+2*position:], part.Args[1+2*i:3+2*i])
			}
		}
		if !slices.EqualFunc(rebuilt, args, bytes.Equal) {
			t.Fatalf("got %q back from %q", rebuilt, args)
		}
	})
}

func TestCheckBitOffsetGuardsTheLastBitWritten(t *testing.T) {
	table := tableOf(t, harness.SharedOracle(t))
	for line, refused := range map[string]bool{
		"SETBIT k 1000 1": false, "SETBIT k 1001 0": true, "SETBIT k 99999999999999999999999 1": true, "SETBIT k x 1": false, "GETBIT k 5000": false,
		"BITFIELD k SET u8 993 1": false, "BITFIELD k SET u8 994 1": true, "BITFIELD k INCRBY i8 #124 1": false, "BITFIELD k incrby i8 #125 1": true,
		"BITFIELD k GET u8 5000 SET u1 0 1": false, "BITFIELD k GET u8 0 OVERFLOW SAT SET u1 5000 1": true,
		"BITFIELD k SET u32 #576460752303423488 1": true, "BITFIELD k SET u8 5000": false,
	} {
		s := statement(t, table, line)
		if got := s.Command.CheckBitOffset(s.Args, 1000); (got != "") != refused {
			t.Errorf("%s: got %q", line, got)
		}
	}
	s := statement(t, table, "SETBIT k 1000000000 1")
	for _, want := range []string{"ERR bit offset 1000000000", "limits.maxBitOffset is 1000", "119 MiB", "hashed or 64-bit ID"} {
		if got := s.Command.CheckBitOffset(s.Args, 1000); !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
