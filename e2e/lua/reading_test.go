package lua_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
)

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
