package vm

import (
	"iter"
	"math"
	"math/bits"
)

// Table is a Lua table. Scripts can see its layout, in the order of pairs and in the length of a list with holes, so it
// places and grows as Lua 5.1's does: an array, and a scatter table whose colliding keys are chained through free nodes.
type Table struct {
	object
	array []Value
	nodes []node // none, or a power of two
	// free is where the search for an unused node goes on, downwards.
	free int
	// Meta is the metatable, or nil.
	Meta *Table
	// ReadOnly makes every change by a script an error.
	ReadOnly bool
}

// node keeps its key when its value becomes nil, so that a traversal can go on from it.
type node struct {
	key, value Value
	hash       uint32
	// next is the chain's next node, counted from 1.
	next int32
}

// maxArrayBits bounds the keys that the array may hold.
const maxArrayBits = 26

// NewTable makes a table with room for a list and for other keys.
func (t *Thread) NewTable(items, fields int) *Table {
	t.Alloc(tableBytes)
	table := &Table{object: t.newObject()}
	if items > 0 || fields > 0 {
		t.resize(table, items, fields)
	}
	return table
}

func hashString(s string) uint32 {
	h := uint32(len(s))
	for i := len(s) - 1; i >= 0; i-- {
		h ^= h<<5 + h>>2 + uint32(s[i])
	}
	return h
}

func hashOf(key Value) uint32 {
	switch key := key.(type) {
	case string:
		return hashString(key)
	case float64:
		if key != 0 {
			return uint32(math.Float64bits(key)) + uint32(math.Float64bits(key)>>32)
		}
	case bool:
		if key {
			return 1
		}
	case reference:
		return key.header().id
	}
	return 0
}

// home is the node at which a key's chain starts.
func (tb *Table) home(key Value, hash uint32) int {
	mask := uint32(len(tb.nodes) - 1)
	switch key.(type) {
	case string, bool:
		return int(hash & mask)
	}
	return int(hash % (mask | 1))
}

// find returns the index of a key's node, or -1.
func (tb *Table) find(key Value, hash uint32) int {
	if len(tb.nodes) == 0 {
		return -1
	}
	i := tb.home(key, hash)
	for i >= 0 && (tb.nodes[i].hash != hash || tb.nodes[i].key != key) {
		i = int(tb.nodes[i].next) - 1
	}
	return i
}

// arrayIndex returns the positive integer that key is, or 0.
func arrayIndex(key Value) int {
	if n, ok := key.(float64); ok && n >= 1 && n <= 1<<maxArrayBits && n == float64(int(n)) {
		return int(n)
	}
	return 0
}

// Get reads a key, without metamethods.
func (tb *Table) Get(key Value) Value {
	if i := arrayIndex(key); i > 0 && i <= len(tb.array) {
		return tb.array[i-1]
	}
	if key == nil || len(tb.nodes) == 0 {
		return nil
	}
	return tb.lookup(key, hashOf(key))
}

func (tb *Table) lookup(key Value, hash uint32) Value {
	if i := tb.find(key, hash); i >= 0 {
		return tb.nodes[i].value
	}
	return nil
}

// At is Get for an integer.
func (tb *Table) At(i int) Value {
	if i > 0 && i <= len(tb.array) {
		return tb.array[i-1]
	}
	return tb.Get(float64(i))
}

// Set writes a key, without metamethods.
func (t *Thread) Set(tb *Table, key, value Value) {
	t.CheckWritable(tb)
	t.Scan(key)
	if key == nil {
		t.failf("table index is nil")
	} else if n, ok := key.(float64); ok && math.IsNaN(n) {
		t.failf("table index is NaN")
	}
	t.store(tb, key, value)
}

// SetAt is Set for an integer.
func (t *Thread) SetAt(tb *Table, i int, value Value) {
	if i > 0 && i <= len(tb.array) && !tb.ReadOnly {
		tb.array[i-1] = value
		return
	}
	t.Set(tb, float64(i), value)
}

// CheckWritable raises an error if tb is read-only.
func (t *Thread) CheckWritable(tb *Table) {
	if tb.ReadOnly {
		t.failf("Attempt to modify a readonly table")
	}
}

func (t *Thread) store(tb *Table, key, value Value) {
	if i := arrayIndex(key); i > 0 && i <= len(tb.array) {
		tb.array[i-1] = value
		return
	}
	hash := hashOf(key)
	if i := tb.find(key, hash); i >= 0 {
		tb.nodes[i].value = value
	} else if !tb.insert(node{key: key, value: value, hash: hash}) {
		t.grow(tb, key)
		t.store(tb, key, value)
	}
}

// insert adds a new key, and reports whether there was room. A key that is away from its home gives way to one that
// belongs there.
func (tb *Table) insert(n node) bool {
	if len(tb.nodes) == 0 {
		return false
	}
	at := tb.home(n.key, n.hash)
	occupant := &tb.nodes[at]
	if occupant.value == nil {
		n.next = occupant.next
		*occupant = n
		return true
	}
	for tb.free--; tb.free >= 0 && tb.nodes[tb.free].key != nil; {
		tb.free--
	}
	if tb.free < 0 {
		return false
	}
	link := int32(tb.free + 1)
	before := tb.home(occupant.key, occupant.hash)
	if before == at {
		n.next, occupant.next = occupant.next, link
		tb.nodes[tb.free] = n
		return true
	}
	for int(tb.nodes[before].next)-1 != at {
		before = int(tb.nodes[before].next) - 1
	}
	tb.nodes[before].next = link
	tb.nodes[tb.free], *occupant = *occupant, n
	return true
}

// grow makes room for one more key. The array gets the largest power of two that would be more than half full.
func (t *Thread) grow(tb *Table, extra Value) {
	t.Work(len(tb.array) + len(tb.nodes))
	var byBits [maxArrayBits + 1]int
	total := 0
	count := func(i int) {
		total++
		if i > 0 {
			byBits[bits.Len(uint(i-1))]++
		}
	}
	count(arrayIndex(extra))
	for i, v := range tb.array {
		if v != nil {
			count(i + 1)
		}
	}
	for i := range tb.nodes {
		if tb.nodes[i].value != nil {
			count(arrayIndex(tb.nodes[i].key))
		}
	}
	size, inArray, below := 0, 0, 0
	for b, n := range byBits {
		below += n
		if n > 0 && below > 1<<b/2 {
			size, inArray = 1<<b, below
		}
	}
	t.resize(tb, size, total-inArray)
}

func (t *Thread) resize(tb *Table, items, fields int) {
	if fields > 0 {
		fields = 1 << bits.Len(uint(fields-1))
	}
	t.Alloc(max(items-len(tb.array), 0)*itemBytes + fields*nodeBytes)
	array, nodes := tb.array, tb.nodes
	if items != len(array) {
		tb.array = make([]Value, items)
		copy(tb.array, array)
	}
	tb.nodes, tb.free = make([]node, fields), fields
	for i := items; i < len(array); i++ {
		if array[i] != nil {
			t.store(tb, float64(i+1), array[i])
		}
	}
	for i := len(nodes) - 1; i >= 0; i-- {
		if nodes[i].value != nil {
			t.Scan(nodes[i].key)
			t.store(tb, nodes[i].key, nodes[i].value)
		}
	}
}

// Len is the # operator: an index that has a value while the next has none, found by bisection.
func (tb *Table) Len() int {
	low, high := 0, len(tb.array)
	if high == 0 || tb.array[high-1] != nil {
		if len(tb.nodes) == 0 {
			return high
		}
		for low, high = high, high+1; tb.At(high) != nil; {
			low, high = high, 2*high
			if high > math.MaxInt32-2 {
				for low = 0; tb.At(low+1) != nil; {
					low++
				}
				return low
			}
		}
	}
	for high-low > 1 {
		if middle := (low + high) / 2; tb.At(middle) == nil {
			high = middle
		} else {
			low = middle
		}
	}
	return low
}

// Next returns the entry after a key, or the first for nil. After the last, its key is nil.
func (t *Thread) Next(tb *Table, key Value) (Value, Value) {
	t.Scan(key)
	at := arrayIndex(key)
	if key != nil && (at == 0 || at > len(tb.array)) {
		i := tb.find(key, hashOf(key))
		if i < 0 {
			t.failf("invalid key to 'next'")
		}
		at = len(tb.array) + i + 1
	}
	_, key, value := t.entryFrom(tb, at)
	return key, value
}

// entryFrom returns the first entry at or after a place, where the nodes follow the array.
func (t *Thread) entryFrom(tb *Table, at int) (place int, key, value Value) {
	for ; at < len(tb.array); at++ {
		t.Work(1)
		if v := tb.array[at]; v != nil {
			return at, float64(at + 1), v
		}
	}
	for ; at < len(tb.array)+len(tb.nodes); at++ {
		t.Work(1)
		if n := &tb.nodes[at-len(tb.array)]; n.value != nil {
			return at, n.key, n.value
		}
	}
	return at, nil, nil
}

// Pairs yields a table's entries in the order of Next.
func (t *Thread) Pairs(tb *Table) iter.Seq2[Value, Value] {
	return func(yield func(key, value Value) bool) {
		at, key, value := t.entryFrom(tb, 0)
		for key != nil && yield(key, value) {
			at, key, value = t.entryFrom(tb, at+1)
		}
	}
}

// Protect makes a table read-only, with its metatable and all tables in them.
func (t *Thread) Protect(tb *Table) {
	if tb == nil || tb.ReadOnly {
		return
	}
	tb.ReadOnly = true
	for _, value := range t.Pairs(tb) {
		if inner, ok := value.(*Table); ok {
			t.Protect(inner)
		}
	}
	t.Protect(tb.Meta)
}
