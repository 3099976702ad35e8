package policy

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func keys(names ...string) (list [][]byte) {
	for _, name := range names {
		list = append(list, []byte(name))
	}
	return list
}

func compile(t *testing.T, spec Spec) *Policy {
	t.Helper()
	p, err := Compile(spec)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

var example = Spec{
	Reads:  &Reads{From: new(Nearest)},
	Limits: &Limits{MaxBitOffset: new(int64(1000))},
	Rules: []Rule{
		{Match: Match{Users: []string{"reports"}, Commands: []string{"BITCOUNT", "XInfo", "object|freq"}}, Reads: &Reads{From: new(Replica)}},
		{Match: Match{Keys: []string{"lock:*"}}, Reads: &Reads{From: new(Primary)}},
		{
			Match: Match{Keys: []string{"day:*", "week:*"}}, Reads: &Reads{From: new(PreferReplica), MaxLag: new("5s")},
			CrossSlot: &CrossSlot{Transactions: new(Split)}, Limits: &Limits{MaxBitOffset: new(int64(9000))},
		},
		{Match: Match{Users: []string{"default"}, Keys: []string{"*"}}, Reads: &Reads{MaxLag: new("100ms")}},
	},
}

func TestFirstRuleThatSetsASettingWinsAndSeveralKeysGetTheMostCautious(t *testing.T) {
	p := compile(t, example)
	for _, c := range []struct {
		user, command string
		keys          [][]byte
		want          Settings
	}{
		{"app", "get", keys("other"), Settings{Nearest, time.Second, Atomic, 1000}},
		{"app", "bitcount", keys("day:1"), Settings{PreferReplica, 5 * time.Second, Split, 9000}},
		{"reports", "bitcount", keys("day:1"), Settings{Replica, 5 * time.Second, Split, 9000}},
		{"reports", "bitcount", keys("lock:1"), Settings{Replica, time.Second, Atomic, 1000}},
		{"reports", "xinfo|stream", keys("s"), Settings{Replica, time.Second, Atomic, 1000}},
		{"reports", "object|freq", keys("s"), Settings{Replica, time.Second, Atomic, 1000}},
		{"reports", "object|idletime", keys("s"), Settings{Nearest, time.Second, Atomic, 1000}},
		{"app", "mget", keys("day:1", "week:1"), Settings{PreferReplica, 5 * time.Second, Split, 9000}},
		{"app", "mget", keys("day:1", "other"), Settings{Nearest, time.Second, Atomic, 1000}},
		{"app", "mget", keys("day:1", "lock:1", "week:1"), Settings{Primary, time.Second, Atomic, 1000}},
		{"", "get", keys(""), Settings{Nearest, 100 * time.Millisecond, Atomic, 1000}},
		{"", "dbsize", nil, Settings{Nearest, time.Second, Atomic, 1000}},
	} {
		if got := p.Decide(c.user, c.command, c.keys); got != c.want {
			t.Errorf("%s %s %q: got %v, want %v", c.user, c.command, c.keys, got, c.want)
		}
	}
}

func TestExplainNamesTheSourceOfEachSetting(t *testing.T) {
	got := compile(t, example).Explain("default", "mget", keys("day:1", "lock:1")).Lines()
	want := []string{
		"reads.from=Primary (rules[1])", "reads.maxLag=100ms (rules[3])",
		"crossSlot.transactions=Atomic (default)", "limits.maxBitOffset=1000 (spec)",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestDecideDoesNotAllocate(t *testing.T) {
	p, some := compile(t, example), keys("day:1", "other")
	if n := testing.AllocsPerRun(100, func() { p.Decide("reports", "xinfo|stream", some) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestPolicySaysWhatTheProxyMustBeReadyFor(t *testing.T) {
	for _, p := range []*Policy{Default(), compile(t, Spec{}), compile(t, Spec{Rules: example.Rules[1:2]})} {
		if p.UsesReplicas() || p.LimitsOffsets() || p.Base() != (Settings{Primary, time.Second, Atomic, 4294967295}) {
			t.Errorf("%+v is not the default", p)
		}
	}
	p := compile(t, Spec{Rules: example.Rules})
	if !p.UsesReplicas() || !p.LimitsOffsets() || p.ShortestLag() != 100*time.Millisecond {
		t.Errorf("%+v ignores its rules", p)
	}
}

func TestCompileNamesTheBadField(t *testing.T) {
	matching := func(m Match) Spec { return Spec{Rules: []Rule{example.Rules[0], {Match: m, Reads: example.Reads}}} }
	for _, c := range []struct {
		field string
		spec  Spec
	}{
		{"reads.from", Spec{Reads: &Reads{From: new(ReadFrom(""))}}},
		{"reads.maxLag", Spec{Reads: &Reads{MaxLag: new("49ms")}}},
		{"reads.maxLag", Spec{Reads: &Reads{MaxLag: new("+1s")}}},
		{"reads.maxLag", Spec{Reads: &Reads{MaxLag: new("9999999999h")}}},
		{"crossSlot.transactions", Spec{CrossSlot: &CrossSlot{Transactions: new(Transactions("split"))}}},
		{"limits.maxBitOffset", Spec{Limits: &Limits{MaxBitOffset: new(int64(1 << 32))}}},
		{"rules", Spec{Rules: slices.Repeat(example.Rules[:1], MaxRules+1)}},
		{"rules[0]", Spec{Rules: []Rule{{Match: example.Rules[0].Match, Reads: &Reads{}}}}},
		{"rules[1].match", matching(Match{})},
		{"rules[1].match.users", matching(Match{Users: []string{}})},
		{"rules[1].match.users[1]", matching(Match{Users: []string{"a", ""}})},
		{"rules[1].match.commands[0]", matching(Match{Commands: []string{"BIT*"}})},
		{"rules[1].match.keys[0]", matching(Match{Keys: []string{"a[b"}})},
	} {
		_, err := Compile(c.spec)
		if bad, ok := errors.AsType[*FieldError](err); !ok || bad.Field != c.field {
			t.Errorf("got %v, want an error in %s", err, c.field)
		}
	}
}

func TestLastOfTheMostRulesApplies(t *testing.T) {
	p := compile(t, Spec{Rules: append(slices.Repeat(example.Rules[1:2], MaxRules-1), example.Rules[2])})
	if got := p.Explain("", "get", keys("day:1")).Sources.From.String(); got != "rules[63]" {
		t.Error(got)
	}
}

func TestKeyPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, key string
		want         bool
	}{
		{"a*", "a", true}, {"a*", "ba", false}, {"*a", "a/b/a", true}, {"a?c", "a\xffc", true}, {"a?c", "ac", false},
		{"[a-c]x", "bx", true}, {"[c-a]x", "bx", true}, {"[^a-c]x", "bx", false}, {`[\]]`, "]", true},
		{`a\*`, "a*", true}, {`a\*`, "ab", false}, {`a\`, `a\`, true}, {"", "", true}, {"", "a", false},
		{"{u}*:*z", "{u}1:2:z", true}, {strings.Repeat("a*", 50) + "b", strings.Repeat("a", 1000), false},
	} {
		g, err := compileGlob(c.pattern)
		if err != nil || g.matches([]byte(c.key)) != c.want {
			t.Errorf("%q on %q: want %v; error %v", c.pattern, c.key, c.want, err)
		}
	}
}
