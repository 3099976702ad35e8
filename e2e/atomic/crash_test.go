package atomic

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// A crashCase changes two keys on two shards, which start as "1" and "2".
type crashCase struct {
	name     string
	commands func(a, b string) []harness.Command
	after    []string
}

var (
	before     = []string{"1", "2"}
	large      = strings.Repeat("x", 5000)
	crashCases = []crashCase{
		{"EXEC", func(a, b string) []harness.Command {
			return multi(harness.Command{"INCRBY", a, 10}, harness.Command{"INCRBY", b, 20})
		}, []string{"11", "22"}},
		{"MSET", func(a, b string) []harness.Command { return []harness.Command{{"MSET", a, "x", b, "y"}} }, []string{"x", "y"}},
		{"large MSET", func(a, b string) []harness.Command { return []harness.Command{{"MSET", a, large, b, large}} }, []string{large, large}},
		{"two stages", func(a, b string) []harness.Command {
			return multi(harness.Command{"APPEND", a, "0"}, harness.Command{"RENAME", a, b}, harness.Command{"INCR", a})
		}, []string{"1", "10"}},
		// A replay that ran SPOP again, or got another reply for it, would not find the member that is left.
		{"script", func(a, b string) []harness.Command {
			return []harness.Command{{"EVAL", `local a, b, set = KEYS[1], ARGV[1], ARGV[1] .. ':set'
				local old = redis.call('GET', a)
				redis.call('SADD', set, 'x', 'y')
				local popped = redis.call('SPOP', set)
				redis.call('RENAME', b, a)
				redis.call('SET', b, old .. redis.call('SREM', set, popped == 'x' and 'y' or 'x') .. redis.call('INCR', a))`, 1, a, b}}
		}, []string{"3", "113"}},
		{"script in EXEC", func(a, b string) []harness.Command {
			return multi(harness.Command{"INCR", a}, harness.Command{"EVAL", "redis.call('APPEND', KEYS[1], redis.call('COPY', ARGV[1], ARGV[2]))", 1, a, a, b + ":copy"},
				harness.Command{"INCR", b})
		}, []string{"21", "3"}},
		{"script that flushes", func(a, b string) []harness.Command {
			return []harness.Command{{"EVAL", "local n = redis.call('INCR', ARGV[1]) redis.call('FLUSHDB') redis.call('INCRBY', ARGV[2], n + 5)", 0, a, b}}
		}, []string{"", "7"}},
	}
)

// stopAt lets so many requests of a transaction reach the nodes, and drops the rest. Its channel is closed at the first
// that it drops. Until the proxy is gone no other one writes, so every such request is that proxy's.
func (r relayed) stopAt(steps int, keys ...string) <-chan struct{} {
	var mu sync.Mutex
	stopped := make(chan struct{})
	r.filter(func(request []byte) bool {
		writes := has(request, "HSET") || has(request, "HDEL") || has(request, "FLUSHDB") || has(request, "journal:") || has(request, "SET\r\n") && has(request, keys[0]) ||
			has(request, "SET\r\n") && has(request, keys[1])
		if !writes || has(request, "DRYRUN") {
			return true
		}
		mu.Lock()
		defer mu.Unlock()
		if steps--; steps == -1 {
			close(stopped)
		}
		return steps >= 0
	})
	return stopped
}

// interrupt runs a case through a proxy, and reports whether it was stopped before its end.
func (r relayed) interrupt(t *testing.T, victim *harness.Proxy, c crashCase, steps int, a, b string) bool {
	harness.On(t, r.Nodes[0], "SET", a, before[0])
	harness.On(t, r.Nodes[1], "SET", b, before[1])
	client, stopped := victim.Dial(t), r.stopAt(steps, a, b)
	must(t, client.TrySendRaw(harness.Encode(c.commands(a, b)...)))
	replied := make(chan struct{})
	go func() {
		defer close(replied)
		for range c.commands(a, b) {
			_, _ = client.TryReceive()
		}
	}()
	interrupted := false
	harness.Until(t, "the transaction is stopped or over", func() bool {
		select {
		case <-stopped:
			interrupted = true
			return true
		default:
		}
		select {
		case <-replied:
			return victim.Metric(t, "bitspan_holds") == 0
		default:
			return false
		}
	})
	return interrupted
}

func TestAProxyKilledAtEachStepLeavesItsTransactionWholeOrAbsent(t *testing.T) {
	for _, alone := range []bool{false, true} {
		t.Run(fmt.Sprint("alone=", alone), func(t *testing.T) {
			r := startRelayed(t, harness.Options{})
			next := r.startProxy(t)
			for _, c := range crashCases {
				var absent, whole int
				for steps := 0; ; steps++ {
					a, b, _ := keysOn(t, r.Cluster, fmt.Sprint(c.name, steps, ":"))
					victim := next
					if !alone {
						next = r.startProxy(t)
					}
					interrupted := r.interrupt(t, victim, c, steps, a, b)
					victim.Kill()
					r.filter(nil)
					if alone {
						next = r.startProxy(t)
					}

					// One key at a time, so that only recovery can make them agree.
					client, began := next.Dial(t), time.Now()
					got := []string{client.Must("GET", a).Text(), client.Must("GET", b).Text()}
					if took := time.Since(began); took > takeover {
						t.Errorf("%s, step %d: the keys were held for %v", c.name, steps, took)
					}
					switch {
					case slices.Equal(got, c.after):
						whole++
					case slices.Equal(got, before) && interrupted:
						absent++
					default:
						t.Fatalf("%s, step %d: the keys are %q, and should be %q or %q", c.name, steps, got, before, c.after)
					}
					r.AwaitNoTemporaryKey(t)
					awaitNoHold(t, next)
					if !interrupted {
						break
					}
				}
				if t.Logf("%s: %d times absent, %d times whole", c.name, absent, whole); absent < 2 || whole < 4 {
					t.Errorf("%s was not stopped at each step", c.name)
				}
			}
		})
	}
}

func TestAFrozenProxyIsCutOffAndAppliesNothingWhenItWakes(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		r := startRelayed(t, harness.Options{Engine: engine})
		frozen, other := r.startProxy(t), r.startProxy(t)
		a, b, _ := keysOn(t, r.Cluster, "frozen")

		// The write to b is still on its way when the proxy freezes, and gets there only after the others have gone on.
		onItsWay, arrive := r.holdFirst(r.Nodes[1], func(request []byte) bool { return has(request, "MULTI") && has(request, b) })
		defer arrive()
		sleeper := frozen.Dial(t)
		must(t, sleeper.TrySendRaw(harness.Encode(multi(harness.Command{"INCR", a}, harness.Command{"INCR", b})...)))
		harness.Await(t, "the write is on its way", onItsWay)
		harness.Until(t, "the other write has run", func() bool { return harness.On(t, r.Nodes[0], "EXISTS", a) == int64(1) })
		frozen.Signal(syscall.SIGSTOP)
		defer frozen.Signal(syscall.SIGCONT)

		client, began := other.Dial(t), time.Now()
		client.Expect(harness.Bulk("1"), "GET", b)
		if took := time.Since(began); took > takeover {
			t.Errorf("the keys were held for %v", took)
		}
		if got := other.Metric(t, "bitspan_cutoffs_total"); got != 1 {
			t.Errorf("%v cut-offs were counted", got)
		}
		if got := other.Metric(t, "bitspan_recoveries_total", `result="finished"`); got != 1 {
			t.Errorf("%v recoveries were counted", got)
		}
		client.Must("MSET", a, 100, b, 100)

		arrive()
		frozen.Signal(syscall.SIGCONT)
		for range 3 {
			sleeper.Receive()
		}
		if reply := sleeper.Receive(); !reply.HasError("ERR the command may or may not have run") {
			t.Errorf("the frozen proxy answered %v", reply)
		}
		if got := exec(sleeper, harness.Command{"INCR", a}, harness.Command{"INCR", b}); got != harness.Array(harness.Int(101), harness.Int(101)) {
			t.Errorf("once it is back, it answers %v", got)
		}
		awaitNoHold(t, frozen, other)
		r.AwaitNoTemporaryKey(t)
	})
}
