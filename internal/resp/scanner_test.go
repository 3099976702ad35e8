package resp

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var replies = []struct {
	wire string
	want any
}{
	{"+OK\r\n", "OK"},
	{"+" + strings.Repeat("x", 40000) + "\r\n", strings.Repeat("x", 40000)},
	{"-ERR no\r\n", Error("ERR no")},
	{"!6\r\nERR\r\nx\r\n", Error("ERR\r\nx")},
	{":-9223372036854775808\r\n", int64(-1 << 63)},
	{"$0\r\n\r\n", ""},
	{"$4\r\n*1\r\n\r\n", "*1\r\n"},
	{"$-1\r\n", nil},
	{"*-1\r\n", nil},
	{"_\r\n", nil},
	{",1.5\r\n", "1.5"},
	{"#t\r\n", "t"},
	{"(12345678901234567890123456789\r\n", "12345678901234567890123456789"},
	{"=6\r\ntxt:hi\r\n", "hi"},
	{"*0\r\n", []any{}},
	{"*2\r\n*2\r\n:1\r\n$-1\r\n~1\r\n+a\r\n", []any{[]any{int64(1), nil}, []any{"a"}}},
	{"%1\r\n+k\r\n>1\r\n$1\r\nv\r\n", []any{"k", []any{"v"}}},
	{"|1\r\n+k\r\n+v\r\n:7\r\n", ""},
}

func TestRepliesEndWhereTheyShould(t *testing.T) {
	var stream []byte
	for _, reply := range replies {
		stream = append(stream, reply.wire...)
	}
	for _, in := range []*Reader{NewReader(bytes.NewReader(stream)), NewReader(iotest.OneByteReader(bytes.NewReader(stream)))} {
		for _, reply := range replies {
			got, err := in.Value(nil)
			if string(got) != reply.wire || err != nil || !reflect.DeepEqual(decode(got), reply.want) {
				t.Fatalf("got %.40q, %v; want %.40q", got, err, reply.wire)
			}
		}
	}
}

func TestMemoryIsAskedForBeforeALargeReplyIsRead(t *testing.T) {
	full := errors.New("full")
	_, err := NewReader(strings.NewReader("$500000000\r\nab")).Value(func(n int) error {
		if n >= 500000000 {
			return full
		}
		return nil
	})
	if !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
}

// ends lists where the replies end in input that arrives step bytes at a time.
func ends(input []byte, step int) (found []int, failed bool) {
	var scanner Scanner
	for start, end := 0, 0; end < len(input); {
		end = min(end+step, len(input))
		for done := true; done; {
			n, whole, err := scanner.Scan(input[start:end])
			if err != nil {
				return found, true
			}
			if start, done = start+n, whole; done {
				found = append(found, start)
			}
		}
	}
	return found, false
}

// FuzzScanner checks that fragments change nothing, and that whatever is accepted can be taken apart.
func FuzzScanner(f *testing.F) {
	for _, reply := range replies[2:] {
		f.Add([]byte(reply.wire+"+next\r\n"), uint8(0))
	}
	for _, odd := range []string{"*9223372036854775807\r\n", "$-2\r\n", "?\r\n", "=-1\r\n", "!-1\r\n", "$-1\rx", "=1\r\nx\r\n", "+\n"} {
		f.Add([]byte(odd), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		input = input[:min(len(input), 4<<10)]
		want, wantFailed := ends(input, len(input))
		if got, failed := ends(input, int(step)+1); !slices.Equal(got, want) || failed != wantFailed {
			t.Fatalf("in fragments %v, %v; whole %v, %v", got, failed, want, wantFailed)
		}
		start := 0
		for _, end := range want {
			value := Value(input[start:end])
			decode(value)
			_, body := value.Body()
			if elems := slices.Concat(value.Elems()...); !bytes.Equal(elems, body) {
				t.Fatalf("the elements of %q are %q", value, elems)
			}
			start = end
		}
	})
}

// decode turns v into nil, an int64, an [Error], a string or a []any of those.
func decode(v Value) any {
	if v.IsNull() {
		return nil
	}
	switch v.Kind() {
	case Integer:
		return v.Int()
	case SimpleError, BulkError:
		return v.Err()
	case Array, Set, Push, Map:
		elems := v.Elems()
		decoded := make([]any, len(elems))
		for i, elem := range elems {
			decoded[i] = decode(elem)
		}
		return decoded
	default:
		return v.Text()
	}
}
