package parked

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

// sweepTwice lists one move from a to b, and sweeps before and after a pause. It gives the steps of the takeover, and
// whether the move is still open.
func sweepTwice(t *testing.T, verb string, replies map[string]string, pause time.Duration) (steps string, open bool) {
	entry := resp.AppendCommand(nil, resp.Command(scratch.Key(0), scratch.Key(1), strings.Fields(verb)[0], "a", "b", strings.Fields(verb)[1:]))
	list := string(resp.AppendCommand(nil, resp.Command(scratch.Key(0), entry)))
	n := &enginetest.Nodes{Replies: replies, Answer: func(args resp.Args) string {
		if string(args[0]) == "HGETALL" && string(args[1]) == listOf(0) {
			return list
		}
		return ""
	}}
	n.Run(func(run *engine.Run, _ *client.Call) ([]byte, error) {
		_ = run.Sleep(time.Hour) // the clock starts at the zero time, which means "not seen"
		seen, _ := sweep(run, nil)
		_ = run.Sleep(pause)
		n.Steps = nil
		seen, _ = sweep(run, seen)
		open = len(seen) > 0
		return nil, nil
	}, enginetest.Call(t, "PING", nil))
	return strings.ReplaceAll(strings.Join(n.Steps[1:], " | "), "send ", ""), open
}

func TestAMoveIsLeftToItsOwnProxyForTenSeconds(t *testing.T) {
	if steps, open := sweepTwice(t, "RENAME", nil, 10*time.Second); steps != "" || !open {
		t.Errorf("open is %v after %s", open, steps)
	}
}

func TestAnAbandonedMoveIsFinishedOrUndoneAndNeverLosesItsValue(t *testing.T) {
	const (
		read   = "hold a:put b:put | UNLINK tmp | PEXPIRETIME tmp | DUMP tmp | "
		cancel = "EVAL script 1 tmp"
		unpark = "EVAL script 2 tmp a RENAMENX tmp a"
		rename = read + "EVAL script 3 tmp tmp b 0 value RENAMENX tmp b | " + cancel
		forget = " | UNLINK tmp | HDEL tmp tmp | release"
		one    = ":1\r\n"
	)
	for _, c := range []struct {
		name, verb string
		replies    map[string]string
		steps      string
		open       bool
	}{
		{"delivered", "RENAME", map[string]string{cancel: one}, rename + " | UNLINK tmp" + forget, false},
		{"the destination refuses", "RENAME", nil, rename + " | EXISTS tmp | " + unpark + forget, false},
		{"both refuse", "RENAME", map[string]string{unpark: one}, rename + " | EXISTS tmp | " + unpark + " | release", true},
		{"the outcome is unknown", "RENAME", map[string]string{cancel: "-BUSY\r\n"}, rename + " | release", true},
		{"never parked", "SMOVE m", map[string]string{"DUMP tmp": "$-1\r\n", "EXISTS tmp": ":0\r\n"}, read + cancel + " | EXISTS tmp" + forget, false},
		{"back to the end that it came from", "LMOVE LEFT RIGHT", map[string]string{"DUMP tmp": "-OOM\r\n"},
			read + cancel + " | EXISTS tmp | EVAL script 2 tmp a LMOVE tmp a RIGHT LEFT" + forget, false},
		{"no move", "FLUSHALL", nil, "", true},
	} {
		replies := map[string]string{"PEXPIRETIME tmp": ":-1\r\n", "DUMP tmp": "$5\r\nvalue\r\n", "EXISTS tmp": one}
		maps.Copy(replies, c.replies)
		if steps, open := sweepTwice(t, c.verb, replies, 11*time.Second); steps != c.steps || open != c.open {
			t.Errorf("%s: open is %v after\n%s\nwant\n%s", c.name, open, steps, c.steps)
		}
	}
}
