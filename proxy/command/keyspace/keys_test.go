package keyspace

import (
	"slices"
	"testing"

	"github.com/bitspan/bitspan/slotmap"
)

func TestKeysScansAgainJustTheSlotsThatWereNotSettled(t *testing.T) {
	seen := func(run string, migrating map[int]string, ranges ...slotmap.Range) *node {
		return &node{runID: run, NodeLine: slotmap.NodeLine{Ranges: ranges, Migrating: migrating}}
	}
	span := func(first, last int) slotmap.Range { return slotmap.Range{First: first, Last: last} }
	all := seen("a", nil, span(0, 16383))
	for name, test := range map[string]struct {
		steps []*node
		again int
		first []int
	}{
		"nothing moves":       {[]*node{all, all}, 0, nil},
		"a slot migrates":     {[]*node{all, seen("a", map[int]string{64: "b"}, span(0, 16383))}, 1, []int{64}},
		"slots come back":     {[]*node{all, seen("a", nil, span(0, 62), span(64, 200), span(202, 16382)), all}, 3, []int{63, 201, 16383}},
		"a slot arrives":      {[]*node{seen("a", nil, span(1, 16383)), all}, 1, []int{0}},
		"another process did": {[]*node{all, seen("b", nil, span(0, 16383))}, slotmap.Slots, []int{0, 1, 2}},
	} {
		var (
			p     pass
			done  slotSet
			again []int
		)
		for i, n := range test.steps {
			p.take(answer{node: n, cursor: uint64(len(test.steps) - 1 - i)}, &done)
		}
		for at := done.next(cursor{}); !at.done(); at = done.next(cursor{slot: at.slot + 1}) {
			again = append(again, at.slot)
		}
		if len(again) != test.again || !slices.Equal(again[:min(len(again), 3)], test.first) {
			t.Errorf("%s: %d slots are left, from %v", name, len(again), again[:min(len(again), 3)])
		}
	}
}
