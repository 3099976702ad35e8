package lua

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// hostFunc answers every command.
type hostFunc func(args [][]byte) (resp.Value, error)

func (f hostFunc) Call(args [][]byte, _ resp.Proto, _ bool) (resp.Value, error) { return f(args) }
func (hostFunc) Allowed([][]byte) (bool, error)                                 { return true, nil }

var answerOne = hostFunc(func([][]byte) (resp.Value, error) { return resp.Value(":1\r\n"), nil })

var shared = NewRuntime(Server{RedisVersion: "8.8.0"}, enginetest.Table)

func compile(t testing.TB, source string) *Script {
	t.Helper()
	script, err := shared.Compile(source)
	if err != nil {
		t.Fatal(err)
	}
	return script
}

var endless = []string{
	"while true do end",
	"repeat until false",
	"for i = 1, 1e18 do end",
	"local function f() return f() end f()",
	"while true do pcall(function() while true do end end) end",
	"xpcall(error, function() while true do end end)",
	"while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
	"string.rep('a', 60):find(string.rep('a*', 30) .. 'b')",
	"string.rep('(', 1e6):find('%b()')",
	"table.insert({}, -2e9, 1)",
	"for _ in rawequal, 1, 2 do end",
	"local a, b = string.rep('x', 1e7), string.rep('x', 1e7) while a == b do end",
	"load(function() while true do end end)",
}

func TestScriptThatNeverEndsIsStopped(t *testing.T) {
	for _, source := range endless {
		script := compile(t, source)
		if _, err := script.Run(t.Context(), answerOne, Call{Limits: Limits{Time: 10 * time.Millisecond}}); !errors.Is(err, ErrTimeLimit) {
			t.Errorf("%s ends with %v", source, err)
		}
		ctx, cancel := context.WithTimeoutCause(t.Context(), 10*time.Millisecond, ErrKilled)
		if _, err := script.Run(ctx, answerOne, Call{Limits: Limits{Time: time.Hour}}); !errors.Is(err, ErrKilled) {
			t.Errorf("%s, when killed, ends with %v", source, err)
		}
		cancel()
	}
}

func TestCommandsAreLimited(t *testing.T) {
	count := 0
	host := hostFunc(func(args [][]byte) (resp.Value, error) {
		count++
		return answerOne(args)
	})
	_, err := compile(t, "while true do pcall(redis.call, 'ping') end").Run(t.Context(), host, Call{Limits: Limits{Time: time.Hour}})
	if !errors.Is(err, ErrCommandLimit) || count != 1_000_000 {
		t.Errorf("%v after %d commands", err, count)
	}
}

func TestScriptThatEatsMemoryIsStopped(t *testing.T) {
	const limit, big = 1 << 20, "local function big() redis.call('measure') return string.rep('x', 1e5) end "
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc + stats.StackInuse)
	}
	for _, source := range []string{
		"string.rep('x', 2e9)",
		"local s = 'x' while true do s = s .. s end",
		"while true do pcall(string.rep, 'x', 2e9) end",
		"local t = {} for i = 1, 1e18 do t[i] = i if i % 4e3 == 0 then big() end end",
		"local t = {} for i = 1, 1e18 do t['k' .. i] = i if i % 4e3 == 0 then big() end end",
		"local t for i = 1, 1e18 do t = {t} if i % 4e3 == 0 then big() end end",
		"local f for i = 1, 1e18 do local g = f f = function() return g end if i % 4e3 == 0 then big() end end",
		"local t = {} while true do t[big() .. #t] = 1 t[#t+1] = 1 end",
		"local function f() return big() == f() end f()",
		"local function f() return {big(), f()} end f()",
		"local function f() return big():gsub('x$', f) end f()",
		"local function f(...) return 1, f(1, ...) end f(big():byte(1, 7000))",
		"local function f(n) if n % 10 == 0 then big() end return " + strings.Repeat("1 + (", 90) + "f(n + 1)" + strings.Repeat(")", 90) + " end f(1)",
		"local t = {} for i = 1, 1e18 do t[i] = coroutine.wrap(function() coroutine.yield() end) t[i]() if i % 20 == 0 then big() end end",
		"local t = {} while true do t[#t+1] = big():gmatch('x') end",
		"local t = {} while true do t[#t+1] = loadstring('return \"' .. big():sub(1, 2e3) .. '\"') end",
		"local s, t = big(), {} for i = 1, 1e4 do t[i] = s end table.concat(t)",
		"local s, t = big(), {} for i = 1, 5e3 do t[i] = s end redis.call(unpack(t))",
		"local t = {} for i = 1, 15 do t = {t, t, t, t} end cjson.encode(t)",
		"local t = {} for i = 1, 15 do t = {t, t, t, t} end cmsgpack.pack(t)",
		"local t = {} for i = 1, 15 do t = {t, t, t, t} end return t",
		"cjson.decode('[' .. string.rep('{},', 5e4) .. '1]')",
		"big():gsub('.', big())",
		"load(big)",
	} {
		script, before, peak := compile(t, big+source), live(), 0
		host := hostFunc(func(args [][]byte) (resp.Value, error) {
			if peak = max(peak, live()-before); peak > 2*limit {
				return nil, fmt.Errorf("%d bytes are in use", peak)
			}
			return answerOne(args)
		})
		if _, err := script.Run(t.Context(), host, Call{Limits: Limits{Memory: limit, Time: time.Minute}}); !errors.Is(err, ErrMemoryLimit) {
			t.Errorf("%.100s ends with %v", source, err)
		}
	}
}

func TestGarbageDoesNotCountAsMemory(t *testing.T) {
	for _, source := range []string{
		"local s = '' for i = 1, 2000 do s = s .. 'abcdefghij' end",
		"pcall(function() for i = 1, 4e4 do local t = {i, tostring(i)} end end)",
		"local s, t = string.rep('x', 1e5), {} for i = 1, 1000 do t[i] = s end",
		"for i = 1, 500 do coroutine.wrap(function() coroutine.yield() end)() end",
		"for i = 1, 4e4 do redis.call('ping', i) end",
	} {
		reply, err := compile(t, source+" return 1").Run(t.Context(), answerOne, Call{Limits: Limits{Memory: 1 << 20, Time: time.Minute}})
		if reply.Int() != 1 {
			t.Errorf("%s gives %q, %v", source, reply, err)
		}
	}
}

func TestReplayIssuesTheSameCommands(t *testing.T) {
	script := compile(t, `local t = {}
		for i = 1, 50 do t[{}], t[function() end], t['k' .. i], t[math.random()] = i, i, i, i end
		for k, v in pairs(t) do redis.call('echo', tostring(k), v, os.clock(), collectgarbage('count'), cjson.encode(1 / 3)) end
		cjson.encode_number_precision(3)
		math.randomseed(5)`)
	record := func(seed int32) (commands []string) {
		_, err := script.Run(t.Context(), hostFunc(func(args [][]byte) (resp.Value, error) {
			commands = append(commands, fmt.Sprintf("%s", args))
			return answerOne(args)
		}), Call{Seed: seed, Limits: Limits{Memory: 128 << 10}})
		if err != nil || len(commands) != 200 {
			t.Errorf("%d commands, %v", len(commands), err)
		}
		return commands
	}
	first := record(7)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 5 {
				if slices.Equal(record(8), first) || !slices.Equal(record(7), first) {
					t.Error("the commands do not follow from the seed alone")
				}
			}
		})
	}
	all.Wait()
}

func TestFunctionLeavesNothingToItsNextCall(t *testing.T) {
	library, err := shared.Load(t.Context(), "#!lua name=l\nlocal n = 0 redis.register_function('f', function() n = n + 1 return n end)")
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if reply, err := library["f"].Run(t.Context(), answerOne, Call{}); reply.Int() != 1 {
			t.Errorf("%q, %v", reply, err)
		}
	}
}

func TestHostMayYieldAndGiveUp(t *testing.T) {
	runtime.LockOSThread() // Go's coroutines are strict about locked threads, which an event loop has
	defer runtime.UnlockOSThread()
	script := compile(t, "while true do pcall(coroutine.wrap(function() pcall(redis.call, 'ping') end)) end")
	errGone := errors.New("gone")
	var err error
	next, stop := iter.Pull(func(yield func(string) bool) {
		_, err = script.Run(t.Context(), hostFunc(func(args [][]byte) (resp.Value, error) {
			if !yield(string(args[0])) {
				return nil, errGone
			}
			return answerOne(args)
		}), Call{})
	})
	for range 3 {
		if command, _ := next(); command != "ping" {
			t.Errorf("got %q", command)
		}
	}
	stop()
	if !errors.Is(err, errGone) {
		t.Errorf("ends with %v", err)
	}
}

func TestErrorStaysOneLine(t *testing.T) {
	reply, _ := compile(t, `error({err = 'a\r\n+OK'})`).Run(t.Context(), answerOne, Call{})
	if reply.Err() == nil || strings.Count(string(reply), "\n") != 1 {
		t.Errorf("%q", reply)
	}
}

// The time for each call should not grow with their number.
func BenchmarkCalls(b *testing.B) {
	script := compile(b, "local t = {} for i = 1, ARGV[1] do t[#t+1] = redis.call('incrby', KEYS[1] .. i, i) end return #t")
	for _, calls := range []int{1, 10_000, 100_000} {
		b.Run(fmt.Sprint(calls), func(b *testing.B) {
			call := Call{Keys: resp.Command("k"), Args: resp.Command(calls)}
			for b.Loop() {
				if reply, err := script.Run(b.Context(), answerOne, call); reply.Int() != int64(calls) {
					b.Fatal(reply, err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*calls), "ns/call")
		})
	}
}
