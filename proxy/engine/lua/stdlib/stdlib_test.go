package stdlib_test

import (
	"testing"

	"github.com/bitspan/bitspan/proxy/engine/lua/stdlib"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm/vmtest"
)

func open(state *vm.State) {
	stdlib.Open(state.Main, state.Globals, stdlib.Options{}).Reset(0)
}

// The expected texts are from Redis 8.8. e2e/lua compares far more, with a running one.
func TestTheLibrariesAreThoseOfRedis(t *testing.T) {
	for _, c := range []struct{ source, want string }{
		// Base
		{"return tonumber('0x10'), tonumber('z', 36), tonumber('1e'), select(-1, 'a', 'b'), unpack({1, 2}, 2, 3)", "16 35 nil b 2 nil"},
		{"return pcall(error, {err = 'ERR x'})", "false ERR x"},
		{"return xpcall(function() error('x') end, function(e) return e .. '!' end)", "false user_script:1: x!"},
		{"local t = setmetatable({}, {__index = function(_, k) return k .. '!' end, __lt = function() return true end}) return t.a, t <= t", "a! false"},
		{`return loadstring('return 1 + ...')(2), loadstring('error("x")', 'name')()`, `[string "name"]:1: x`},
		{"local f = coroutine.wrap(function(a) return coroutine.yield(a + 1) * 2 end) return f(1), f(5), pcall(f)", "2 10 false cannot resume dead coroutine"},
		// Strings
		{`return ('%5.2f|%-4d|%#x|%.3s|%g|%q'):format(1 / 3, 7, 255, 'abcdef', 1e20, 'a"b')`, ` 0.33|7   |0xff|abc|1e+20|"a\"b"`},
		{"return ('hello'):sub(-3), ('hello'):sub(2, 100), ('ab'):rep(2):upper(), ('abc'):byte(-2, -1)", "llo ello ABAB 98 99"},
		{"return ('key:12:x'):find('(%d+):()')", "5 7 12 8"},
		{"return ('f(a(b))c'):match('%b()'), ('THE (quick) fox'):find('%f[%a]%l+')", "(a(b)) 6 10"},
		{"return ('abc'):gsub('', '-'), ('a b'):gsub('(%w) (%w)', '%2 %1'), ('$a $b'):gsub('%$(%w)', {a = 1})", "-a-b-c- b a 1 $b 2"},
		{"return ('a'):find('[a')", "user_script:1: malformed pattern (missing ']')"},
		{"return string.rep()", "user_script:1: bad argument #1 to 'rep' (string expected, got no value)"},
		// Tables and numbers
		{"local t = {'b1', 'a1', 'b2', 'a2', 'b3', 'a3'} table.sort(t, function(x, y) return x:byte() < y:byte() end) return table.concat(t, ',')", "a3,a1,a2,b2,b3,b1"},
		{"local t = {1, 2} table.insert(t, 1, 0) return table.remove(t, 2), table.concat(t, '-'), table.maxn{[7] = 1}", "1 0-2 7"},
		{"return table.concat{1, {}}", "user_script:1: invalid value (table) at index 2 in table for 'concat'"},
		{"math.randomseed(7) return math.random(), math.random(100), math.random(-5, 5)", "0.26644419658298 69 -3"},
		{"return math.log10(1000), math.fmod(-7, 3), bit.tohex(bit.bnot(1)), bit.lshift(1, 31), bit.bxor(2^32 + 5, 1)", "3 -1 fffffffe -2147483648 4"},
		// Codecs
		{"return cjson.encode{id = 1, name = 'a/b', list = {1, 2.5, cjson.null}, empty = {}, big = 2^53}", `{"name":"a\/b","list":[1,2.5,null],"id":1,"empty":{},"big":9.007199254741e+15}`},
		{"return cjson.encode{[1] = 1, [20] = 2}", "user_script:1: Cannot serialise table: excessively sparse array"},
		{`local v = cjson.decode('{"a":[1e2,null,"\\u0041"],"b":0x10}') return v.a[1], v.a[2], v.a[3], v.b`, "100 userdata: (nil) A 16"},
		{"return cjson.decode('[1,]')", "user_script:1: Expected value but found T_ARR_END at character 4"},
		{"return cmsgpack.pack({1, -33, 0.5, 'a'}, {k = true}):byte(1, -1)", "148 1 208 223 202 63 0 0 0 161 97 129 161 107 195"},
		{"return cmsgpack.unpack_one(cmsgpack.pack(300, 'x'))", "3 300"},
		{`return cmsgpack.unpack('\146\1')`, "user_script:1: Missing bytes in input."},
		{"return struct.size('!4bi'), struct.unpack('>hBc0', struct.pack('>hBc0', -2, 2, 'ab'))", "8 -2 ab 6"},
	} {
		if got := vmtest.Run(t, c.source, open); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.source, got, c.want)
		}
	}
}
