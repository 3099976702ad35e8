package planner

import (
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/slotmap"
)

// Merge says how the replies of a split command's parts become one.
type Merge uint8

const (
	// MergeArray puts each part's elements at its Positions.
	MergeArray Merge = iota
	// MergeSum adds the parts' integers.
	MergeSum
	// MergeOK answers OK if every part did.
	MergeOK
)

// Parts is a command split by slot.
type Parts struct {
	Merge Merge
	// Keys counts the command's keys, with repeats.
	Keys int
	// Parts are in the order of their first keys.
	Parts []Part
}

// Part is the same command, for the keys of one slot, in their order.
type Part struct {
	Slot       int
	Args, Keys [][]byte
	// Positions says which of the command's keys these are, counting keys from 0.
	Positions []int
}

// partNumbers holds, for each slot, one more than the index of its part. It is
// all zeros while in the pool.
var partNumbers = sync.Pool{New: func() any { return new([slotmap.Slots]uint16) }}

// SplitBySlot splits a command whose arguments are all keys, or keys and their values. The parts point into args.
func SplitBySlot(c *Command, args resp.Args) Parts {
	if c.KeySpecs[0].Last < -1 {
		return splitByKey(c, args)
	}
	step := c.KeySpecs[0].step
	count := (len(args) - 1) / step
	ints := make([]int, 2*count+min(count, slotmap.Slots))
	positions, slots, sizes := ints[:count], ints[count:2*count], ints[2*count:2*count]

	numbers := partNumbers.Get().(*[slotmap.Slots]uint16)
	defer partNumbers.Put(numbers)
	for i := range slots {
		slot := slotmap.Slot(args[1+i*step])
		if numbers[slot] == 0 {
			sizes = append(sizes, 0)
			numbers[slot] = uint16(len(sizes))
		}
		slots[i] = slot
		sizes[numbers[slot]-1]++
	}

	parts := make([]Part, len(sizes))
	words := make([][]byte, len(parts)+count*(step+1))
	for i, size := range sizes {
		end := 1 + size*step
		words[0] = args[0]
		parts[i] = Part{Args: words[:1:end], Keys: words[end : end : end+size], Positions: positions[:0:size]}
		words, positions = words[end+size:], positions[size:]
	}
	for i, slot := range slots {
		part, at := &parts[numbers[slot]-1], 1+i*step
		part.Slot = slot
		part.Args = append(part.Args, args[at:at+step]...)
		part.Keys = append(part.Keys, args[at])
		part.Positions = append(part.Positions, i)
	}
	for i := range parts {
		numbers[parts[i].Slot] = 0
	}
	return Parts{Merge: c.merge, Keys: count, Parts: parts}
}

// CheckPairs gives Redis's refusal of a command that lacks the value of its last key, or "".
func (c *Command) CheckPairs(args resp.Args) (refusal string) {
	if (len(args)-1)%c.KeySpecs[0].step != 0 {
		return c.arityError
	}
	return ""
}

// splitByKey splits a command of keys that are followed by options. A node checks only the first key of a part, so each
// key is a part.
func splitByKey(c *Command, args resp.Args) Parts {
	route := c.Route(args, nil)
	parts := make([]Part, len(route.Keys))
	for i, key := range route.Keys {
		part := append([][]byte{args[0], key}, args[1+len(route.Keys):]...)
		parts[i] = Part{Slot: slotmap.Slot(key), Args: part, Keys: part[1:2], Positions: []int{i}}
	}
	return Parts{Merge: c.merge, Keys: len(parts), Parts: parts}
}
