package bitmap

import (
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
)

func TestPlansTakeTheseSteps(t *testing.T) {
	const readBoth, wrongType = "send GETRANGE a 0 16384, GETRANGE b 0 16384", "-WRONGTYPE no string\r\n"
	bulk := func(text string) string { return string(resp.AppendBulkString(nil, text)) }
	replies := map[string]string{
		"GETRANGE a 0 16384": bulk("a"), "GETRANGE b 0 16384": bulk("BB"), "GETRANGE none 0 16384": bulk(""), "GETRANGE list 0 16384": wrongType,
		"GETRANGE large 0 16384": bulk(strings.Repeat("x", 16385)), "STRLEN large": ":12500000\r\n",
		"BITOP OR d d tmp": ":7\r\n", "EXPIRE d 9": ":1\r\n", "GETRANGE a 0 1023": bulk("a"), "BITPOS a 1 1024": ":-1\r\n",
	}
	for _, c := range []struct {
		command, reply string
		steps          []string
	}{
		{"BITOP OR d a b", ":2\r\n", []string{"hold a:read b:read d:put", readBoth, "send SET d cB", "release"}},
		{"BITOP NOT d none", ":0\r\n", []string{"hold d:put none:read", "send GETRANGE none 0 16384", "send DEL d", "release"}},
		{"BITOP OR d a list", wrongType, []string{"hold a:read d:put list:read", "send GETRANGE a 0 16384, GETRANGE list 0 16384", "release"}},
		{"BITOP OR d d a", ":7\r\n", []string{"hold a:read d:get d:put", "send GETRANGE a 0 16384", "send [SET tmp a; BITOP OR d d tmp; UNLINK tmp]", "release"}},
		{"MULTI BITOP OR d a b ; EXPIRE d 9", "*2\r\n:2\r\n:1\r\n", []string{"hold a:read b:read d:put", readBoth, "send [SET d cB; EXPIRE d 9]", "release"}},
		{"BITSPAN.COUNT XOR a b a", ":4\r\n", []string{"hold a:read b:read", readBoth, "release"}},
		{"BITSPAN.RETENTION a b", "*2\r\n:3\r\n:1\r\n", []string{"hold a:read b:read", "send GETRANGE a 0 16384", "send GETRANGE b 0 16384", "release"}},
		{"BITSPAN.SCAN a 0 COUNT 2", "*2\r\n:7\r\n*2\r\n:1\r\n:2\r\n", []string{"hold a:read", "send [GETRANGE a 0 1023; BITPOS a 1 1024]", "release"}},
	} {
		n := &enginetest.Nodes{Replies: replies}
		if reply := run(t, n, c.command); reply != c.reply || !slices.Equal(n.Steps, c.steps) {
			t.Errorf("%s gave %q after %q", c.command, reply, n.Steps)
		}
	}

	t.Run("a large source starts it again, and the small ones are given back first", func(t *testing.T) {
		n := &enginetest.Nodes{Replies: replies}
		run(t, n, "BITOP OR d a large")
		got := slices.DeleteFunc(n.Steps, func(step string) bool { return strings.HasPrefix(step, "send") })
		if want := []string{"hold a:read d:put large:read", "release", "hold a:read d:exclusive large:read", "release a", "release"}; !slices.Equal(got, want) {
			t.Errorf("the steps are %q", got)
		}
	})
}

func run(t *testing.T, n *enginetest.Nodes, line string) string {
	budget := memory.New(1 << 30)
	runner, call := &txn.Runner{Planners: Planners(Config{Budget: budget, Hub: invalidation.New(nil, budget)})}, enginetest.Call(t, line, nil)
	if call.Queued != nil {
		return n.Run(runner.Exec, call)
	}
	return n.Run(runner.Command, call)
}
