package script

import (
	"reflect"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
)

// These bytes are in users' clusters, so they may never change their meaning.
func TestTheStoredFormatsStayAsTheyAre(t *testing.T) {
	const stored = "*7\r\n$1\r\n2\r\n$1\r\n5\r\n$4\r\n\x00\x07\x3f\xff\r\n$1\r\n2\r\n$1\r\na\r\n$1\r\nb\r\n$1\r\nc\r\n"
	e := entry{serial: 2, first: 5, replies: resp.Command("a", "b"), reads: resp.Command("c"), slots: []int{7, 16383}}
	if got, whole := decodeEntry([]byte(stored)); !whole || !reflect.DeepEqual(got, e) || string(e.encode()) != stored {
		t.Errorf("read %+v, and wrote %q", got, e.encode())
	}
	words := resp.Command("1", "id", "-9", "return 1", "app", "1", "0", stored)
	s := &state{id: "id", seed: -9, source: []byte("return 1"), user: "app", restricted: true, entries: resp.Command(stored)}
	if got, whole := decodeState(words); !whole || !reflect.DeepEqual(got, s) || !reflect.DeepEqual(s.encode(), words) {
		t.Errorf("read %+v, and wrote %q", got, s.encode())
	}
}

func TestDamagedRecordsAreNotRead(t *testing.T) {
	for _, words := range []resp.Args{nil, resp.Command(1, 0, ""), resp.Command(1, -1, "", 0), resp.Command(1, 0, "", 2, "a"), resp.Command(1, 0, "", -1)} {
		if _, whole := decodeEntry(resp.AppendCommand(nil, words)); whole {
			t.Errorf("the entry %q was read", words)
		}
	}
	for _, words := range []resp.Args{nil, resp.Command(1, "id", 0, "", "app", 0), resp.Command(2, "id", 0, "", "app", 0, 0)} {
		if _, whole := decodeState(words); whole {
			t.Errorf("the state %q was read", words)
		}
	}
}
