package atomic

import (
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
)

// A proxy that was cut off joins the nodes again only when no command that it had admitted is on a running script's keys.
// The command waits for the node, and the script may wait for the command.
func TestAProxyThatWakesWithAnUnansweredReadDoesNotStallAScript(t *testing.T) {
	r := startRelayed(t, harness.Options{})
	frozen, other := r.startProxy(t, "--timeout", "30s"), r.startProxy(t, "--timeout", "30s")
	a, b, _ := keysOn(t, r.Cluster, "woken")
	undeclared := "{" + b + "}undeclared"

	// The read gets no answer, and the script makes its first call only when the frozen proxy has woken.
	reading, dropRead := r.holdFirst(r.Nodes[1], func(request []byte) bool { return has(request, "STRLEN") && has(request, b) })
	defer dropRead()

	sleeper, client := frozen.Dial(t), other.Dial(t)
	must(t, sleeper.TrySendRaw(harness.Encode(harness.Command{"STRLEN", b})))
	harness.Await(t, "the read is on its way", reading)
	frozen.Signal(syscall.SIGSTOP)
	defer frozen.Signal(syscall.SIGCONT)
	from := time.Now().Add(protocol.CutOffAfter * 3 / 4)
	calling, arrive := r.holdFirst(r.Nodes[0], func(request []byte) bool { return has(request, "STRLEN") && has(request, a) && time.Now().After(from) })
	defer arrive()
	script := "local n = redis.call('STRLEN', KEYS[1]) return redis.call('INCR', ARGV[1] .. n)"
	must(t, client.TrySendRaw(harness.Encode(harness.Command{"EVAL", script, 2, a, b, undeclared})))
	harness.Await(t, "the script runs", calling)

	frozen.Signal(syscall.SIGCONT)
	time.Sleep(300 * time.Millisecond)
	began := time.Now()
	arrive()
	if reply := client.Receive(); reply != harness.Int(1) {
		t.Errorf("the script gave %v", reply)
	}
	if took := time.Since(began); took > takeover {
		t.Errorf("the script waited for %v", took)
	}
	if reply := sleeper.Receive(); reply != harness.Int(0) && !reply.HasError("ERR the command did not run") {
		t.Errorf("the read gave %v", reply)
	}
	sleeper.Expect(harness.Bulk("1"), "GET", undeclared+"0")
}
