package atomic

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
)

// A proxy that was cut off joins the nodes again only when no command that it had admitted is on a running script's keys.
// The command waits for the node, and the script may wait for the command. So the command must give way, and no other.
func TestAProxyThatWakesWithUnansweredCommandsLetsAScriptPass(t *testing.T) {
	// The script has the key b, and then takes near, which is on the same node. far is on another.
	type commands = []harness.Command
	for name, test := range map[string]struct {
		pipeline func(b, near, far string) commands
		// Each command finds nothing, or if mayFail is set, may say that it did not run.
		mayFail bool
	}{
		"a read":               {pipeline: func(b, _, _ string) commands { return commands{{"STRLEN", b}} }},
		"a read behind others": {pipeline: func(b, near, _ string) commands { return commands{{"STRLEN", near}, {"STRLEN", b}, {"LLEN", near}} }},
		"several slots":        {pipeline: func(b, near, _ string) commands { return commands{{"EXISTS", b, near}} }},
		"a part has been read": {pipeline: func(b, _, far string) commands { return commands{{"EXISTS", far, b}} }, mayFail: true},
		"a plan":               {pipeline: func(b, near, _ string) commands { return commands{{"SINTERCARD", 2, near, b}} }},
		"a blocking pop":       {pipeline: func(b, near, _ string) commands { return commands{{"BLPOP", near, b, "0.01"}} }, mayFail: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRelayed(t, harness.Options{})
			frozen, other := r.startProxy(t, "--timeout", "30s"), r.startProxy(t, "--timeout", "30s")
			a, b, far := keysOn(t, r.Cluster, "woken")
			near, undeclared := r.KeyOn(t, r.Nodes[1], "near"), "{"+b+"}undeclared"
			sleeper, bystander, client := frozen.Dial(t), frozen.Dial(t), other.Dial(t)
			pipeline := test.pipeline(b, near, far)
			sleeper.Pipeline(pipeline...) // a plan takes keys at once on a node that has just answered

			// No request that names b gets an answer, and the ACL is asked about it too.
			var unanswered, asleep atomic.Bool
			r.filter(func(request []byte) bool {
				if has(request, b) && !asleep.Load() {
					unanswered.Store(true)
					<-t.Context().Done()
				}
				return true
			})
			must(t, sleeper.TrySendRaw(harness.Encode(pipeline...)))
			harness.Until(t, "a request is on its way", unanswered.Load)
			time.Sleep(30 * time.Millisecond)
			frozen.Signal(syscall.SIGSTOP)
			defer frozen.Signal(syscall.SIGCONT)
			asleep.Store(true)

			// The script makes its first call only when the frozen proxy has woken.
			from := time.Now().Add(protocol.CutOffAfter * 3 / 4)
			calling, arrive := r.holdFirst(r.Nodes[0], func(request []byte) bool { return has(request, "STRLEN") && has(request, a) && time.Now().After(from) })
			defer arrive()
			script := "local n = redis.call('STRLEN', KEYS[1]) redis.call('DEL', string.rep(ARGV[2], n + 1)) return redis.call('INCR', ARGV[1] .. n)"
			must(t, client.TrySendRaw(harness.Encode(harness.Command{"EVAL", script, 2, a, b, undeclared, near})))
			harness.Await(t, "the script runs", calling)

			frozen.Signal(syscall.SIGCONT)
			time.Sleep(300 * time.Millisecond)
			must(t, bystander.TrySendRaw(harness.Encode(harness.Command{"STRLEN", "bystander"})))
			began := time.Now()
			arrive()
			if reply := client.Receive(); reply != harness.Int(1) {
				t.Errorf("the script gave %v", reply)
			}
			if took := time.Since(began); took > takeover {
				t.Errorf("the script waited for %v", took)
			}
			for _, command := range pipeline {
				reply := sleeper.Receive()
				if reply != harness.Int(0) && reply != "*-1\r\n" && (!test.mayFail || !reply.HasError("ERR the command did not run: the proxy lost its links")) {
					t.Errorf("%v gave %v", command, reply)
				}
			}
			if reply := bystander.Receive(); reply != harness.Int(0) {
				t.Errorf("a command on another key gave %v", reply)
			}
			bystander.Expect(harness.Bulk("1"), "GET", undeclared+"0")
		})
	}
}
