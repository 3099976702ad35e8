package planner

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/slotmap"
)

// TestBitmapPlans checks each case of the golden file, whose "> " line is a
// command. After " | " come facts: a source's key, "=", its size in bytes, and
// optionally ",steady" or ",cached" and a number. "MULTI" first plans a BITOP for
// a transaction, and "STORE" first shows the commands for the shard.
func TestBitmapPlans(t *testing.T) {
	const path = "testdata/bitop.golden"
	golden, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for line := range strings.Lines(string(golden)) {
		if command, found := strings.CutPrefix(line, "> "); found {
			fmt.Fprintf(&got, "%s%s\n\n", line, strings.Join(explainBitmapCase(t, command), "\n"))
		} else if strings.HasPrefix(line, "#") {
			got.WriteString(line)
		}
	}
	if os.Getenv("UPDATE_GOLDEN") != "" {
		if err := os.WriteFile(path, []byte(got.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if got.String() != string(golden) {
		t.Errorf("the plans differ from %s; UPDATE_GOLDEN=1 rewrites it. They are:\n%s", path, got.String())
	}
}

func explainBitmapCase(t *testing.T, line string) []string {
	command, facts, _ := strings.Cut(line, " | ")
	args, staying := bytes.Fields([]byte(command)), DestinationStays
	mode := string(args[0])
	if mode == "MULTI" || mode == "STORE" {
		args, staying = args[1:], SlotStays
	}
	plan, combines := PlanBitmap(args, staying)
	if mode == "STORE" {
		return storeLines(plan.(*Bitop))
	}
	for _, c := range combines {
		if facts != "" {
			c.ChooseReads(parseSourceFacts(t, c, facts), mode == "BITOP")
		}
	}
	lines := Explain(plan, slotmap.New([]slotmap.Shard{
		{Primary: slotmap.Node{Addr: "a:1"}, Ranges: []slotmap.Range{{First: 0, Last: 8191}}},
		{Primary: slotmap.Node{Addr: "b:1"}, Ranges: []slotmap.Range{{First: 8192, Last: 16383}}},
	}))
	for _, c := range combines {
		for _, read := range c.Reads {
			for _, i := range read.Sources {
				if read.Keep && c.Op != "" {
					lines = append(lines, "(keeps "+string(c.Sources[i].Key)+")")
				}
			}
		}
	}
	return lines
}

func parseSourceFacts(t *testing.T, c *Combine, text string) []SourceFacts {
	facts := make([]SourceFacts, len(c.Sources))
	for i, source := range c.Sources {
		_, rest, _ := strings.Cut(" "+text, " "+string(source.Key)+"=")
		word, fact := strings.Fields(rest + " ?")[0], &facts[i]
		if _, err := fmt.Sscanf(word, "%d", &fact.Size); err != nil {
			t.Fatalf("no size for %s in %q", source.Key, text)
		}
		if _, number, cached := strings.Cut(word, ",cached"); cached {
			fact.Cached = int(number[0] - '0')
		}
		fact.Inline, fact.Steady = fact.Size < 1000, strings.Contains(word, ",")
	}
	return facts
}

func storeLines(plan *Bitop) (lines []string) {
	values, temporaries := map[*Combine][][]byte{}, 0
	for _, c := range plan.Combines {
		values[c] = [][]byte{[]byte("partial")}
		if c.Op == "ONE" {
			values[c] = [][]byte{[]byte("seen"), []byte("twice")}
		}
	}
	stores := plan.StoreOnShard(values, func() []byte {
		temporaries++
		return fmt.Appendf(nil, "t%d", temporaries)
	})
	for _, args := range stores.Commands {
		lines = append(lines, strings.Join(show(args), " "))
	}
	lines[stores.Answer] += "  (answers)"
	return lines
}

func show(args [][]byte) (words []string) {
	for _, arg := range args {
		words = append(words, Show(arg))
	}
	return words
}
