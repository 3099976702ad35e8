package planner

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// Plan is something that describes itself for BITSPAN.EXPLAIN.
type Plan interface {
	Describe() Step
}

// Step is one line of an explanation, with the lines below it. It is a Plan
// too, for lines that need no type of their own.
type Step struct {
	// Text is like "Fetch day:1". Pass a client's text through Show.
	Text string
	// Slot is where the step runs. It is NoSlot for a step in the proxy.
	Slot int
	// Notes follow the slot and the shard, such as "bytes=12 MiB".
	Notes  []string
	Inputs []Plan
}

// Describe returns the step itself.
func (s Step) Describe() Step { return s }

// Explain returns a plan's lines, indented by depth, naming the shards of m.
func Explain(plan Plan, m *slotmap.Map) []string {
	return appendLines(nil, plan, m, "")
}

func appendLines(lines []string, plan Plan, m *slotmap.Map, indent string) []string {
	step := plan.Describe()
	var notes []string
	if step.Slot != NoSlot {
		shard := "none"
		if owner := m.Owner(step.Slot); owner >= 0 {
			shard = strconv.Itoa(owner)
		}
		notes = append(notes, "slot="+strconv.Itoa(step.Slot), "shard="+shard)
	}
	line := indent + step.Text
	notes = append(notes, step.Notes...)
	if len(notes) > 0 {
		line += "  " + strings.Join(notes, " ")
	}
	lines = append(lines, line)
	for _, input := range step.Inputs {
		lines = appendLines(lines, input, m, indent+"  ")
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

// Refusal is an error line without its leading '-'.
type Refusal string

// Describe implements Plan.
func (r Refusal) Describe() Step { return Step{Text: "Refuse: " + string(r), Slot: NoSlot} }
