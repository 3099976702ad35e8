// Package ids keeps dictionaries from any string to a dense bit offset, and has the plans of the commands on them. The
// proxy keeps no entry and no counter in its memory.
//
// A dictionary is a stored format, which docs/bitmaps.md describes. It has 32 partitions, each in one slot, and a
// member's hash chooses one. A partition numbers its members, and an offset is that number times 32 plus the partition.
// So one script on one node makes an entry in both directions, and a crash loses both or neither.
//
// A crash can also set a partition's count back, while bitmaps on other shards have the offsets that it gave. So it
// counts only up to a ceiling that all the partitions have recorded, and on a new primary goes on from there.
package ids

import (
	"encoding/hex"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/slotmap"
)

// These are part of the stored format, and partition.lua has the last two as well.
const (
	partitions = 32
	// buckets is the number of Hashes from member to number in each partition. With 512 in all, each is about as large
	// as a bitmap of all the members.
	buckets = 16
	// chunk is the length of each List from number to member.
	chunk = 256
)

// A stored member starts with one of these if it is a packed UUID, or would itself start with one of them.
const uuidMark, escapeMark = 0xff, 0xfe

const uuidLength = 36

// uuidGroups are where the digits of a UUID are.
var uuidGroups = [...]struct{ from, to int }{{0, 8}, {9, 13}, {14, 18}, {19, 23}, {24, 36}}

// encode gives a member as it is stored. A UUID in lower case takes less than half its length.
func encode(member []byte) []byte {
	if isUUID(member) {
		packed := append(make([]byte, 0, 17), uuidMark)
		for _, g := range uuidGroups {
			packed, _ = hex.AppendDecode(packed, member[g.from:g.to])
		}
		return packed
	}
	if len(member) > 0 && member[0] >= escapeMark {
		return append([]byte{escapeMark}, member...)
	}
	return member
}

// isDigit is a table, since a branch between figures and letters cannot be predicted.
var isDigit = func() (table [256]bool) {
	for _, b := range "0123456789abcdef" {
		table[b] = true
	}
	return table
}()

func isUUID(member []byte) bool {
	if len(member) != uuidLength {
		return false
	}
	for _, g := range uuidGroups {
		if g.to < uuidLength && member[g.to] != '-' || slices.ContainsFunc(member[g.from:g.to], func(b byte) bool { return !isDigit[b] }) {
			return false
		}
	}
	return true
}

// decode undoes encode.
func decode(stored []byte) []byte {
	switch {
	case len(stored) == 17 && stored[0] == uuidMark:
		member, digits := make([]byte, 0, uuidLength+1), stored[1:]
		for _, g := range uuidGroups {
			n := (g.to - g.from) / 2
			member, digits = append(hex.AppendEncode(member, digits[:n]), '-'), digits[n:]
		}
		return member[:uuidLength]
	case len(stored) > 0 && stored[0] == escapeMark:
		return stored[1:]
	}
	return stored
}

// place says where a stored member's entry is.
func place(stored []byte) (partition, bucket int) {
	hash := xxhash.Sum64(stored)
	return int(hash % partitions), int(hash / partitions % buckets)
}

// layout names a dictionary's keys.
type layout struct {
	name []byte
	// shift spreads different dictionaries over different slots.
	shift int
}

const slotsEach = slotmap.Slots / partitions

func newLayout(name []byte) layout { return layout{name, slotmap.Slot(name) % slotsEach} }

func (l layout) slot(partition int) int { return partition*slotsEach + l.shift }

func (l layout) prefix(partition int) []byte {
	prefix := append(make([]byte, 0, 32+len(l.name)), '{')
	return append(append(prefix, slotmap.Tag(l.slot(partition))...), "}bitspan:ids:"...)
}

// The kinds of key.
const headKey, bucketKey, chunkKey = 'h', 'b', 'c'

func (l layout) key(partition int, kind byte, index int) []byte {
	key := strconv.AppendInt(append(l.prefix(partition), kind), int64(index), 10)
	return append(append(key, ':'), l.name...)
}
