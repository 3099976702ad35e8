package resp

import "testing"

func TestEncodeSuitsEachProtocol(t *testing.T) {
	value := Pairs{"a", Members{1, Value(OK)}, []byte("b"), []any{int64(-2), []string{""}, []Value{}}}
	for proto, want := range map[Proto]string{
		RESP2: "*4\r\n$1\r\na\r\n*2\r\n:1\r\n+OK\r\n$1\r\nb\r\n*3\r\n:-2\r\n*1\r\n$0\r\n\r\n*0\r\n",
		RESP3: "%2\r\n$1\r\na\r\n~2\r\n:1\r\n+OK\r\n$1\r\nb\r\n*3\r\n:-2\r\n*1\r\n$0\r\n\r\n*0\r\n",
	} {
		if got := proto.Encode(value); string(got) != want {
			t.Errorf("RESP%d: got %q", proto, got)
		}
	}
}
