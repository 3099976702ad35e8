package reading_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
)

func parse(t *testing.T, source string) *syntax.Chunk {
	t.Helper()
	chunk, err := syntax.Parse(source, "test")
	if err != nil {
		t.Fatal(err)
	}
	return chunk
}

func TestReadingGivesScopeAndReason(t *testing.T) {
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
		got := reading.Script(parse(t, c.source), enginetest.Table).Verdict(resp.Command("dbsize", "publish", "1"))
		if got != (reading.Verdict{Scope: c.scope, Reason: c.reason}) {
			t.Errorf("%s: %+v", c.source, got)
		}
	}
}

func TestReadingOfFunctionsAllowsForEarlierCalls(t *testing.T) {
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
		library := parse(t, `
			local saved, list, command = nil, {}, 'get'
			local function get(key) return redis.call('get', key) end
			local remember = (function() local first return function(v) first = first or v return first end end)()
			redis.register_function('other', function() command = 'keys' redis.call('flushall') end)
			redis.register_function{function_name = 'f', callback = function(k) `+body+` end}`)
		if got := reading.Library(library, enginetest.Table)("f").Verdict(nil); got.Scope != want {
			t.Errorf("%s: %+v", body, got)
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
	got := reading.Script(parse(t, source.String()), enginetest.Table).Verdict(nil)
	if got != (reading.Verdict{Scope: reading.Keyspace, Reason: "it is too intricate to read"}) {
		t.Errorf("%+v", got)
	}
}
