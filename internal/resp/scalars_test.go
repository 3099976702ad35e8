package resp

import (
	"reflect"
	"testing"
)

func TestScalarsAreReadHoweverTheyAreNested(t *testing.T) {
	scalars := Scalars("*4\r\n*2\r\n$3\r\na\r\n\r\n,1.5\r\n~0\r\n*4\r\n_\r\n$-1\r\n$0\r\n\r\n:7\r\n*0\r\n")
	var got [][]byte
	for text, ok := scalars.Next(); ok; text, ok = scalars.Next() {
		got = append(got, text)
	}
	if want := [][]byte{[]byte("a\r\n"), []byte("1.5"), nil, nil, {}, []byte("7")}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
