package txn_test

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
)

func runner() *txn.Runner {
	r := &txn.Runner{Planners: txn.Planners(), Handlers: map[string]engine.Handler{}}
	r.Handlers["dbsize"] = func(run *engine.Run, call *client.Call) ([]byte, error) { return run.Do(call.To(nodes.AllPrimaries)) }
	return r
}

func play(t *testing.T, cluster *enginetest.Nodes, line string, mode policy.Transactions) string {
	t.Helper()
	rules, err := policy.Compile(policy.Spec{CrossSlot: &policy.CrossSlot{Transactions: &mode}})
	if err != nil {
		t.Fatal(err)
	}
	call := enginetest.Call(t, line, rules)
	if call.Queued != nil {
		return cluster.Run(runner().Exec, call)
	}
	return cluster.Run(runner().Command, call)
}

// a and {a}2 share a slot. Every other key has its own.
func TestPlansTakeTheseSteps(t *testing.T) {
	const x, one, zero = "$1\r\nx\r\n", ":1\r\n", ":0\r\n"
	for _, test := range []struct {
		line    string
		mode    policy.Transactions
		replies map[string]string
		steps   string
		want    string
	}{
		{line: "MSET a 1 b 2 {a}2 3", steps: "hold a:commit b:commit {a}2:commit | commit [MSET a 1 {a}2 3] [MSET b 2] | release", want: "+OK\r\n"},
		{line: "MSET a 1 b 2", mode: policy.Split, steps: "hold a:put b:put | send MSET a 1, MSET b 2 | release", want: "+OK\r\n"},
		{line: "DEL a b", mode: policy.Refuse, replies: map[string]string{"DEL a": one, "DEL b": one},
			steps: "hold a:commit b:commit | commit [DEL a] [DEL b] | release", want: ":2\r\n"},
		{line: "MULTI GET a ; GET b", replies: map[string]string{"GET b": x},
			steps: "hold a:read b:read | send [GET a], [GET b] | release", want: "*2\r\n+OK\r\n" + x},
		{line: "MULTI SET a 1 ; GET b ; GET {a}2",
			steps: "hold a:put b:read {a}2:get | send [GET b] | send [SET a 1; GET {a}2] | release", want: "*3\r\n+OK\r\n+OK\r\n+OK\r\n"},
		{line: "MULTI INCR a ; PUBLISH news x ; DECR b", replies: map[string]string{"INCR a": one, "PUBLISH news x": zero},
			steps: "hold a:commit b:commit | commit [INCR a] [DECR b] | send [PUBLISH news x] | release", want: "*3\r\n" + one + zero + "+OK\r\n"},
		{line: "LMOVE a b LEFT RIGHT", replies: map[string]string{"LINDEX a 0": x},
			steps: "hold a:commit a:read b:commit b:read | send LINDEX a 0, LLEN b | commit [LPOP a] [RPUSH b x] | release", want: x},
		{line: "LMOVE a b LEFT RIGHT", mode: policy.Split, replies: map[string]string{"LINDEX a 0": x, "LLEN b": "-WRONGTYPE\r\n"},
			steps: "hold a:commit a:read b:commit b:read | send LINDEX a 0, LLEN b | release", want: "-WRONGTYPE\r\n"},
		{line: "MSETNX a 1 b 2", replies: map[string]string{"EXISTS b": one},
			steps: "hold a:commit a:read b:commit b:read | send EXISTS a, EXISTS b | release", want: zero},
		{line: "RENAME a b", replies: map[string]string{"GETRANGE a 0 2097152": x, "PEXPIRETIME a": one}, want: "+OK\r\n",
			steps: "hold a:commit a:read b:commit | send GETRANGE a 0 2097152, PEXPIRETIME a | " +
				"commit [RENAME a tmp; UNLINK tmp] [SET tmp x; RENAME tmp b; PEXPIREAT b 1] | release"},
		{line: "RENAME a b", replies: map[string]string{"GETRANGE a 0 2097152": "-WRONGTYPE\r\n", "DUMP a": x, "EVAL script 1 tmp x": "-ERR newer\r\n"},
			steps: "hold a:commit a:read b:commit | send GETRANGE a 0 2097152, PEXPIRETIME a | send DUMP a | send EVAL script 1 tmp x | release", want: "-ERR newer\r\n"},
		{line: "MULTI RPUSH a x ; RPOPLPUSH a b", replies: map[string]string{"LINDEX a -1": x},
			steps: "hold a:exclusive a:read b:exclusive b:read | commit [RPUSH a x] [] and more | send LINDEX a -1, LLEN b | commit [RPOP a] [LPUSH b x] | release",
			want:  "*2\r\n+OK\r\n" + x},
		{line: "MULTI SET a 1 ; DBSIZE", replies: map[string]string{"DBSIZE": one},
			steps: "hold a:exclusive all:read | send [SET a 1] | send DBSIZE | release", want: "*2\r\n+OK\r\n" + one},
	} {
		cluster := &enginetest.Nodes{Replies: test.replies}
		got := play(t, cluster, test.line, cmp.Or(test.mode, policy.Atomic))
		if steps := strings.Join(cluster.Steps, " | "); steps != test.steps || got != test.want {
			t.Errorf("%s under %q:\n got %s, and %q\nwant %s, and %q", test.line, test.mode, steps, got, test.steps, test.want)
		}
	}
}

func TestRefuseTakesNoStep(t *testing.T) {
	for _, line := range []string{"RENAME a b", "MULTI SET a 1 ; SET b 1", "MULTI SET a 1 ; DBSIZE ; INCR a", "MULTI FLUSHALL"} {
		cluster := new(enginetest.Nodes)
		if got := play(t, cluster, line, policy.Refuse); !strings.HasPrefix(got, "-CROSSSLOT") || cluster.Steps != nil {
			t.Errorf("%s: got %q after %q", line, got, cluster.Steps)
		}
	}
}

func failing(prefix string, times int, err error) func(string) error {
	return func(line string) error {
		if !strings.HasPrefix(line, prefix) || times == 0 {
			return nil
		}
		times--
		return err
	}
}

func TestAStalledTransactionWaitsWithNothingHeld(t *testing.T) {
	cluster := &enginetest.Nodes{Fail: failing("commit", 1, hold.ErrStalled)}
	got := play(t, cluster, "MSET a 1 b 2", policy.Atomic)
	const attempt = "hold a:commit b:commit | commit [MSET a 1] [MSET b 2] | release"
	if steps := strings.Join(cluster.Steps, " | "); steps != attempt+" | sleep | "+attempt || got != "+OK\r\n" {
		t.Errorf("got %q after %s", got, steps)
	}

	cluster = &enginetest.Nodes{Fail: failing("commit", -1, hold.ErrStalled)}
	got = play(t, cluster, "MSET a 1 b 2", policy.Atomic)
	if took := cluster.Now().Sub(time.Time{}); !strings.HasPrefix(got, "-ERR timed out waiting for the cluster") || took != cluster.Timeout() {
		t.Errorf("got %q after %v", got, took)
	}
}

func TestATransactionThatHasWrittenNeverStartsAgain(t *testing.T) {
	cluster := &enginetest.Nodes{Fail: failing("send LINDEX", 1, nodes.TimedOut(1, nodes.ErrNoOwner))}
	got := play(t, cluster, "MULTI RPUSH a x ; RPOPLPUSH a b", policy.Atomic)
	if !strings.Contains(got, "may or may not have run") || len(cluster.Steps) != 4 {
		t.Errorf("got %q after %q", got, cluster.Steps)
	}
}

func TestNoArgumentsMakeAPlanPanic(t *testing.T) {
	word := rapid.SampledFrom(strings.Fields("a b c {a}x 0 1 2 3 -1 2x +2 99999999999999999999 streams block group left nx xx ex $ >"))
	name := rapid.SampledFrom(slices.DeleteFunc(slices.Sorted(maps.Keys(txn.Planners())), func(name string) bool { return name == "mget" })) // whose replies must be arrays
	rapid.Check(t, func(rt *rapid.T) {
		for range 200 {
			args := resp.Command(name.Draw(rt, "command"), rapid.SliceOfN(word, 1, 8).Draw(rt, "args"))
			if _, refusal := enginetest.Table().Lookup(args); refusal != "" {
				continue
			}
			line := string(bytes.Join(args, []byte(" ")))
			cluster := &enginetest.Nodes{Fail: failing("commit", -1, nodes.ErrStopping)}
			if got := play(t, cluster, "MULTI "+line, policy.Atomic); strings.Contains(got, panics.Err.Error()) {
				rt.Fatal(line)
			}
		}
	})
}
