package vm_test

import (
	"testing"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm/vmtest"
)

func open(state *vm.State) {
	state.Main.SetField(state.Globals, "next", func(t *vm.Thread) int { return t.Return(t.Next(t.Table(1), t.Arg(2))) })
}

// The expected texts are from Redis 8.8. e2e/lua compares far more, with a running one.
func TestTheLanguageIsThatOfRedis(t *testing.T) {
	for _, c := range []struct{ source, want string }{
		// Numbers
		{"return 0.1 + 0.2, 1e15, 2^53, 10 / 3, -7 % 3, 7 % -3, 1 / 0, 1.1^40", "0.3 1e+15 9.007199254741e+15 3.3333333333333 2 -2 inf 45.259255568176"},
		{"return '10' + 5, ' 0x1F ' * 2, '1e2' - 0, 1 .. 2, -'2'", "15 62 100 12 -2"},
		{`return 1 < 2, 'a' < 'B', 'a\0b' < 'a\0c', 1 == '1', nil or false, 0 and 'zero'`, "true false true false false zero"},
		// Scopes and calls
		{"local t = {} for i = 1, 3 do t[i] = function() i = i + 10 return i end end return t[1](), t[1](), t[3]()", "11 21 13"},
		{"local function f(...) return ... end return f(1, 2), (f(3, 4)), f(5, 6)", "1 3 5 6"},
		{"local function f(...) return arg.n, arg[2] end return f('a', 'b', nil)", "3 b"},
		{"local t, i = {}, 1 i, t[i] = 2, 'x' return t[1], t[2]", "x nil"},
		{"local n = 0 repeat local done = n > 2 n = n + 1 until done return n", "4"},
		{"local function loop(n) if n == 0 then return 'done' end return loop(n - 1) end return loop(1e5)", "done"},
		{"local t = {n = 1} function t:add(m) return self.n + m end return t:add(2)", "3"},
		// Tables
		{"return #{1, nil, 3}, #{1, 2, nil, nil, 5, nil}, #{n = 1}, ({'a', [1] = 'b'})[1]", "3 2 0 a"},
		{"local t = {} t[1], t[2], t[4] = 1, 2, 4 return #t", "4"},
		{"local s = '' for k in next, {10, id = 1, name = 2, ts = 3, data = 4, [2.5] = 5, [100] = 6} do s = s .. k .. ',' end return s", "1,ts,name,id,100,data,2.5,"},
		// Errors
		{"local t = {}\nreturn t.a.b", "user_script:2: attempt to index field 'a' (a nil value)"},
		{"local a return 1 + a", "user_script:1: attempt to perform arithmetic on local 'a' (a nil value)"},
		{"local t = {} return 'x' .. t", "user_script:1: attempt to concatenate local 't' (a table value)"},
		{"local t = {} t:missing()", "user_script:1: attempt to call method 'missing' (a nil value)"},
		{"return 1 < 'a'", "user_script:1: attempt to compare number with string"},
		{"local t = {} t[nil] = 1", "user_script:1: table index is nil"},
		{"for i = 1, 'x' do end", "user_script:1: 'for' limit must be a number"},
		{"local function f() return 1 + f() end return f()", "user_script:1: stack overflow"},
	} {
		if got := vmtest.Run(t, c.source, open); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.source, got, c.want)
		}
	}
}
