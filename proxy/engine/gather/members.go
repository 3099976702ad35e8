package gather

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"math/bits"
	"reflect"
	"slices"

	"github.com/bitspan/bitspan/internal/memory"
)

// members is a set that is being worked out, in the order in which its members came. It has no pointer for each, so it
// takes about a quarter of a map's memory, and gives the collector nothing to trace.
type members struct {
	account *memory.Account
	text    []byte
	entries []entry
	// index is a hash table of positions in entries, plus one. It covers the first indexed of them.
	index   []uint32
	indexed int
}

type entry struct {
	at   int
	size uint32
	// hits counts the sources after the first that have the member.
	hits  uint32
	score float64
}

var seed = maphash.MakeSeed()

func (m *members) name(e *entry) []byte { return m.text[e.at : e.at+int(e.size)] }

// bytes is the length of all names.
func (m *members) bytes() (total int) {
	for i := range m.entries {
		total += int(m.entries[i].size)
	}
	return total
}

// grow makes room for n more elements, and counts it first.
func grow[T any](account *memory.Account, s *[]T, n int) error {
	if cap(*s)-len(*s) >= n {
		return nil
	}
	size, room := int(reflect.TypeFor[T]().Size()), len(*s)+max(n, len(*s)/4)
	if err := account.Grow(room * size); err != nil {
		return err
	}
	account.Shrink(cap(*s) * size)
	*s = append(make([]T, 0, room), *s...)
	return nil
}

// reserve makes room to add so many members, with so many bytes in all.
func (m *members) reserve(count, bytes int) error {
	return cmp.Or(grow(m.account, &m.entries, count), grow(m.account, &m.text, bytes))
}

// add takes a member that it does not have.
func (m *members) add(name []byte, score float64) {
	m.entries = append(m.entries, entry{at: len(m.text), size: uint32(len(name)), score: score})
	m.text = append(m.text, name...)
}

// makeIndex lets find see the present members, and those that there is room for.
func (m *members) makeIndex() error {
	if size := 1 << bits.Len(uint(cap(m.entries)*3/2)); size > len(m.index) {
		m.index, m.indexed = m.index[:0], 0
		if err := grow(m.account, &m.index, size); err != nil {
			return err
		}
		m.index = m.index[:size]
	}
	if m.indexed == 0 {
		clear(m.index)
	}
	for ; m.indexed < len(m.entries); m.indexed++ {
		*m.cell(m.name(&m.entries[m.indexed])) = uint32(m.indexed + 1)
	}
	return nil
}

// cell is the member's place in the index, or the empty one that it would take.
func (m *members) cell(name []byte) *uint32 {
	for i := maphash.Bytes(seed, name); ; i++ {
		cell := &m.index[i&uint64(len(m.index)-1)]
		if *cell == 0 || bytes.Equal(m.name(&m.entries[*cell-1]), name) {
			return cell
		}
	}
}

// find is the member's entry, or nil.
func (m *members) find(name []byte) *entry {
	if position := *m.cell(name); position > 0 {
		return &m.entries[position-1]
	}
	return nil
}

// findOrAdd is find, but adds a member that it does not find.
func (m *members) findOrAdd(name []byte, score float64) *entry {
	cell := m.cell(name)
	if *cell > 0 {
		return &m.entries[*cell-1]
	}
	m.add(name, score)
	*cell, m.indexed = uint32(len(m.entries)), len(m.entries)
	return nil
}

// keep drops the members that have not so many hits.
func (m *members) keep(hits int) {
	m.entries, m.indexed = slices.DeleteFunc(m.entries, func(e entry) bool { return int(e.hits) != hits }), 0
}

// sort puts them in a sorted set's order.
func (m *members) sort() {
	m.indexed = 0
	slices.SortFunc(m.entries, func(a, b entry) int {
		if order := cmp.Compare(a.score, b.score); order != 0 {
			return order
		}
		return bytes.Compare(m.name(&a), m.name(&b))
	})
}
