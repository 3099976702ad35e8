package importer

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
)

func TestAPipelineHoldsBoundedBytes(t *testing.T) {
	const half = maxBatchBytes / 2
	runs, large := bySize([]string{"a", "b", "c", "d", "e", "f"}, []int64{maxBatchBytes + 1, half, half, 1, maxBatchBytes, 0})
	if want := [][]string{{"b", "c"}, {"d"}, {"e", "f"}}; !reflect.DeepEqual(runs, want) || !reflect.DeepEqual(large, []string{"a"}) {
		t.Errorf("runs %v, large %v", runs, large)
	}
}

func TestChangedNamesAreBoundedAndNoneIsDroppedSilently(t *testing.T) {
	c, padding := newChanges(nil), strings.Repeat("x", 1<<20)
	for range 100 {
		if !c.add([]string{padding, markerKey}) || c.many() {
			t.Fatal("a repeated name takes room")
		}
	}
	added := 1
	for c.add([]string{fmt.Sprint(added, padding)}) {
		added++
	}
	if !c.many() || added != maxChanged>>20-1 || len(c.take()) != added || c.many() {
		t.Errorf("%d names of 1 MiB were taken", added)
	}
}

func TestANodesViewHasItsOwnSlots(t *testing.T) {
	view, err := parseNodeView("b 10.0.0.2:6379@16379,host master - 0 1 2 connected 100-16383\n" +
		"a 10.0.0.1:6379@16379 myself,master - 0 0 7 connected 0-97 99 [5->-b] [98-<-b]\n")
	want := nodeView{
		id: "a", state: "a 7 [{0 97} {99 99}] map[5:b] map[98:b]", served: 99,
		migrating: map[int]string{5: "b"}, addrs: map[string]string{"a": "10.0.0.1:6379", "b": "10.0.0.2:6379"},
	}
	if err != nil || !reflect.DeepEqual(view, want) {
		t.Errorf("got %+v", view)
	}
}

func TestOnlyFailuresThatMayPassAreRetried(t *testing.T) {
	wrap := new(server).wrap
	for err, want := range map[error]bool{
		wrap(io.EOF): true,
		wrap(resp.Error("LOADING Redis is loading the dataset in memory")):  true,
		keyError("k", wrap(resp.Error("ERR timed out waiting for a node"))): true,
		wrap(resp.Error("ERR Bad data format")):                             false,
		wrap(resp.Error("OOM command not allowed")):                         false,
		wrap(resp.Error("NOPERM no")):                                       false,
		errors.New("the target has 3 keys"):                                 false,
		restart("the source was flushed"):                                   false,
	} {
		if mayPass(err) != want {
			t.Errorf("%v: want %v", err, want)
		}
	}
}
