package nodes

import (
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// InfoField is a field of a reply to INFO, or "" if there is none.
func InfoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Version reads a version such as 7.2.4, for slices.Compare.
func Version(text string) (numbers []int) {
	for part := range strings.SplitSeq(text, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return numbers
}

// Self is what a node says of itself in CLUSTER NODES. Only the node itself knows of its open migrations.
type Self struct {
	// State changes with the node's role, epoch, slots and open migrations.
	State  string
	Ranges []slotmap.Range
	// Migrating and Importing give the other node's ID, by slot.
	Migrating, Importing map[int]string
}

// ReadSelf reads a reply to CLUSTER NODES.
func ReadSelf(nodes string) Self {
	const flags, epoch, firstSlot = 2, 6, 8
	self := Self{Migrating: map[int]string{}, Importing: map[int]string{}}
	for line := range strings.Lines(nodes) {
		if !strings.Contains(line, "myself") {
			continue
		}
		fields := strings.Fields(line)
		if len(fields) < firstSlot || !strings.HasPrefix(fields[flags], "myself") {
			continue
		}
		self.State = fields[flags] + " " + strings.Join(fields[epoch:], " ")
		for _, field := range fields[firstSlot:] {
			field = strings.Trim(field, "[]")
			digits, rest, _ := strings.Cut(field, "-")
			slot, _ := strconv.Atoi(digits)
			if target, ok := strings.CutPrefix(rest, ">-"); ok {
				self.Migrating[slot] = target
			} else if source, ok := strings.CutPrefix(rest, "<-"); ok {
				self.Importing[slot] = source
			} else {
				last, _ := strconv.Atoi(rest)
				self.Ranges = append(self.Ranges, slotmap.Range{First: slot, Last: max(slot, last)})
			}
		}
	}
	return self
}
