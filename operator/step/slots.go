package step

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// Slots is a set of slots, as ascending ranges that do not touch. No method changes its receiver.
type Slots []slotmap.Range

// Span returns the slots from first to last, inclusive.
func Span(first, last int) Slots { return Slots{{First: first, Last: last}} }

// AllSlots returns every slot.
func AllSlots() Slots { return Span(0, slotmap.Slots-1) }

// ParseSlots reads what String writes.
func ParseSlots(text string) (Slots, error) {
	var set Slots
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst != nil || errLast != nil || first > last || last >= slotmap.Slots {
			return nil, fmt.Errorf("%q is not a range of slots", part)
		}
		set = append(set, slotmap.Range{First: first, Last: last})
	}
	return merged(set), nil
}

// String writes the set as "0-99,200".
func (s Slots) String() string {
	parts := make([]string, len(s))
	for i, r := range s {
		parts[i] = strconv.Itoa(r.First)
		if r.Last > r.First {
			parts[i] += "-" + strconv.Itoa(r.Last)
		}
	}
	return strings.Join(parts, ",")
}

// Count returns the number of slots.
func (s Slots) Count() int {
	n := 0
	for _, r := range s {
		n += r.Last - r.First + 1
	}
	return n
}

// Each yields the slots in order.
func (s Slots) Each(yield func(int) bool) {
	for _, r := range s {
		for slot := r.First; slot <= r.Last; slot++ {
			if !yield(slot) {
				return
			}
		}
	}
}

// Plus returns the slots in either set.
func (s Slots) Plus(other Slots) Slots { return merged(slices.Concat(s, other)) }

// Minus returns the slots that other lacks.
func (s Slots) Minus(other Slots) Slots {
	var rest Slots
	for _, r := range s {
		for len(other) > 0 && other[0].First <= r.Last {
			cut := other[0]
			if cut.First > r.First {
				rest = append(rest, slotmap.Range{First: r.First, Last: cut.First - 1})
			}
			r.First = max(r.First, cut.Last+1)
			if cut.Last >= r.Last {
				break
			}
			other = other[1:]
		}
		if r.First <= r.Last {
			rest = append(rest, r)
		}
	}
	return rest
}

// Within returns the slots in both sets.
func (s Slots) Within(other Slots) Slots { return s.Minus(s.Minus(other)) }

// Has reports whether the slot is in the set.
func (s Slots) Has(slot int) bool { return s.Overlaps(Span(slot, slot)) }

// Covers reports whether the set has every slot of the other.
func (s Slots) Covers(other Slots) bool { return len(other.Minus(s)) == 0 }

// Overlaps reports whether the sets share a slot.
func (s Slots) Overlaps(other Slots) bool {
	for len(s) > 0 && len(other) > 0 {
		switch {
		case s[0].Last < other[0].First:
			s = s[1:]
		case other[0].Last < s[0].First:
			other = other[1:]
		default:
			return true
		}
	}
	return false
}

// Lowest returns at most n slots, from the start of the set.
func (s Slots) Lowest(n int) Slots {
	var part Slots
	for _, r := range s {
		if n <= 0 {
			break
		}
		r.Last = min(r.Last, r.First+n-1)
		n -= r.Last - r.First + 1
		part = append(part, r)
	}
	return part
}

// merged sorts the ranges and joins those that touch, in place.
func merged(ranges Slots) Slots {
	slices.SortFunc(ranges, func(a, b slotmap.Range) int { return a.First - b.First })
	set := ranges[:0]
	for _, r := range ranges {
		if end := len(set) - 1; end >= 0 && r.First <= set[end].Last+1 {
			set[end].Last = max(set[end].Last, r.Last)
		} else {
			set = append(set, r)
		}
	}
	return set
}
