package resp

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/redcon"
)

var roomy = Limits{Bulk: 1 << 20, Request: 2 << 20}

// frameAll frames input that arrives step bytes at a time.
func frameAll(input []byte, step int, limits Limits) (commands [][]string, wires [][]byte, err error) {
	var framer Framer
	for start, end := 0, 0; end < len(input); {
		end = min(end+step, len(input))
		for {
			request, size, err := framer.Next(input[start:end], limits)
			if err != nil {
				return commands, wires, err
			}
			if size == 0 {
				break
			}
			if start += size; len(request.Args) > 0 {
				var words []string
				for _, arg := range request.Args {
					words = append(words, string(arg))
				}
				commands, wires = append(commands, words), append(wires, request.Wire)
			}
		}
	}
	return commands, wires, nil
}

var requestCases = []struct {
	input   string
	want    [][]string
	refusal string
}{
	{input: "*2\r\n$3\r\nGET\r\n$0\r\n\r\n", want: [][]string{{"GET", ""}}},
	{input: "*0\r\n*-1\r\n\r\n \t\n*1\r\n$4\r\nPING\r\n", want: [][]string{{"PING"}}},
	{input: "*1\r\n$12\r\na\r\n*1\r\n$1\r\nb\r\n", want: [][]string{{"a\r\n*1\r\n$1\r\nb"}}},
	{input: "*1\rx$1\ryazz", want: [][]string{{"a"}}},
	{input: "SET  k\tv\r\n$5 x\n", want: [][]string{{"SET", "k", "v"}, {"$5", "x"}}},
	{input: `ECHO "\x41\xg1\n\q\"" 'it\'s \n' a"b c" ""` + "\n", want: [][]string{{"ECHO", "Axg1\nq\"", `it's \n`, "ab c", ""}}},
	{input: "*2\r\n$3\r\nGET\r\n$1000000\r\nabc"},
	{input: "PING\nECHO \"a\n", want: [][]string{{"PING"}}, refusal: "unbalanced quotes in request"},
	{input: "ECHO 'a'b\n", refusal: "unbalanced quotes in request"},
	{input: "ECHO \"a\\\n", refusal: "unbalanced quotes in request"},
	{input: "*01\r\n", refusal: "invalid multibulk length"},
	{input: "*+1\r\n", refusal: "invalid multibulk length"},
	{input: "*\r\n", refusal: "invalid multibulk length"},
	{input: "*2147483648\r\n", refusal: "invalid multibulk length"},
	{input: "*4194305\r\n", refusal: "a command may have at most 4194304 arguments"},
	{input: "*1\r\n*1\r\n", refusal: "expected '$', got '*'"},
	{input: "*1\r\n\r\n", refusal: "expected '$', got '\r'"},
	{input: "*1\r\n\r1\r\n", refusal: "expected '$', got '\r'"},
	{input: "*1\r\n$-1\r\n", refusal: "invalid bulk length"},
	{input: "*1\r\n$1048577\r\n", refusal: "invalid bulk length"},
	{input: "*1\r\n$9223372036854775807\r\n", refusal: "invalid bulk length"},
	{input: "*1\r\n$99999999999999999999\r\n", refusal: "invalid bulk length"},
}

func TestRequestsFrameAlikeHoweverTheyArrive(t *testing.T) {
	for _, c := range requestCases {
		for _, step := range []int{1, 2, 7, len(c.input)} {
			got, _, err := frameAll([]byte(c.input), step, roomy)
			var want error
			if c.refusal != "" {
				want = ProtocolError(c.refusal)
			}
			if !reflect.DeepEqual(got, c.want) || fmt.Sprint(err) != fmt.Sprint(want) {
				t.Errorf("%q in steps of %d gives %q, %v; want %q, %v", c.input, step, got, err, c.want, want)
			}
		}
	}
}

func TestLimitsAreAppliedBeforeTheBytesCome(t *testing.T) {
	guest, long := Limits{Bulk: 1 << 20, Request: 2 << 20, Guest: true}, strings.Repeat("1", MaxLine+1)
	for _, c := range []struct {
		input   string
		limits  Limits
		refusal ProtocolError
	}{
		{"*11\r\n", guest, "unauthenticated multibulk length"},
		{"*1\r\n$16385\r\n", guest, "unauthenticated bulk length"},
		{"*2\r\n$3\r\nabc\r\n$90\r\n", Limits{Bulk: 100, Request: 100}, "a command may have at most 100 bytes"},
		{long, roomy, "too big inline request"},
		{long + "\n", roomy, "too big inline request"},
		{"*" + long, roomy, "too big mbulk count string"},
		{"*1\r\n$" + long, roomy, "too big bulk count string"},
	} {
		if _, _, err := frameAll([]byte(c.input), 4096, c.limits); fmt.Sprint(err) != c.refusal.Error() {
			t.Errorf("%.20q gives %v; want %v", c.input, err, c.refusal)
		}
	}
}

func TestFramingACommandAllocatesNothing(t *testing.T) {
	var framer Framer
	wire := AppendCommand(nil, Command("SETBIT", "active:2026-10-20", 42, 1))
	allocations := testing.AllocsPerRun(100, func() {
		if _, size, err := framer.Next(wire, roomy); size != len(wire) {
			t.Fatal(size, err)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// FuzzFramer checks that fragments change nothing, and that another parser reads each forwarded request as ours did.
func FuzzFramer(f *testing.F) {
	for _, c := range requestCases {
		f.Add([]byte(c.input), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		input = input[:min(len(input), MaxLine)]
		want, wires, wantErr := frameAll(input, len(input), roomy)
		got, _, err := frameAll(input, int(step)+1, roomy)
		if !reflect.DeepEqual(got, want) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Fatalf("in fragments %q, %v; whole %q, %v", got, err, want, wantErr)
		}
		for i, wire := range wires {
			complete, args, _, rest, err := redcon.ReadNextCommand(wire, nil)
			if !complete || len(rest) > 0 || err != nil || !bytes.Equal(wire, AppendCommand(nil, args)) ||
				!reflect.DeepEqual(args, Command(want[i])) {
				t.Fatalf("%q is forwarded as %q, which reads as %q, %v", want[i], wire, args, err)
			}
		}
	})
}

// A session first frames what one read brought, and then offers the same bytes from its buffers, piece by piece.
func TestAnUnfinishedRequestMayBeOfferedAgainInPart(t *testing.T) {
	for _, wire := range []string{"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1\r\nv\r\n", "SET k v\r\n"} {
		for seen := range len(wire) {
			var framer Framer
			_, _, _ = framer.Next([]byte(wire[:seen]), roomy)
			for n := range len(wire) + 1 {
				request, size, err := framer.Next([]byte(wire[:n])[:n:n], roomy)
				if whole := n == len(wire); err != nil || (size > 0) != whole || whole && len(request.Args) != 3 {
					t.Fatalf("%d bytes of %q, after %d: got %q, %d, %v", n, wire, seen, request.Args, size, err)
				}
			}
		}
	}
}
