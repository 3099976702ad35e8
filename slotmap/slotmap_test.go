package slotmap

import (
	"reflect"
	"strings"
	"testing"
)

func TestSlotFollowsHashTagRules(t *testing.T) {
	// 0x31C3 is the check value of CRC-16/XMODEM.
	if got := Slot("123456789"); got != 0x31C3 {
		t.Errorf("Slot(123456789) = %#x, want 0x31c3", got)
	}
	for key, hashed := range map[string]string{
		"":               "",
		"{user}.follows": "user",
		"a{}{b}":         "a{}{b}",
		"a{{b}}c":        "{b",
		"a{b}{c}":        "b",
		"a}b{c":          "a}b{c",
	} {
		want := int(crc16(hashed) % Slots)
		if Slot(key) != want || Slot([]byte(key)) != want {
			t.Errorf("Slot(%q) = %d, want that of %q, %d", key, Slot(key), hashed, want)
		}
	}
}

func TestSlotAllocatesNothing(t *testing.T) {
	key := []byte("active:{2026-10-20}")
	if n := testing.AllocsPerRun(10, func() { Slot(key) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTagHashesToItsSlot(t *testing.T) {
	for slot := range Slots {
		if tag := Tag(slot); Slot("{"+tag+"}x") != slot || strings.ContainsAny(tag, "{}") || len(tag) > 4 {
			t.Fatalf("Tag(%d) = %q", slot, tag)
		}
	}
}

func node(name string) Node { return Node{ID: name, Addr: name + ":6379"} }

func twoShardsAndASpare() *Map {
	return New([]Shard{
		{Primary: node("spare"), Replicas: []Node{node("spare2")}},
		{Primary: node("b"), Ranges: []Range{{200, Slots - 1}, {100, 199}}},
		{Primary: node("a"), Replicas: []Node{node("a2")}, Ranges: []Range{{0, 99}}},
	})
}

func TestWithOwnerCorrectsACopy(t *testing.T) {
	a := Shard{node("a"), []Node{node("a2")}, []Range{{0, 99}}}
	b := Shard{node("b"), nil, []Range{{100, Slots - 1}}}
	aLess := Shard{a.Primary, a.Replicas, []Range{{0, 98}}}
	for addr, want := range map[string][]Shard{
		"a:6379":     {a, b},
		"b:6379":     {aLess, {b.Primary, nil, []Range{{99, Slots - 1}}}},
		"a2:6379":    {{node("a2"), []Node{node("a")}, a.Ranges}, b},
		"spare:6379": {aLess, {node("spare"), []Node{node("spare2")}, []Range{{99, 99}}}, b},
		"new:6379":   {aLess, {Node{Addr: "new:6379"}, nil, []Range{{99, 99}}}, b},
	} {
		before := twoShardsAndASpare()
		after := before.WithOwner(99, addr)
		if !reflect.DeepEqual(after.Shards(), want) || after.Shards()[after.Owner(99)].Primary.Addr != addr {
			t.Errorf("to %s: got %v, want %v", addr, after.Shards(), want)
		}
		if !reflect.DeepEqual(before.Shards(), []Shard{a, b}) {
			t.Errorf("to %s: the original became %v", addr, before.Shards())
		}
	}
}

func TestMapKnowsItsGaps(t *testing.T) {
	gap := New([]Shard{{Primary: node("a"), Ranges: []Range{{1, Slots - 1}}}})
	if gap.Complete() || gap.Owner(0) != -1 || New(nil).Complete() {
		t.Error("a map with a gap hides it")
	}
	if !gap.WithOwner(0, "a:6379").Complete() {
		t.Error("a filled map is not complete")
	}
}
