package lua_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
)

func TestReadingGivesScopeAndReason(t *testing.T) {
	r := newRig(t, harness.Redis88)
	const own, built = "it uses only its KEYS", " with a key that may not be one of its KEYS"
	const tried, caught = "local k = ARGV[1] local r = redis.pcall('lpos', k, 1) ", ", and may catch its error"
	for _, c := range []struct {
		source string
		scope  reading.Scope
		reason string
	}{
		// The ways in which locks and rate limiters are written.
		{"if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0", reading.OwnKeys, own},
		{"for _, k in ipairs(KEYS) do redis.call('set', k, ARGV[1], 'PX', ARGV[2]) end return #KEYS", reading.OwnKeys, own},
		{"for i = 1, #KEYS do redis.pcall('pexpire', KEYS[i], ARGV[i]) end return redis.call('del', unpack(KEYS))", reading.OwnKeys, own},
		{"redis.call('hincrby', KEYS[1], ARGV[3], -1) redis.call(ARGV[2], KEYS[2], ARGV[3])", reading.OwnKeys, own},
		{"local name = KEYS[2] if ARGV[3] == '1' then name = KEYS[3] end redis.call('zadd', name, 1, struct.pack('Bc0I', 1, 'a', 2))", reading.OwnKeys, own},
		{"redis.replicate_commands() local k, now = KEYS[1], redis.call('TIME') redis.call('SET', k, now[1], 'EX', math.ceil(1.5))", reading.OwnKeys, own},
		{"local call = redis.call local function bump(k) return call('incr', k) end local a, b = unpack(KEYS) return bump(a) + bump(b)", reading.OwnKeys, own},
		{"local o = {key = KEYS[1], n = ARGV[1]} redis.call('hset', o.key, unpack(ARGV)) return cjson.encode(o)", reading.OwnKeys, own},
		{"redis.call('zunionstore', KEYS[1], 2, KEYS[2], KEYS[3], 'weights', ARGV[1], 1) redis.call('xadd', KEYS[1], '*', unpack(ARGV))", reading.OwnKeys, own},

		{"\nreturn redis.call('get', KEYS[1] .. ':x')", reading.NamedKeys, "line 2 calls GET" + built},
		{"redis.call((ARGV[1] == 'x' and 'R' or 'L') .. 'PUSH', ARGV[3], 1)", reading.NamedKeys, "line 1 calls RPUSH" + built},
		{"redis.call('zunion', ARGV[3], KEYS[1], KEYS[2])", reading.NamedKeys, "line 1 calls ZUNION with arguments that decide which of them are keys"},
		{"return redis.pcall('get', ARGV[1])", reading.CaughtKeys, "line 1 calls GET" + built + caught},
		{tried + "if type(r) == 'table' and r.err then r = #redis.call('lrange', k, 0, -1) end", reading.NamedKeys, "line 1 calls LPOS" + built},
		{tried + "if type(r) == 'table' and r.err then r = redis.call('llen', KEYS[1]) end", reading.CaughtKeys, "line 1 calls LPOS" + built + caught},
		{tried + "if type(r) == 'table' and r.err then r = redis.pcall('llen', k) end", reading.CaughtKeys, "line 1 calls LPOS" + built + caught},
		{tried + "if r.err and ARGV[2] then redis.call('llen', k) end", reading.CaughtKeys, "line 1 calls LPOS" + built + caught},
		{tried + "if r == 0 then redis.call('lpop', k) end", reading.CaughtKeys, "line 1 calls LPOS" + built + caught},
		{"return redis.call('scan', 0)", reading.Keyspace, "line 1 calls SCAN, which can need every shard"},
		{"return redis.call(ARGV[1])", reading.Keyspace, "line 1 calls DBSIZE, which can need every shard"},
		{"return redis.call(ARGV[1]:upper())", reading.Keyspace, "line 1 computes the name of its command"},
		{"return loadstring(ARGV[1])()", reading.Keyspace, "line 1 uses loadstring, which can lead to any command"},
	} {
		script, err := r.runtime.Compile(c.source)
		if err != nil {
			t.Fatal(err)
		}
		if got := script.Reading.Verdict(resp.Command("dbsize", "publish", "1")); got != (reading.Verdict{Scope: c.scope, Reason: c.reason}) {
			t.Errorf("%s: %+v", c.source, got)
		}
	}
}

func TestReadingOfFunctionsAllowsForEarlierCalls(t *testing.T) {
	r := newRig(t, harness.Redis88)
	for body, want := range map[string]reading.Scope{
		"redis.call('get', k[1])":                                                   reading.OwnKeys,
		"saved = (saved or 0) + 1 get(k[1])":                                        reading.OwnKeys,
		"saved = saved or k[1] get(saved)":                                          reading.NamedKeys,
		"saved = saved or k get(saved[1])":                                          reading.NamedKeys,
		"table.insert(list, k[1]) get(list[1])":                                     reading.NamedKeys,
		"get(remember(k[1]))":                                                       reading.NamedKeys,
		"saved = saved or function() get(k[1]) end saved()":                         reading.Keyspace,
		"list.f = list.f or function() get(k[1]) end list.f()":                      reading.Keyspace,
		"redis.call(command, k[1])":                                                 reading.Keyspace,
		"local t = {} saved = saved or t saved[1] = saved[1] or k[1] get(saved[1])": reading.NamedKeys,
	} {
		library, err := r.runtime.Load(context.Background(), `#!lua name=l
			local saved, list, command = nil, {}, 'get'
			local function get(key) return redis.call('get', key) end
			local remember = (function() local first return function(v) first = first or v return first end end)()
			redis.register_function('other', function() command = 'keys' redis.call('flushall') end)
			redis.register_function{function_name = 'f', callback = function(k) `+body+` end}`)
		if err != nil {
			t.Fatal(err)
		}
		if got := library.Function("f").Reading.Verdict(nil); got.Scope != want {
			t.Errorf("%s: %+v", body, got)
		}
	}
}

// A <v> carries a value around in one of the ways that Lua has. Each use of redis.call is tried with right and wrong keys.
var escapes = grammar{
	"source": split("KEYS[1] | KEYS[1] | KEYS[2] | KEYS[#KEYS] | x | y | t[1] | t.k | ARGV[1] | 'other' | KEYS[1] .. 'x' | 5 | _VERSION"),
	"v": split("<source> | <source> | <source> | id(<v>) | ({<v>})[1] | ({k = <v>}).k | ({[<v>] = <v>}).k1 | (nil or <v>) | (<v> and <v>) | " +
		"(select(2, <v>, <v>)) | select('#', <v>) | (unpack{<v>}) | (function(...) return ... end)(<v>) | (function(...) return arg[1] end)(<v>) | " +
		"select(2, pcall(id, <v>)) | select(2, pcall(error, <v>)) | assert(<v>) | (next{[<v>] = 1}) | select(2, next{<v>}) | tostring(<v>) | " +
		"table.remove{<v>} | rawget({<v>}, 1) | coroutine.wrap(id)(<v>) | cjson.decode(cjson.encode{<v>})[1] | tostring(<v>):upper()"),
	"table": split("t | KEYS | KEYS | ARGV | u | id(<table>) | ({<table>})[1] | (rawget({<table>}, 1)) | (next{[<table>] = 1}) | _G.KEYS"),
	"change": split("x = <v> | y = <v> | x, y = y, <v> | u = <table> | u = <table> u[1] = <v> | u = <table> u.k = <v> | u = <table> u['k' .. ''] = <v> | " +
		"u = <table> u[2 - 1] = <v> | table.insert(<table>, 1, <v>) | table.remove(<table>, 1) | rawset(<table>, 1, <v>) | table.sort(<table>) | " +
		"for _, e in pairs(<table>) do x = e end | for e in pairs(<table>) do y = e end | pcall(function() x = <v> end) | " +
		"string.gsub('a', '.', function(e) x = e end) | pcall(table.insert, <table>, 1, <v>) | table.foreach({<table>}, function(_, e) e[1] = <v> end) | " +
		"id = function() return <source> end | local KEYS = {<v>} | setmetatable(t, {__index = function() return 'other' end}) | name = <name>"),
	"call": split("redis.call | redis.call | redis.call | redis.pcall | id(redis.call) | id(redis).call | redis['ca' .. 'll'] | ({redis.call})[1] | " +
		"rawget(redis, 'call') | _G.redis.call | loadstring('return redis.call')() | (function(...) return redis.call(...) end) | " +
		"(function(...) return pcall(redis.call, ...) end) | coroutine.wrap(function(...) redis.call(...) end) | " +
		"(function(c, k) string.gsub(c .. ' ' .. k, '(%w+) (.*)', redis.call) end) | select(2, next{redis.call})"),
	"name": split("'get' | 'get' | 'keys' | 'KE' .. 'YS' | ARGV[2] | ARGV[3] | ARGV[#ARGV] | ('syek'):reverse() | name"),
	"args": split("'get', <v> | 'get', <v> | 'set', <v>, <v> | name, <v> | <name>, <v> | 'mget', unpack(<table>) | 'mset', unpack(<table>) | " +
		"'mset', KEYS[1], 1, unpack(<table>) | 'rename', <v>, <v> | 'zunion', 2, <v>, <v> | 'zunion', #t + 1, KEYS[1], <v> | " +
		"'sort', <v>, 'store', <v> | 'sort', KEYS[1], ('store'):upper(), <v> | 'sort', KEYS[1], ('by'):lower(), '*' | 'object', 'encoding', <v> | " +
		"'xread', 'streams', <v>, 0 | 'xread', ('streams'):upper(), <v>, 0 | 'georadius', KEYS[1], 0, 0, 1, 'm', ('store'):upper(), <v> | " +
		"unpack{'get', <v>} | 'lmpop', 1, <v>, 'left' | 'dbsize' | 'pubsub', 'numpat'"),
	"changes": split(" |  | <change>; | <change>; <changes>"),
}

// watcher is a host that finds how far a script really reaches. The server says which arguments are keys.
type watcher struct {
	*rig
	reached reading.Scope
}

func (w *watcher) Call(args [][]byte, _ resp.Proto, _ bool) (resp.Value, error) {
	if _, err := w.lookup(args); err != nil {
		return nil, err
	}
	name := strings.ToLower(string(args[0]))
	if name == "keys" || name == "dbsize" || name == "pubsub" || name == "sort" && string(args[len(args)-1]) == "*" {
		w.reached = reading.Keyspace
	}
	for _, key := range w.oracle[resp.RESP2].Do(words(args, "COMMAND", "GETKEYS")...).Texts() {
		if !slices.Contains(keys, key) {
			w.reached = max(w.reached, reading.NamedKeys)
		}
	}
	return resp.Value(harness.OK), nil
}

func TestReadingNeverPassesAScriptThatLeavesItsKeys(t *testing.T) {
	r, random := newRig(t, harness.Redis88), rand.New(rand.NewPCG(4, 4))
	const frame = `local x, y, t, u, name, id = KEYS[1], KEYS[2], {KEYS[1], k = KEYS[2]}, {}, 'get', function(v) return v end
		for round = 1, 2 do <changes> local _ = <call>(<args>); <changes> end`
	call := newCall(resp.RESP2, []string{"a1", "get", "keys"})
	var reached, proved [reading.Keyspace + 1]int
	for i := range rounds(8000) {
		source := escapes.expand(random, frame, 2+i%3)
		script, err := r.runtime.Compile(source)
		if err != nil {
			t.Fatal(source, err)
		}
		w := &watcher{rig: r}
		if _, err := script.Run(context.Background(), w, call); err != nil {
			t.Fatal(source, err)
		}
		verdict := script.Reading.Verdict(call.Args)
		if verdict.Scope < w.reached {
			t.Fatalf("%s\nreaches scope %d, but is read as %+v", source, w.reached, verdict)
		}
		if verdict.Scope == reading.CaughtKeys {
			verdict.Scope = reading.NamedKeys
		}
		reached[w.reached]++
		proved[verdict.Scope]++
	}
	t.Logf("by scope, scripts reached %v and were read as %v", reached, proved)
	for _, scope := range []reading.Scope{reading.OwnKeys, reading.NamedKeys, reading.Keyspace} {
		if min(reached[scope], proved[scope]) < rounds(400) {
			t.Errorf("too few scripts of scope %d", scope)
		}
	}
}

func TestReadingGivesUpOnAnIntricateScript(t *testing.T) {
	// A value moves one step along this chain in each pass.
	var source strings.Builder
	source.WriteString("local t = {}\n")
	for i := 5000; i > 0; i-- {
		fmt.Fprintf(&source, "t.f%d = t.f%d\n", i, i-1)
	}
	source.WriteString("t.f0 = 'other' redis.call('get', t.f5000)")
	script, err := lua.NewRuntime(lua.Server{}, nil).Compile(source.String())
	if err != nil {
		t.Fatal(err)
	}
	if got := script.Reading.Verdict(nil); got != (reading.Verdict{Scope: reading.Keyspace, Reason: "it is too intricate to read"}) {
		t.Errorf("%+v", got)
	}
}
