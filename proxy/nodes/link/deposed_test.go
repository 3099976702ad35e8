package link

import (
	"testing"
	"time"

	"github.com/bitspan/bitspan/slotmap"
)

func TestOnlyAPrimaryThatWasReplacedAndSeemsDeadIsGivenUp(t *testing.T) {
	shard := func(primary slotmap.Node, replicas ...slotmap.Node) *slotmap.Map {
		return slotmap.New([]slotmap.Shard{{Primary: primary, Replicas: replicas, Ranges: []slotmap.Range{{First: 0, Last: slotmap.Slots - 1}}}})
	}
	old, heir := slotmap.Node{ID: "a", Addr: "a:1"}, slotmap.Node{ID: "b", Addr: "b:1"}
	for name, test := range map[string]struct {
		then *slotmap.Map
		want bool
	}{
		"nothing changes":            {shard(old, heir), false},
		"its replica takes over":     {shard(heir), true},
		"it is a failing replica":    {shard(heir, slotmap.Node{ID: "a", Addr: "a:1", Failing: true}), true},
		"it is a replica, and well":  {shard(heir, old), false},
		"it has a new address":       {shard(slotmap.Node{ID: "a", Addr: "a:2"}), true},
		"its slots go to a stranger": {shard(slotmap.Node{ID: "c", Addr: "c:1"}), false},
		"its slots have no owner":    {slotmap.New(nil), false},
	} {
		var d Dialer
		changed := time.Now().Add(-2 * deposedGrace)
		d.deposed.observe(shard(old, heir), changed)
		d.deposed.observe(test.then, changed)
		if got := d.Deposed(old.Addr, changed.Add(-time.Second)); got != test.want || d.Deposed(old.Addr, changed.Add(time.Millisecond)) {
			t.Errorf("%s: got %v, or gave up a node that has spoken since", name, got)
		}
	}
}

func TestAPrimaryIsGivenUpWhenItsHeirIsFirstSeenWithoutSlots(t *testing.T) {
	old, heir := slotmap.Node{ID: "a", Addr: "a:1", Failing: true}, slotmap.Node{ID: "b", Addr: "b:1"}
	all := []slotmap.Range{{First: 0, Last: slotmap.Slots - 1}}
	var d Dialer
	changed := time.Now().Add(-2 * deposedGrace)
	for _, shards := range [][]slotmap.Shard{
		{{Primary: old, Replicas: []slotmap.Node{heir}, Ranges: all}},
		{{Primary: old, Ranges: all}, {Primary: heir}},
		{{Primary: old}, {Primary: heir, Ranges: all}},
	} {
		if d.Deposed(old.Addr, changed.Add(-time.Second)) {
			t.Error("it is given up while it has its slots")
		}
		d.deposed.observe(slotmap.New(shards), changed)
	}
	if !d.Deposed(old.Addr, changed.Add(-time.Second)) {
		t.Error("its commands would wait out the timeout")
	}
}
