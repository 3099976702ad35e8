package bitmap

import (
	"fmt"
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

// The sources have each combination of three bits, and a and b are shorter than c.
func TestOperatorsPadShortSourcesAndCountRepeatedOnes(t *testing.T) {
	replies := map[string]string{"GETRANGE a 0 16384": "$1\r\n\xf0\r\n", "GETRANGE b 0 16384": "$1\r\n\xcc\r\n", "GETRANGE c 0 16384": "$2\r\n\xaa\x01\r\n"}
	for command, want := range map[string]string{
		"BITOP AND d a b c": "\x80\x00", "BITOP OR d a b c": "\xfe\x01", "BITOP XOR d a b c": "\x96\x01", "BITOP NOT d c": "\x55\xfe",
		"BITOP DIFF d a b c": "\x10\x00", "BITOP DIFF1 d a b c": "\x0e\x01", "BITOP ANDOR d a b c": "\xe0\x00", "BITOP ONE d a b c": "\x16\x01",
		"BITOP XOR d c a c": "\xf0\x00", "BITOP ONE d c a c": "\x50\x00", "BITOP DIFF d a b a": "\x00",
		"BITSPAN.QUERY 3 a b c STORE d ATLEAST(2,$1..$3)":  "\xe8\x00",
		"BITSPAN.QUERY 3 a b c STORE d EXACTLY(0,$1..$3)":  "\x01\xfe",
		"BITSPAN.QUERY 3 a b c STORE d ALL(NOT($1),$2,$3)": "\x08\x00",
	} {
		n := &enginetest.Nodes{Replies: replies}
		if reply := run(t, n, command); strings.TrimPrefix(reply, "*1\r\n") != fmt.Sprintf(":%d\r\n", len(want)) || !slices.Contains(n.Steps, "send SET d "+want) {
			t.Errorf("%s gave %q after %q", command, reply, n.Steps)
		}
	}
}

func TestAScanGoesOnAtTheNextSetBitAndEndsWithZero(t *testing.T) {
	replies := map[string]string{
		"GETRANGE a 0 1023": "$1\r\n\x41\r\n", "BITPOS a 1 1024": ":800002\r\n", "GETRANGE a 0 16384": "$1\r\n\x41\r\n",
		"GETRANGE a 100000 101023": "$1\r\n\x20\r\n", "BITPOS a 1 101024": ":-1\r\n",
	}
	for command, want := range map[string]any{
		"BITSPAN.SCAN a 0":                       []any{0, []any{1, 7, 800002}},
		"BITSPAN.SCAN a 0 COUNT 1":               []any{7, []any{1}},
		"BITSPAN.SCAN a 0 COUNT 2":               []any{800002, []any{1, 7}},
		"BITSPAN.SCAN a 2":                       []any{0, []any{7, 800002}},
		"BITSPAN.QUERY 1 a SCAN $1 0 1 COUNT $1": []any{[]any{7, []any{1}}, 2},
		"BITSPAN.QUERY 1 a SCAN NOT($1) 5 9":     []any{[]any{0, []any{5, 6}}},
	} {
		if reply := run(t, &enginetest.Nodes{Replies: replies}, command); reply != string(resp.RESP2.Encode(want)) {
			t.Errorf("%s gave %q, want %v", command, reply, want)
		}
	}
}

func run(t *testing.T, n *enginetest.Nodes, line string) string {
	budget := memory.New(1 << 30)
	runner, call := &txn.Runner{Planners: Planners(Config{Budget: budget, Hub: invalidation.New(nil, budget)})}, enginetest.Call(t, line, nil)
	if call.Queued != nil {
		return n.Run(runner.Exec, call)
	}
	return n.Run(runner.Command, call)
}
