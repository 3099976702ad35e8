package planner

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// Step is one line of BITSPAN.EXPLAIN, with the lines below it.
type Step struct {
	// Text is like "Fetch day:1". Pass a client's text through Show.
	Text string
	// Slot is where the step runs. It is NoSlot for a step in the proxy.
	Slot int
	// Notes follow the slot and the shard, such as "bytes=12 MiB".
	Notes  []string
	Inputs []Step
}

// Explain returns a step's lines, indented by depth, naming the shards of m.
func Explain(step Step, m *slotmap.Map) []string {
	var notes []string
	if step.Slot != NoSlot {
		shard := "none"
		if owner := m.Owner(step.Slot); owner >= 0 {
			shard = strconv.Itoa(owner)
		}
		notes = append(notes, "slot="+strconv.Itoa(step.Slot), "shard="+shard)
	}
	lines := []string{step.Text}
	if notes = append(notes, step.Notes...); len(notes) > 0 {
		lines[0] += "  " + strings.Join(notes, " ")
	}
	for _, input := range step.Inputs {
		for _, line := range Explain(input, m) {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}

// Show returns a client's text as one word of an explanation: as it is if it is
// plain, and otherwise quoted, escaped and cut short.
func Show(text []byte) string {
	if len(text) > excerptLimit {
		return strconv.Quote(string(text[:excerptLimit])) + "..."
	}
	word := strconv.Quote(string(text))
	if len(text) == 0 || len(word) != len(text)+2 || strings.Contains(word, " ") {
		return word
	}
	return string(text)
}

// Size words a number of bytes, such as "119 MiB".
func Size(bytes int64) string {
	size, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for size >= 1000 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
