package slotmap

import (
	"errors"
	"reflect"
	"testing"
)

func TestNodeLinesAreRead(t *testing.T) {
	const table = "b fd00::2:7000@17000,myself.example,tls-port=0 slave,fail? a 0 1 4 connected\r\n\n" +
		"a :7001@17001 myself,master - 0 0 4 connected 0-9 12 [3->-c] [20-<-d]\nvars currentEpoch 4 lastVoteEpoch 0\n"
	want := []NodeLine{
		{ID: "b", IP: "fd00::2", Port: "7000", Hostname: "myself.example", Flags: []string{"slave", "fail?"}, PrimaryID: "a", Epoch: 4},
		{
			ID: "a", Port: "7001", Flags: []string{"myself", "master"}, Epoch: 4, Ranges: []Range{{0, 9}, {12, 12}},
			Migrating: map[int]string{3: "c"}, Importing: map[int]string{20: "d"},
		},
	}
	if got, err := ParseNodes(table); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if got, err := ParseSelf(table); err != nil || !reflect.DeepEqual(got, want[1]) || got.SameState(want[0]) {
		t.Errorf("its own line is %+v, with %v", got, err)
	}
	if _, err := ParseSelf("BUSY"); !errors.Is(err, ErrNoSelf) {
		t.Errorf("without its own line: %v", err)
	}
	for _, end := range []string{"", "x connected", "1 connected 9-3", "1 connected 16384", "1 connected 1-16384", "1 connected 1-", "1 connected [x->-a]"} {
		if lines, err := ParseNodes("a :1@2 master - 0 0 " + end); err == nil {
			t.Errorf("a line that ends in %q gives %+v", end, lines)
		}
	}
}
